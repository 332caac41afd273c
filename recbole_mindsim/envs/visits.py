"""``MINDSimVisits-v0``, in both forms."""

from recbole_mindsim.envs.env import MINDSimEnv, MINDSimVectorEnv
from recbole_mindsim.simulator.options import VisitOptions


class MINDSimVisitsEnv(MINDSimEnv):
    """Some days of one reader's life. The action and the observation are those of ``MINDSimEnv``.

    ## Step

    A slate. The reader clicks, reads, and stays or leaves. The clock moves on by their reading or to their next
    visit, and the pool is drawn again from what the log was showing at that time, less what they have clicked.
    `shown` counts a news's showings over the whole episode.

    `info` has the `seconds` of reading on the slate, whether the `visit_ended` with it, and the `time` at which it
    was shown, in seconds since 1970 on the log's clock.

    ## Start and end

    The days begin at a random time of `split`, and the first slate is that of the reader's first visit in them.
    The episode is `truncated` when their next slate would come after the last day. It never terminates.

    ## Arguments

    Those of ``MINDSimEnv`` but `turnover`, `episode_length` and `clock`, and:

    | Name | Default | Meaning |
    | --- | --- | --- |
    | `days` | the split's whole days, up to 7 | |
    | `reward` | `"clicks"` | Or `"seconds"` of reading. |
    | `no_click_leaving` | learned, or else 0.25 | The chance of leaving after a slate without a click. |
    """

    _options = VisitOptions


class MINDSimVisitsVectorEnv(MINDSimVectorEnv):
    """``num_envs`` users of ``MINDSimVisitsEnv``, stepped together as arrays."""

    _options = VisitOptions
