"""The command ``convert``."""

from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import checked, defaults, resolve
from recbole_mindsim.core.settings import DataSettings, Folder, Settings
from recbole_mindsim.core.storage import require_free, staged
from recbole_mindsim.data.formats.atomic import MANIFEST, earlier_files, foreign_files, write_atomic
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder, tell_of_unused


@checked
def convert(
    dataset: Dataset | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> dict[str, Any]:
    """Write a log as RecBole atomic files, which are named after their folder.

    Args:
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: Those of reading, such as ``columns``.

    Returns:
        The log's statistics.

    Example:
        >>> recbole_mindsim.convert("my-log", output="dataset/news")["impressions"]
    """
    given, dataset = gather(config_files, settings, dataset)
    resolved = resolve(Settings, defaults(), given)
    if resolved.simulated_users:
        raise InputError(
            "convert adds no simulated users. recbole_mindsim.add_users does, and so does augment."
        )
    others = Settings.model_fields.keys() - {*DataSettings.model_fields, "text_model", "news_vectors"}
    tell_of_unused(settings, dict.fromkeys(others, "convert only reads a log"))
    output = output_folder(output, "converted")
    require_free(output, resolved.overwrite)
    log = read_log(dataset, resolved, cache=False)
    with staged(output, MANIFEST, resolved.overwrite, earlier_files(output), foreign_files(output)) as draft:
        write_atomic(log, draft, output.resolve().name)
    return {"output": str(output), **statistics(log)}


def statistics(log: Log) -> dict[str, Any]:
    histories = log.histories.lengths[log.reader]
    first, last = np.datetime_as_string(np.array([log.time.min(), log.time.max()]).astype("datetime64[s]"))
    return {
        "dataset": log.name,
        "synthetic": log.synthetic,
        "clicks_only": log.clicks_only,
        "impressions": len(log),
        "impressions_without_a_click": int((log.labelled & (log.clicks.lengths == 0)).sum()),
        "unlabelled_impressions": int((~log.labelled).sum()),
        "users": len(log.user_ids),
        "simulated_users": int(log.simulated.sum()),
        "news": len(log.news),
        "first_time": str(first),
        "last_time": str(last),
        "candidates_per_impression": float(log.candidates.lengths.mean()),
        "clicks_per_impression": float(log.clicks.lengths.mean()),
        "history_length": float(histories.mean()),
        "clicks_with_reading_time": 0 if log.seconds is None else int(np.isfinite(log.seconds.values).sum()),
        "empty_histories": int((histories == 0).sum()),
    }
