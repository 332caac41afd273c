"""From an environment's id, as commands take it, to its arguments and its vector form."""

from typing import Any, Literal

from recbole_mindsim.data.log import DAY
from recbole_mindsim.envs.env import MINDSimVectorEnv, refuse_misplaced
from recbole_mindsim.envs.visits import MINDSimVisitsVectorEnv
from recbole_mindsim.settings.resolve import resolve
from recbole_mindsim.simulator.clock import episode_seconds
from recbole_mindsim.simulator.options import EnvOptions, VisitOptions
from recbole_mindsim.simulator.stored import Simulator

EnvId = Literal["MINDSim-v0", "MINDSimLongTerm-v0", "MINDSimVisits-v0"]


def take_options(env: EnvId, given: dict[str, Any], **defaults: Any) -> EnvOptions | VisitOptions:
    """Remove the environments' arguments from ``given``, and check them for this one."""
    kind: Any = VisitOptions if env == "MINDSimVisits-v0" else EnvOptions
    own = {
        key: given.pop(key)
        for key in list(given)
        if key in EnvOptions.model_fields | VisitOptions.model_fields
    }
    refuse_misplaced(own, kind)
    return resolve(kind, defaults, own)


def vector_env(
    env: EnvId, users: int, simulator: Simulator, options: EnvOptions | VisitOptions
) -> MINDSimVectorEnv:
    kind = MINDSimVisitsVectorEnv if env == "MINDSimVisits-v0" else MINDSimVectorEnv
    return kind(users, simulator, env == "MINDSimLongTerm-v0", **options.model_dump())


def options_for(
    simulator: Simulator, options: EnvOptions | VisitOptions, split: str
) -> EnvOptions | VisitOptions:
    """On the days of ``split``. Validation days are few, so there an episode is cut to as many as there are."""
    options = options.model_copy(update={"split": split})
    if split == "valid" and isinstance(options, VisitOptions) and options.days:
        whole = episode_seconds(simulator, options.model_copy(update={"days": None})) / DAY
        return options.model_copy(update={"days": min(options.days, whole)})
    return options
