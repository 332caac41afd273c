"""From a run folder to its user model."""

from pkgutil import resolve_name

import torch

from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.resolve import model_properties
from recbole_mindsim.users.interface import Source, UserModel

_ANY_RANKER = "recbole_mindsim.users.ranker:RankerUserModel"


def load_user_model(source: Source) -> UserModel:
    """The one that the key ``user_model`` of a bundled model's file names, or else the one for any ranker."""
    result = source.folder.result
    if source.model and not result["own_model"]:
        raise InputError(
            f"model is for a class of your own, and {source.folder.path} is a run of {result['model']}."
        )
    own = {} if result["own_model"] else model_properties(str(result["model"]))
    with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the agent's own seed
        user_model: UserModel = resolve_name(own.get("user_model", _ANY_RANKER))(source)
    return user_model
