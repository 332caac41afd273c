"""The two effects that ``MINDSimLongTerm-v0`` assumes. Their constants are fixed, and none is learned."""

from numba import float32

from recbole_mindsim.core.jit import helper
from recbole_mindsim.core.maths import LEAVE, uniform
from recbole_mindsim.simulator.kernel.layout import State, Task, Work

TOLERATED_SHARE = 0.3
"""The share of a slate that one topic can fill without boring the user."""
BOREDOM_WEIGHT = 4.0
"""What a unit of boredom takes from the logit of a topic's news."""
BOREDOM_KEPT = 0.95
PATIENCE = 2
"""How many slates in a row without a click a user always sits through."""
LEAVING = 0.05
"""What each further one adds to the chance of leaving."""


@helper
def leaves(task: Task, state: State, work: Work, row: int, clicks: int) -> bool:
    """Take in the user's slate and its number of ``clicks``, and draw whether they leave."""
    own, slate, boredom, topics = state.records[row], state.slate[row], state.boredom[row], work.keys[0]
    for topic in range(len(boredom)):
        boredom[topic] *= float32(BOREDOM_KEPT)
    for place in range(len(slate)):
        topics[place], earlier = task.facts.topics[slate[place]] if slate[place] else -1, 0
        for other in range(place):
            earlier += topics[other] == topics[place]
        if slate[place] and earlier >= task.tolerated:
            boredom[topics[place]] += 1 / len(slate)
    own.without_click = 0 if clicks else own.without_click + 1
    return bool(uniform(own.step_key, LEAVE) < LEAVING * (own.without_click - PATIENCE))
