"""A trained model and its scores, as files of a run folder."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables.lists import join_words, row_blocks, write_lines
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.runs.folder import FORMAT, ITEM_VECTORS, PROJECTION, TUNED_ENCODER, VOCABULARIES, WEIGHTS
from recbole_mindsim.storage import write_json
from recbole_mindsim.trainer.model_file import weights_as_bytes


def save_model(folder: Path, model: NewsRecommender, data: NewsDataset) -> None:
    (folder / WEIGHTS).write_bytes(weights_as_bytes(model))
    (folder / PROJECTION).write_bytes(safetensors.numpy.save(vars(data.fitted.projection)))
    write_json(folder / VOCABULARIES, {"format": FORMAT, **data.fitted.vocabularies})
    if data.fitted.item_vectors:
        data.fitted.item_vectors.write(folder / ITEM_VECTORS)
    if data.fitted.tuned_encoder:
        shutil.copytree(data.fitted.tuned_encoder, folder / TUNED_ENCODER)


def read_scores(path: Path) -> Ragged:
    with path.open(encoding="utf-8") as file:
        lists = [np.array(line.partition("\t")[2].split(), np.float32) for line in file]
    return Ragged.from_lengths(np.concatenate(lists), np.array([len(each) for each in lists]))


def write_scores(path: Path, impression_ids: pa.Array, scores: Ragged) -> None:
    with path.open("wb") as file:
        for rows in row_blocks(len(scores)):
            some = scores.take(rows)
            texts = pa.array(some.values).cast(pa.string())
            write_lines(
                file, [impression_ids.take(rows), join_words(some.like(np.arange(len(texts))), texts)]
            )
