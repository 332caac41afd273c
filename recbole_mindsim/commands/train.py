"""The command ``train``."""

from typing import Any

from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.jobs.entries import one_model
from recbole_mindsim.jobs.pipeline import train_run
from recbole_mindsim.runs.run import Run
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder, warn_of_unused
from recbole_mindsim.settings.resolve import checked
from recbole_mindsim.settings.schema import Folder
from recbole_mindsim.storage import require_free


@checked
def train(
    model: str | type | None = None,
    dataset: Folder | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> Run:
    """Train ``model`` (by default MINDSim), score the validation and test days, and write a run folder."""
    given, dataset = gather(config_files, settings, dataset)
    kind = one_model(model, given, settings)
    resolved = kind.settings(given)
    warn_of_unused(settings, resolved.without_effect())
    output = output_folder(output, kind.name)
    require_free(output, resolved.overwrite)
    return train_run(kind, resolved, split_log(read_log(dataset, resolved), resolved), dataset, output)
