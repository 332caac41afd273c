"""What is fitted on the training impressions before any model is, and kept with a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from recbole_mindsim.data.formats.mind_news import entity_ids
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.text.encoder import TextModel
from recbole_mindsim.text.projection import Projection, fit_projection


@dataclass(frozen=True, eq=False)
class Fitted:
    text_fingerprint: str
    projection: Projection
    vocabularies: dict[str, list[str]]
    """The ids seen in training, by kind. An id's number is its place plus one, and 0 is any other id."""
    tuned_encoder: Path | None
    """The folder of the text model, if it was fine-tuned."""

    @classmethod
    def fit(cls, split: Split, text: np.ndarray, model: TextModel, settings: Settings) -> Self:
        log, rows, clicks = split.log, split.rows("train"), training_clicks(split)
        seen = np.zeros(log.news_count, bool)
        seen[clicks.values] = seen[log.candidates.take(rows).values] = True
        news = log.news.filter(seen[1:])
        ids = {
            "user": log.user_ids.take(np.unique(log.user[rows])).to_pylist(),
            "category": news["category"].to_pylist(),
            "subcategory": news["subcategory"].to_pylist(),
            "entity": [entity for cell in news["title_entities"].to_pylist() for entity in entity_ids(cell)],
        }
        return cls(
            model.fingerprint,
            fit_projection(text, clicks, settings.embedding_size, settings.projection),
            {kind: sorted(set(own) - {""}) for kind, own in ids.items()},
            model.folder if settings.finetune_steps else None,
        )


def training_clicks(split: Split) -> Ragged:
    """For each real reader with a training impression: their history, then their training clicks."""
    log, rows = split.log, split.rows("train")
    rows = rows[log.real[rows]]
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
    histories, clicks = log.histories.take(readers), log.clicks.take(rows)
    owners = np.concatenate([histories.owners(), reader_of_row[clicks.owners()]])
    return Ragged.grouped(owners, np.concatenate([histories.values, clicks.values]), len(readers))
