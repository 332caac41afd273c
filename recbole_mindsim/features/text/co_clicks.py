"""Makes vectors for articles without text, from which readers clicked them."""

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from recbole_mindsim.data.ragged import Ragged


def co_click_vectors(clicks: Ragged, news_count: int, size: int) -> np.ndarray:
    """Return vectors [article number, at most size] that are close for articles that the same readers clicked.

    ``clicks`` has a list of articles for every reader. The vectors are singular vectors of the matrix of readers by
    articles, in which heavy readers and popular articles are damped. An article that nobody clicked gets zeros.
    """
    clicked = scipy.sparse.csr_array(
        (np.ones(len(clicks.values)), (clicks.owners(), clicks.values)), (len(clicks), news_count)
    )
    clicked.data[:] = 1  # Repeated clicks count once.
    reader_clicks = clicked.sum(axis=1)
    article_clicks = clicked.sum(axis=0)
    reader_damping = scipy.sparse.diags_array(np.maximum(reader_clicks, 1) ** -0.5)
    article_damping = scipy.sparse.diags_array(np.maximum(article_clicks, 1) ** -0.5)
    _, singular_values, directions = randomized_svd(
        reader_damping @ clicked @ article_damping, min(size + 1, *clicked.shape), random_state=0
    )
    vectors = directions.T * singular_values
    if len(singular_values) > 1:
        vectors = vectors[:, 1:]  # The first direction only says how popular an article is.
    was_clicked = article_clicks > 0
    return np.asarray(vectors * was_clicked[:, None], np.float32)


def folded_in(clicks: Ragged, vectors: np.ndarray) -> np.ndarray:
    """Place every article in the space of ``vectors`` [article number, size], by the readers who clicked it.

    ``clicks`` has a list of articles for every reader. A reader's vector is the mean of their articles' vectors, and
    an article's result is the mean of its readers' vectors.
    """
    readers_by_article = Ragged.grouped(clicks.values, clicks.owners(), len(vectors))
    reader_vectors = clicks.means(vectors)
    return readers_by_article.means(reader_vectors)
