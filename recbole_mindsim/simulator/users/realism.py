"""Checks whether generated users can be told from real ones, or copy them. Training and ``fidelity`` both use it."""

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.users.history_features import history_features, reader_counts
from recbole_mindsim.simulator.users.population import Population

MIN_HELD_OUT_USERS = 100
"""With fewer held-out users than this, a check gives no verdict."""
MOST_USERS = 2000
"""A check compares at most this many users from each group."""
AUC_LIMIT = 0.65
"""Generated users fail if a classifier tells them from real users at a higher AUC than this."""
COPIES_LIMIT = 0.1
"""Generated users fail if a larger share of them than this are near copies of training users."""
_NEAR_COPY_QUANTILE = 0.05
"""A near copy is as close to a training user as only this share of held-out real users are."""
_FOLDS = 5


def failed_user_checks(
    generated: Population, held_out: Population, training: Population, text: np.ndarray, topics: np.ndarray
) -> tuple[str, ...] | None:
    """Return the names of the checks that ``generated`` users clearly fail, or None if there are too few users.

    A failure is clear if the whole confidence interval lies above the check's limit.

    The generator learned from the users ``training``, and never saw the users ``held_out``. ``text`` [articles, size]
    has each article's text vector with a length of 1, and ``topics`` [articles] has its topic.
    """
    rows = np.arange(min(len(generated), len(held_out), MOST_USERS))
    generated = generated.take(rows)
    held_out = held_out.take(rows)
    # The features of a history need at least two articles.
    if min((users.histories.lengths > 1).sum() for users in (generated, held_out)) < MIN_HELD_OUT_USERS:
        return None

    generated_distances = nearest_distances(generated.vectors, training.vectors)
    held_out_distances = nearest_distances(held_out.vectors, training.vectors)
    vector_auc = classifier_auc(generated.vectors, held_out.vectors)
    copy_share = near_copies(generated_distances, held_out_distances)
    history_auc = history_classifier_auc(
        generated.histories, held_out.histories, training.histories, text, topics
    )
    has_failed = {
        "realism": vector_auc.low > AUC_LIMIT,
        "copying": copy_share.low > COPIES_LIMIT,
        "histories": history_auc.low > AUC_LIMIT,
    }
    return tuple(name for name, failed in has_failed.items() if failed)


def classifier_auc(
    users: np.ndarray, real: np.ndarray, copies_of: np.ndarray | None = None
) -> intervals.Estimate:
    """Return the cross-validated AUC of gradient-boosted trees at telling ``users`` from ``real`` users.

    Both are [users, features], and an AUC of 0.5 means that they look alike. ``copies_of`` [users] may say which
    person each of ``users`` is a copy of. The copies of one person then stay in one fold.
    """
    is_real = np.arange(len(users) + len(real)) >= len(users)
    user_persons = np.arange(len(users)) if copies_of is None else copies_of
    real_persons = -1 - np.arange(len(real))  # negative, so that they differ from all of the above
    _, persons = np.unique(np.r_[user_persons, real_persons], return_inverse=True)
    fold_of_person = np.random.default_rng(0).permutation(persons.max() + 1) % _FOLDS
    folds = PredefinedSplit(fold_of_person[persons])

    trees = HistGradientBoostingClassifier(random_state=0)
    features = np.concatenate([users, real])
    with limited_to(1):  # threads would be woken for each node of each tree, which takes longer than its work
        _, real_probabilities = cross_val_predict(
            trees, features, is_real, cv=folds, method="predict_proba"
        ).T
    return _auc_with_interval(real_probabilities, is_real)


def _auc_with_interval(scores: np.ndarray, is_positive: np.ndarray) -> intervals.Estimate:
    """Return the AUC of ``scores`` [examples], with DeLong's interval."""
    ranks = rankdata(scores)

    def placements(is_in_class: np.ndarray) -> np.ndarray:
        """Return, for each example of one class, the share of the other class that has a lower score."""
        return (ranks[is_in_class] - rankdata(scores[is_in_class])) / (~is_in_class).sum()

    positives = placements(is_positive)
    negatives = placements(~is_positive)
    variance = positives.var(ddof=1) / len(positives) + negatives.var(ddof=1) / len(negatives)
    degrees_of_freedom = len(scores) - 2
    return intervals.around(positives.mean(), variance**0.5, degrees_of_freedom).clipped_to_unit_interval()


def history_classifier_auc(
    histories: Ragged,
    real: Ragged,
    training: Ragged,
    text: np.ndarray,
    topics: np.ndarray,
    self_count: int = 0,
) -> intervals.Estimate:
    """Return the ``classifier_auc`` at telling ``histories`` from ``real`` ones, by their ``history_features``.

    An article's popularity is the number of ``training`` histories that hold it. Pass a ``self_count`` of 1 if
    ``histories`` are among those, so that a history does not count towards the popularity of its articles.
    """
    counts = reader_counts(training, len(text))
    other_reader_counts = np.maximum(counts - self_count, 0)
    features = history_features(histories, text, topics, other_reader_counts).to_numpy(float)
    real_features = history_features(real, text, topics, counts).to_numpy(float)
    return classifier_auc(features[: len(real_features)], real_features)


def nearest_distances(vectors: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Return the distance from each of ``vectors`` [users, size] to the nearest of the ``training`` users' vectors.

    Users without a history are left out. They all have the zero vector, which gives nobody away.
    """
    distances, _ = NearestNeighbors(n_neighbors=1).fit(training).kneighbors(vectors)
    has_history = vectors.any(axis=1)
    return np.asarray(distances.ravel()[has_history])


def near_copies(distances: np.ndarray, held_out_distances: np.ndarray) -> intervals.Estimate:
    """Return the share of users who are nearer to a training user than 95% of held-out real users are.

    Both arguments are results of ``nearest_distances``.
    """
    threshold = np.quantile(held_out_distances, _NEAR_COPY_QUANTILE)
    return intervals.mean(distances <= threshold).clipped_to_unit_interval()
