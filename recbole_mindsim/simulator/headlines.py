"""A simulator with the user's own headlines on offer, for an editor's "what if"."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt, suggestion
from recbole_mindsim.data.log import Log, news_table
from recbole_mindsim.data.splits import Split
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue


def with_headlines(simulator: Simulator, headlines: dict[str, str]) -> Simulator:
    """``headlines`` maps titles to categories, where "" is that of the most alike news. They become the last news.

    Each is all but sure to be drawn first, and is as popular as the usual news of its moment, so only its words count.
    """
    old, titles, trained = simulator.catalogue, list(headlines), simulator.user_model.source.trained()
    for category in set(headlines.values()) - set(old.categories):
        known = sorted(set(old.categories) - {""})
        raise InputError(f"This simulator has no category {excerpt(category)}.{suggestion(category, known)}")
    if not trained.settings.reads_text:
        raise InputError(
            f"headlines need a simulator that reads titles, and {simulator.name} was trained without text."
        )
    ids = [f"headline:{number}" for number in range(len(titles))]
    alone = Split.whole(Log.of_news(news_table(ids, title=titles)), "train")
    vectors = trained.restore(alone, show_progress=False)[1].news_vectors[1:]
    nearest = (vectors @ old.news_vectors[1:].T).argmax(axis=1) + 1
    categories = [
        headlines[title] or old.categories[like] for title, like in zip(titles, nearest, strict=True)
    ]
    news = pa.concat_tables([old.news, news_table(ids, title=titles, category=categories)])
    table = np.concatenate([old.news_vectors, vectors])
    table.flags.writeable = False
    counts = (
        np.pad(each, (0, len(titles))) for each in (old.history_counts, old.shown_counts, old.click_counts)
    )
    catalogue = Catalogue(news, old.entity_vectors, table, *counts, old.history_lengths)  # type: ignore[call-arg]
    by_text = vectors @ simulator.reading.by_text if simulator.reading else np.zeros(len(titles))
    numbers = np.arange(len(old), len(table), dtype=np.int32)
    periods = {split: _offering(period, numbers, by_text) for split, period in simulator.periods.items()}
    return replace(simulator.among(catalogue), periods=periods)


def _offering(period: Period, numbers: np.ndarray, by_text: np.ndarray) -> Period:
    """With the news ``numbers`` before all others at each moment. ``by_text`` is how long a read each promises."""
    totals = period.weights.sum(axis=1, keepdims=True)

    def after(first: np.ndarray | None, table: np.ndarray) -> np.ndarray:
        """By default after the moment's mean."""
        first = period.usual(table)[:, None] if first is None else first
        first = np.broadcast_to(first, (len(table), len(numbers), *table.shape[2:])).astype(table.dtype)
        return np.concatenate([first, table], axis=1)[:, :MOMENT_NEWS]

    return replace(
        period,
        news=after(numbers, period.news),
        weights=after(30 * totals, period.weights),
        appeal=after(None, period.appeal),
        signals=after(None, period.signals),
        lengths=np.concatenate([period.lengths, np.column_stack([by_text, 0 * by_text])]),
    )
