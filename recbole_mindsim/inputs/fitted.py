"""What is fitted on the training impressions before any model is, and kept with a run."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.text.projection import Projection, fit_projection


@dataclass(frozen=True, eq=False)
class Fitted:
    text_fingerprint: str
    projection: Projection
    vocabularies: dict[str, list[str]]
    """The ids seen in training, by kind. An id's number is its place plus one, and 0 is any other id."""

    @classmethod
    def fit(cls, split: Split, text: np.ndarray, text_fingerprint: str, settings: Settings) -> Self:
        projection = fit_projection(
            text, training_clicks(split), settings.embedding_size, settings.projection
        )
        users = split.log.user_ids.take(np.unique(split.log.user[split.rows("train")]))
        return cls(text_fingerprint, projection, {"user": sorted(users.to_pylist())})


def training_clicks(split: Split) -> Ragged:
    """For each reader with a training impression: their history, then their training clicks."""
    log, rows = split.log, split.rows("train")
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
    histories, clicks = log.histories.take(readers), log.clicks.take(rows)
    owners = np.concatenate([histories.owners(), reader_of_row[clicks.owners()]])
    values = np.concatenate([histories.values, clicks.values])[np.argsort(owners, kind="stable")]
    return Ragged.from_lengths(values, np.bincount(owners, minlength=len(readers)))
