"""The function ``add_users``."""

from pathlib import Path
from typing import Any

from recbole_mindsim.core.resolve import PER_MODEL, checked, defaults, resolve
from recbole_mindsim.core.settings import AddedCount, Folder, Settings
from recbole_mindsim.core.storage import require_free, staged
from recbole_mindsim.data.formats.atomic import MANIFEST, earlier_files, foreign_files, write_atomic
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.entries import own_section
from recbole_mindsim.studies.train import with_simulated_users

_USERS = 1000


@checked
def add_users(
    dataset: Dataset | None = None,
    simulator: Folder | None = None,
    simulated_users: AddedCount | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> Path:
    """Write a log as atomic files, with simulated users added to its training days.

    Args:
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        simulator: The run that supplies them. Without one, a MINDSim is trained on the training users.
        simulated_users: How many; by default 1,000.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The folder.

    Example:
        >>> recbole_mindsim.add_users(simulator="saved/mindsim", simulated_users=100, output="dataset/larger")
    """
    given, dataset = gather(config_files, settings, dataset)
    given.pop("model", None)
    given |= own_section(given.pop(PER_MODEL, {}), find_model("MINDSim"))
    given |= {
        "simulated_users": user_count(simulated_users, given),
        "simulator": simulator or given.get("simulator"),
    }
    resolved = find_model("MINDSim").settings(given)
    output = output_folder(output, "augmented")
    require_free(output, resolved.overwrite)
    split = with_simulated_users(split_log(read_log(dataset, resolved), resolved), resolved)
    with staged(output, MANIFEST, resolved.overwrite, earlier_files(output), foreign_files(output)) as draft:
        write_atomic(split.log, draft, output.resolve().name)
    return output


def user_count(simulated_users: int | None, given: dict[str, Any]) -> int:
    """The argument, or else a config file's number. A run's own file says 0, which asks for nothing."""
    named = given.get("simulated_users") or _USERS if simulated_users is None else simulated_users
    return resolve(Settings, defaults(), {"simulated_users": named}).simulated_users
