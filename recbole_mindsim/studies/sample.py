"""The function ``sample_frames`` returns the bundled log as DataFrames, to try things on."""

import numpy as np
import pandas as pd

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.sources import Dataset, read_log


def sample_frames() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the bundled synthetic log as the tables that ``Log.from_frames`` takes.

    Returns:
        ``events``, ``items`` and ``history``. ``events.attrs["synthetic"]`` is set, so results say that
        they come from synthetic data.

    Example:
        >>> events, items, history = recbole_mindsim.sample_frames()
    """
    # A dataset of None is the bundled synthetic log.
    return synthetic_frames(None)


def synthetic_frames(dataset: Dataset | None) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the events, the items and the history of a synthetic log."""
    log = read_log(dataset, resolve(Settings, defaults(), {}), cache=False)
    items = log.news.select(["item_id", "title", "category"]).to_pandas().rename(columns={"item_id": "item"})
    user_ids = np.array(log.user_ids)
    item_ids = items["item"].to_numpy()  # Articles are numbered from 1, so article n is at index n - 1.

    # The events have a row for each candidate of each impression.
    impression_rows = log.candidates.owners()
    event_columns = {
        "user": user_ids[log.user[impression_rows]],
        "time": pd.to_datetime(log.time[impression_rows], unit="s"),
        "impression": np.array(log.impression_ids)[impression_rows],
        "item": item_ids[log.candidates.values - 1],
        "clicked": log.labels.values,
    }
    # This is each candidate's reading time, which is NaN without a click. Not every log has it.
    if log.seconds:
        event_columns["seconds"] = log.seconds.values
    events = pd.DataFrame(event_columns)
    events.attrs["synthetic"] = True

    # The history has a row for each article in each reader's history.
    # ``reader_user`` gives each reader's user, as an index into ``user_ids``.
    history_users = log.reader_user[log.histories.owners()]
    history = pd.DataFrame({"user": user_ids[history_users], "item": item_ids[log.histories.values - 1]})
    return events, items, history
