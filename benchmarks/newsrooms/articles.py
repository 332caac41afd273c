"""What anyone can know of a synthetic newsroom's articles. Their appeal is hidden, and belongs to the readers' rules.

Articles are numbered from 0 in the order of publication, so those that are live at one time have consecutive numbers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from newsrooms.clock import DAY, LOG_END, LOG_START

SECTIONS = ("politics", "world", "business", "sport", "local", "culture", "health", "science")
VECTOR_SIZE = 16
VECTOR_DECIMALS = 4  # Vectors are rounded, so that their file holds exactly what the newsroom uses.

_SECTION_SHARES = (0.19, 0.15, 0.13, 0.17, 0.13, 0.1, 0.07, 0.06)
_ARTICLES_PER_DAY = 100
_LIFETIME = 2 * DAY
_ARCHIVE_START = LOG_START - _LIFETIME - 3 * DAY


@dataclass(frozen=True)
class Articles:
    """Each array has an entry for each article."""

    published: np.ndarray
    sections: np.ndarray  # indices into SECTIONS
    vectors: np.ndarray  # [articles, VECTOR_SIZE], of length 1

    def __len__(self) -> int:
        return len(self.published)

    def live_at(self, time: float) -> slice:
        """Return the articles that were published in the two days up to ``time``."""
        first, end = np.searchsorted(self.published, [time - _LIFETIME, time], side="right")
        return slice(int(first), int(end))

    def archive(self) -> np.ndarray:
        """Return the numbers of the articles that expired before the log began. They fill the first histories."""
        return np.arange(self.live_at(LOG_START).start)


def draw_articles(rng: np.random.Generator) -> Articles:
    """Return articles that appear at an even pace, with vectors that scatter around their section's centre."""
    count = _ARTICLES_PER_DAY * (LOG_END - _ARCHIVE_START) // DAY
    published = np.sort(rng.choice(LOG_END - _ARCHIVE_START, count, replace=False)) + _ARCHIVE_START
    sections = rng.choice(len(SECTIONS), count, p=_SECTION_SHARES)
    centres = rng.standard_normal((len(SECTIONS), VECTOR_SIZE))
    vectors = unit_length(centres[sections] + rng.standard_normal((count, VECTOR_SIZE)))
    return Articles(published, sections, vectors.round(VECTOR_DECIMALS).astype(np.float32))


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors`` scaled to length 1 along their last axis. A vector of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def article_ids(numbers: np.ndarray) -> np.ndarray:
    """Return the ids that the articles have in the log."""
    return np.char.add("a", numbers.astype(str))


def article_numbers(ids: Iterable[str]) -> np.ndarray:
    """Return the number of each id. A forecast's copy of an article, such as "a17~2", has its original's number."""
    return np.array([int(article_id.partition("~")[0].removeprefix("a")) for article_id in ids], np.int64)
