"""The bundled log as DataFrames, to try things on."""

import numpy as np
import pandas as pd

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.sources import read_log


def sample_frames() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The bundled synthetic log, as the tables that ``Log.from_frames`` takes.

    Returns:
        ``events``, ``items`` and ``history``. ``events.attrs["synthetic"]`` makes results say that they are.

    Example:
        >>> events, items, history = recbole_mindsim.sample_frames()
    """
    log = read_log(None, resolve(Settings, defaults(), {}), cache=False)
    items = log.news.select(["item_id", "title", "category"]).to_pandas().rename(columns={"item_id": "item"})
    users, ids, lists = np.array(log.user_ids), items["item"].to_numpy(), log.candidates.owners()
    events = pd.DataFrame(
        {
            "user": users[log.user[lists]],
            "time": pd.to_datetime(log.time[lists], unit="s"),
            "impression": np.array(log.impression_ids)[lists],
            "item": ids[log.candidates.values - 1],
            "clicked": log.labels.values,
            **({"seconds": log.seconds.values} if log.seconds else {}),
        }
    )
    events.attrs["synthetic"] = True
    readers = log.reader_user[log.histories.owners()]
    return events, items, pd.DataFrame({"user": users[readers], "item": ids[log.histories.values - 1]})
