"""Vectors for news without text, from who clicked what."""

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from recbole_mindsim.data.ragged import Ragged


def co_click_vectors(clicks: Ragged, news_count: int, size: int) -> np.ndarray:
    """[news number, at most size]: near each other where the same readers clicked, and zeros where nobody did.

    They are singular vectors of the table of readers by news, with heavy readers and popular news damped.
    """
    table = scipy.sparse.csr_array(
        (np.ones(len(clicks.values)), (clicks.owners(), clicks.values)), (len(clicks), news_count)
    )
    table.data[:] = 1
    by_reader, by_news = (
        scipy.sparse.diags_array(np.maximum(table.sum(axis=axis), 1) ** -0.5) for axis in (1, 0)
    )
    _, strengths, directions = randomized_svd(
        by_reader @ table @ by_news, min(size + 1, *table.shape), random_state=0
    )
    # The first direction only says how popular a news is.
    vectors = (directions.T * strengths)[:, min(1, len(strengths) - 1) :]
    return np.asarray(vectors * (table.sum(axis=0) > 0)[:, None], np.float32)


def folded_in(clicks: Ragged, vectors: np.ndarray) -> np.ndarray:
    """For each news, the mean over its readers of the mean of the ``vectors`` of all that they clicked."""
    readers = Ragged.grouped(clicks.values, clicks.owners(), len(vectors))
    return readers.means(clicks.means(vectors))
