"""A simulator with the user's own headlines on offer, for an editor's "what if"."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_mindsim.errors import InputError, excerpt, suggestion
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.users.interface import Source
from recbole_mindsim.users.lookup import load_user_model


def with_headlines(simulator: Simulator, headlines: dict[str, str], model: str | type | None) -> Simulator:
    """``headlines`` maps titles to categories, where "" is that of the most alike news. They become the last news.

    Each is all but sure to be drawn first, and is as popular as the usual news of its moment, so only its words count.
    """
    old, count = simulator.catalogue, len(headlines)
    for category in set(headlines.values()) - set(old.categories):
        known = sorted(set(old.categories) - {""})
        raise InputError(f"This simulator has no category {excerpt(category)}.{suggestion(category, known)}")
    blank = dict.fromkeys(old.news.column_names, "")
    rows = [
        blank | {"item_id": f"headline:{number}", "title": title} for number, title in enumerate(headlines)
    ]
    vectors = _vectors(simulator, pa.Table.from_pylist(rows, old.news.schema), model)
    nearest = (vectors @ old.news_vectors[1:].T).argmax(axis=1) + 1
    for row, category, like in zip(rows, headlines.values(), nearest, strict=True):
        row["category"] = category or old.categories[like]

    new = copy.copy(simulator)
    counts: dict[str, Any] = {
        name: np.pad(getattr(old, name), (0, count))
        for name in ("history_counts", "shown_counts", "click_counts")
    }
    table, added = np.concatenate([old.news_vectors, vectors]), pa.Table.from_pylist(rows, old.news.schema)
    table.flags.writeable = False
    new.catalogue = replace(old, news_vectors=table, added=added, **counts)
    new.user_model = load_user_model(Source(new.folder, new.catalogue, new.device, model, None))
    new.arrays = dict(simulator.arrays)
    for split in (name.removesuffix(".times") for name in simulator.arrays if name.endswith(".times")):
        _offer(new, split, np.arange(len(old), len(table), dtype=np.int32))
    return new


def _vectors(simulator: Simulator, news: pa.Table, model: str | type | None) -> np.ndarray:
    # Only this needs RecBole and the text model.
    from recbole_mindsim.data.splits import Split
    from recbole_mindsim.inputs.news_source import NewsSource
    from recbole_mindsim.runs.run import load

    run = load(simulator.folder.path, model, show_progress=False)
    if not run.settings.reads_text:
        raise InputError(
            f"headlines need a simulator that reads titles, and {run.path} was trained without text."
        )
    log = replace(simulator.catalogue.as_log(), news=news)
    return NewsSource(Split(log, np.zeros(1, np.int8)), run.settings, run.fitted()).news_vectors[1:]


def _offer(simulator: Simulator, split: str, numbers: np.ndarray) -> None:
    """Put the news ``numbers`` before all others, at each moment of ``split``."""
    arrays, weights = simulator.arrays, simulator.arrays[f"{split}.weights"]
    totals = weights.sum(axis=1, keepdims=True)

    def put_first(name: str, values: np.ndarray | None = None, axes: tuple[int, int] = (0, 1)) -> None:
        """By default with the moment's mean."""
        if (key := f"{split}.{name}") in arrays:
            own = np.moveaxis(arrays[key], axes, (-2, -1))
            values = (own * weights).sum(axis=-1, keepdims=True) / totals if values is None else values
            first = np.broadcast_to(values, (*own.shape[:-1], len(numbers))).astype(own.dtype)
            joined = np.concatenate([first, own], axis=-1)[..., :MOMENT_NEWS]
            arrays[key] = np.ascontiguousarray(np.moveaxis(joined, (-2, -1), axes))

    put_first("news", numbers)
    put_first("weights", 30 * totals)
    put_first("appeal")
    put_first("shared_signals")
    put_first("recent_counts", axes=(1, 2))
    if (key := f"{split}.lengths") in arrays:
        arrays[key] = np.pad(arrays[key], ((0, len(numbers)), (0, 0)))
        if simulator.reading:
            arrays[key][numbers, 0] = simulator.catalogue.news_vectors[numbers] @ simulator.reading.by_text
