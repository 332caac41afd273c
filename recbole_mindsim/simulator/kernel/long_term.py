"""The two effects that ``MINDSimLongTerm-v0`` assumes: boredom and leaving. Their constants are fixed, not learned."""

from numba import float32

from recbole_mindsim.core.jit import inlined
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.draws import uniform
from recbole_mindsim.simulator.kernel.layout import ReaderState, ReaderTables

TOLERATED_SHARE = 0.3
"""One topic can fill this share of a slate without boring the reader."""
BOREDOM_WEIGHT = 4.0
"""A unit of boredom with a topic takes this much from the logits of its articles."""
_BOREDOM_DECAY = 0.95
_PATIENCE = 2
"""A reader always sits through this many slates in a row without a click."""
_LEAVING_PER_SLATE = 0.05
"""Each further slate without a click adds this much to the probability of leaving."""


@inlined
def update_boredom(tables: ReaderTables, state: ReaderState, row: int) -> None:
    """Decay the reader's boredom, and add to it for each article of their slate beyond its topic's limit.

    ``tables.topic_limit`` is that limit: ``TOLERATED_SHARE`` of the slate's size, in articles.
    """
    slate = state.slate[row]
    boredom = state.boredom[row]
    topics = tables.articles.topics
    for topic in range(len(boredom)):
        boredom[topic] *= float32(_BOREDOM_DECAY)
    for position in range(len(slate)):
        topic = topics[slate[position]]
        earlier_of_topic = 0
        for article in slate[:position]:
            earlier_of_topic += article > 0 and topics[article] == topic
        if slate[position] and earlier_of_topic >= tables.topic_limit:
            boredom[topic] += 1 / len(slate)


@inlined
def draw_leaving(state: ReaderState, row: int) -> None:
    """Count the reader's slates in a row without a click, and draw whether they leave for good.

    ``uniform`` gives the random number that this step's key holds for the purpose ``draws.LEAVING``.
    """
    record = state.records[row]
    record.slates_without_click = 0 if record.click_count else record.slates_without_click + 1
    probability = _LEAVING_PER_SLATE * (record.slates_without_click - _PATIENCE)
    record.has_left = uniform(record.step_key, draws.LEAVING) < probability
