"""Adds new headlines to a simulator's articles, so that an editor can see how readers would respond to them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt, suggestion
from recbole_mindsim.data.log import Log, news_table
from recbole_mindsim.data.splits import Split
from recbole_mindsim.simulator.kernel.pools import MAX_MOMENT_ARTICLES
from recbole_mindsim.simulator.reader.hidden import Posterior
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue

_HEADLINE_WEIGHT = 30
"""A headline is this many times as likely to be drawn into a pool as all the logged articles together."""


def with_headlines(simulator: Simulator, headlines: dict[str, str]) -> Simulator:
    """Return a copy of ``simulator`` that also has ``headlines``, as the last articles of its catalogue.

    ``headlines`` maps titles to categories. An empty category stands for that of the most similar logged article.
    A headline is almost sure to be drawn into a pool before any logged article. It is given the average popularity of
    the articles that are on offer with it, so only its words set it apart.

    ``simulator.among`` rebuilds the user model for the longer catalogue. ``reading.by_text`` holds the weights that
    predict, from an article's vector, what it adds to the logarithm of a reading time.
    """
    catalogue = simulator.catalogue
    trained = simulator.user_model.source.trained()
    _check_categories(headlines, catalogue)
    if not trained.settings.reads_text:
        raise InputError(
            f"headlines need a simulator that reads titles, and {simulator.name} was trained without text."
        )

    titles = list(headlines)
    ids = [f"headline:{number}" for number in range(len(titles))]
    # Restoring the model on a log of nothing but the headlines encodes them as it encoded the logged titles.
    headline_log = Log.of_news(news_table(ids, title=titles))
    _, headline_data = trained.restore(Split.whole(headline_log, "train"), show_progress=False)
    vectors = headline_data.news_vectors[1:]  # row 0 is padding

    categories = _categories(headlines, vectors, catalogue)
    extended = _extended_catalogue(catalogue, news_table(ids, title=titles, category=categories), vectors)
    numbers = np.arange(len(catalogue), len(extended), dtype=np.int32)
    length_by_text = vectors @ simulator.reading.by_text if simulator.reading else np.zeros(len(titles))
    periods = {}
    for split, period in simulator.periods.items():
        # A drawn appeal would pass for an effect of a headline's words, so a headline's hidden state is exactly 0.
        states = simulator.article_states_in(period)
        padding = ((0, len(titles)), (0, 0))
        states = Posterior(np.pad(states.means, padding), np.pad(states.roots, (*padding, (0, 0))))
        periods[split] = replace(
            _with_headlines_on_offer(period, numbers, length_by_text), article_states=states
        )
    lives = simulator.lives.extended(len(titles))
    return replace(simulator.among(extended), periods=periods, lives=lives)


def _check_categories(headlines: dict[str, str], catalogue: Catalogue) -> None:
    """Raise an ``InputError`` if a headline names a category that the catalogue does not have."""
    for category in headlines.values():
        if category not in catalogue.categories:
            known = sorted(set(catalogue.categories) - {""})
            raise InputError(
                f"This simulator has no category {excerpt(category)}.{suggestion(category, known)}"
            )


def _categories(headlines: dict[str, str], vectors: np.ndarray, catalogue: Catalogue) -> list[str]:
    """Return each headline's category. Where none is given, it is that of the most similar article."""
    similarities = vectors @ catalogue.news_vectors[1:].T
    nearest_articles = similarities.argmax(axis=1) + 1  # articles are numbered from 1
    return [
        category or catalogue.categories[nearest]
        for category, nearest in zip(headlines.values(), nearest_articles, strict=True)
    ]


def _extended_catalogue(catalogue: Catalogue, articles: pa.Table, vectors: np.ndarray) -> Catalogue:
    """Return ``catalogue`` with ``articles`` at its end, as articles that nobody has been shown or has read."""
    news_vectors = np.concatenate([catalogue.news_vectors, vectors])
    news_vectors.flags.writeable = False
    padding = (0, len(vectors))
    # The new articles get the usual value of each attribute.
    for name in catalogue.news.column_names[len(articles.columns) :]:
        articles = articles.append_column(
            name, pa.repeat(_most_frequent(catalogue.news[name]), len(articles))
        )
    return replace(
        catalogue,
        news=pa.concat_tables([catalogue.news, articles]),
        news_vectors=news_vectors,
        history_counts=np.pad(catalogue.history_counts, padding),
        shown_counts=np.pad(catalogue.shown_counts, padding),
        click_counts=np.pad(catalogue.click_counts, padding),
    )


def _most_frequent(column: pa.ChunkedArray) -> str:
    """Return the value that ``column`` holds most often."""
    return str(Counter(column.to_pylist()).most_common(1)[0][0])


def _with_headlines_on_offer(period: Period, numbers: np.ndarray, length_by_text: np.ndarray) -> Period:
    """Return ``period`` with the articles ``numbers`` in front of all the others at every moment.

    A moment is a point in time for which the period lists the articles on offer. ``length_by_text`` [headlines] is
    what each headline's vector adds to the logarithm of its reading time, as in ``ReadingModel``.

    ``period.weights`` says how much each article was being shown, and pools are drawn in proportion to it.
    ``period.usual`` gives each moment's mean under those weights. ``period.lengths`` [articles, 2] has the text's part
    of each reading time, and the part that comes from other readers' times.
    """

    def prepend(values: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Put the headlines' ``values`` in front of ``table`` [moments, articles, ...], and drop what does not fit."""
        shape = (len(table), len(numbers), *table.shape[2:])
        columns = np.broadcast_to(values, shape).astype(table.dtype)
        return np.concatenate([columns, table], axis=1)[:, :MAX_MOMENT_ARTICLES]

    total_weights = period.weights.sum(axis=1, keepdims=True)
    mean_appeal = period.usual(period.appeal)[:, None]
    mean_signals = period.usual(period.signals)[:, None]
    length_by_readers = np.zeros_like(length_by_text)  # nobody has read the headlines yet
    lengths = period.lengths
    if len(lengths):  # a simulator without a model of visits has none
        lengths = np.concatenate([lengths, np.column_stack([length_by_text, length_by_readers])])
    return replace(
        period,
        news=prepend(numbers, period.news),
        weights=prepend(_HEADLINE_WEIGHT * total_weights, period.weights),
        appeal=prepend(mean_appeal, period.appeal),
        signals=prepend(mean_signals, period.signals),
        lengths=lengths,
    )
