"""The command ``convert`` writes a log of any supported format as RecBole atomic files."""

from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve
from recbole_mindsim.core.settings import DataSettings, Folder, Settings
from recbole_mindsim.data.formats.atomic import MANIFEST, earlier_files, files_to_be_created, write_atomic
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.studies.arguments import ConfigFiles, gather, log_unused_settings, output_folder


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
        **settings: The settings that say how the log is read, such as ``columns``.

    Returns:
        The log's statistics.

    Example:
        >>> recbole_mindsim.convert("my-log", output="dataset/news")["impressions"]
    """
    given, dataset = gather(config_files, settings, dataset)
    resolved = resolve(Settings, defaults(), given)
    # This setting is the number of simulated users to add to the training data.
    if resolved.simulated_users:
        raise InputError(
            "convert adds no simulated users. recbole_mindsim.add_users does, and so does augment."
        )
    # ``DataSettings`` has the settings that reading a log takes.
    used_keys = {*DataSettings.model_fields, "text_model", "news_vectors"}
    unused_keys = Settings.model_fields.keys() - used_keys
    log_unused_settings(settings, dict.fromkeys(unused_keys, "convert only reads a log"))
    output = output_folder(output, "converted")
    require_free(output, resolved.overwrite)
    log = read_log(dataset, resolved, cache=False)
    # The files in ``draft`` move into ``output`` on success, and ``MANIFEST`` is the file that marks them as whole.
    # The last two arguments name the old atomic files to delete, and the new ones, which must not replace a user's.
    with staged(
        output, MANIFEST, resolved.overwrite, earlier_files(output), files_to_be_created(output)
    ) as draft:
        write_atomic(log, draft, output.resolve().name)
    return {"output": str(output), **statistics(log)}


def statistics(log: Log) -> dict[str, Any]:
    """Return the counts and means that describe ``log``.

    The mean history length and the number of empty histories are taken over impressions, not over users.
    """
    # ``log.reader`` gives each impression's reader, and ``log.simulated`` marks the users whom augmentation added. A
    # ``clicks_only`` log recorded no unclicked candidates, so we drew those.
    history_lengths = log.histories.lengths[log.reader]
    time_range = np.array([log.time.min(), log.time.max()]).astype("datetime64[s]")
    first_time, last_time = np.datetime_as_string(time_range)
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
        "first_time": str(first_time),
        "last_time": str(last_time),
        "candidates_per_impression": float(log.candidates.lengths.mean()),
        "clicks_per_impression": float(log.clicks.lengths.mean()),
        "history_length": float(history_lengths.mean()),
        "clicks_with_reading_time": 0 if log.seconds is None else int(np.isfinite(log.seconds.values).sum()),
        "empty_histories": int((history_lengths == 0).sum()),
    }
