"""The function ``add_users`` writes a log with simulated users added to it."""

from pathlib import Path
from typing import Any

from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import PER_MODEL, checked, defaults, resolve
from recbole_mindsim.core.settings import AddedCount, Folder, Settings
from recbole_mindsim.data.formats.atomic import MANIFEST, earlier_files, files_to_be_created, write_atomic
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.entries import per_model_settings
from recbole_mindsim.studies.train import with_simulated_users

_DEFAULT_SIMULATED_USERS = 1000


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
        simulator: The run that supplies the users. Without one, a MINDSim is trained on the training users.
        simulated_users: How many users to add; by default 1,000.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The folder that was written.

    Example:
        >>> recbole_mindsim.add_users(simulator="saved/mindsim", simulated_users=100, output="dataset/larger")
    """
    given, dataset = gather(config_files, settings, dataset)
    # The settings are those of the simulator, which is a MINDSim whatever model a config file names.
    given.pop("model", None)
    mindsim = find_model("MINDSim")
    # Under the key ``PER_MODEL``, a config file may have a section of settings for each model.
    given |= per_model_settings(given.pop(PER_MODEL, {}), mindsim)
    given["simulated_users"] = simulated_user_count(simulated_users, given)
    given["simulator"] = simulator or given.get("simulator")
    resolved = mindsim.settings(given)

    output = output_folder(output, "augmented")
    require_free(output, resolved.overwrite)
    split = split_log(read_log(dataset, resolved), resolved)
    split = with_simulated_users(split, resolved)
    # The files in ``draft`` move into ``output`` on success, and ``MANIFEST`` is the file that marks them as whole.
    # The last two arguments name the old atomic files to delete, and the new ones, which must not replace a user's.
    with staged(
        output, MANIFEST, resolved.overwrite, earlier_files(output), files_to_be_created(output)
    ) as draft:
        write_atomic(split.log, draft, output.resolve().name)
    return output


def simulated_user_count(simulated_users: int | None, given: dict[str, Any]) -> int:
    """Return how many users to add: the argument, or else the number in the settings ``given``, or else 1,000.

    A 0 in ``given`` counts as no number, because every ordinary run's config file holds that default.
    The number is checked as any setting is.
    """
    if simulated_users is None:
        simulated_users = given.get("simulated_users") or _DEFAULT_SIMULATED_USERS
    return resolve(Settings, defaults(), {"simulated_users": simulated_users}).simulated_users
