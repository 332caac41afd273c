"""What is uncertain about a simulator itself, and is drawn once for a whole replication of an experiment.

That is the member of the response networks' ensembles, the hidden state of every article and reader (``hidden.py``),
and any constant that the log could not supply.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE

NO_CLICK_LEAVING_RANGE = (0.02, 0.95)
"""Where a log has no slates without a click, the probability of leaving after one is drawn from this range."""
POSITION_BIAS_RANGE = (0.0, 1.0)
"""Where a log has no positions, the power by which a lower rank lowers the odds of a click is drawn from this range."""

_FEWEST_TO_PAIR = 4
"""With at least this many replications, each draw of the unknowns is played twice."""


@dataclass(frozen=True)
class Replication:
    """One play of an experiment. Two with the same ``draw`` share all unknowns, and differ only in their luck."""

    draw: int  # the number of its draw of the unknowns
    state_seed: int  # decides the hidden states
    luck_seed: int  # decides the readers' and the policies' random choices
    # These two apply only where the log could not supply them, and the user has not fixed them.
    no_click_leaving: float
    position_bias: float

    @property
    def response(self) -> int:
        """The member of the response networks' ensembles by which its readers respond."""
        return self.draw % ENSEMBLE_SIZE


def plan_replications(count: int, seed: int) -> list[Replication]:
    """Return ``count`` replications. Pairs share a draw, so that luck can be told from what is unknown.

    The constants are spread evenly over their ranges, each in a random order.
    """
    rng = np.random.default_rng([seed, count])
    draws = np.arange(count) // 2 if count >= _FEWEST_TO_PAIR else np.arange(count)
    draw_count = draws[-1] + 1
    shares = (np.arange(draw_count) + 0.5) / draw_count
    no_click_leavings = np.interp(rng.permutation(shares), (0, 1), NO_CLICK_LEAVING_RANGE)
    position_biases = np.interp(rng.permutation(shares), (0, 1), POSITION_BIAS_RANGE)
    state_seeds = rng.integers(2**31, size=draw_count)
    return [
        Replication(
            draw=int(draw),
            state_seed=int(state_seeds[draw]),
            luck_seed=int(rng.integers(2**31)),
            no_click_leaving=float(no_click_leavings[draw]),
            position_bias=float(position_biases[draw]),
        )
        for draw in draws
    ]


class Replications(NamedTuple):
    """A table with a row for each draw of the unknowns. The compiled step takes it as data.

    Each episode of an environment picks a row at random. In one replication of ``compare``, there is just one row.
    """

    response: np.ndarray  # which member of each response network's ensemble is used
    article_states: np.ndarray  # [rows, articles, ARTICLE_STATE_SIZE]
    tastes: np.ndarray  # [rows, users who can arrive, features]
