"""Whether generated users can be told from real ones, or copy them. Training and ``fidelity`` both ask."""

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.users.history_features import history_features, reader_counts
from recbole_mindsim.simulator.users.population import Population

ENOUGH = 100
"""With fewer held-out users than this, a check gives no verdict."""
MOST_USERS = 2000
AUC_LIMIT, COPIES_LIMIT = 0.65, 0.1


def clear_failures(
    generated: Population, held_out: Population, training: Population, text: np.ndarray, topics: np.ndarray
) -> tuple[str, ...] | None:
    """Return the names of the checks whose whole interval lies past the limit, or None if there are too few users.

    The generator learned from ``training``.
    """
    some = np.arange(min(len(generated), len(held_out), MOST_USERS))
    generated, held_out = generated.take(some), held_out.take(some)
    if min((users.histories.lengths > 1).sum() for users in (generated, held_out)) < ENOUGH:
        return None
    distances = [nearest_distances(users.vectors, training.vectors) for users in (generated, held_out)]
    excess = {
        "realism": classifier_auc(generated.vectors, held_out.vectors).low - AUC_LIMIT,
        "copying": near_copies(*distances).low - COPIES_LIMIT,
        "histories": history_classifier_auc(
            generated.histories, held_out.histories, training.histories, text, topics
        ).low
        - AUC_LIMIT,
    }
    return tuple(name for name, value in excess.items() if value > 0)


def classifier_auc(
    users: np.ndarray, real: np.ndarray, copies_of: np.ndarray | None = None
) -> intervals.Estimate:
    """The cross-validated AUC of gradient-boosted trees, with DeLong's interval.

    Where several of ``users`` are ``copies_of`` one person, they stay in one fold.
    """
    is_real = np.arange(len(users) + len(real)) >= len(users)
    people = np.r_[np.arange(len(users)) if copies_of is None else copies_of, -1 - np.arange(len(real))]
    people = np.unique(people, return_inverse=True)[1]
    folds = PredefinedSplit(np.random.default_rng(0).permutation(people.max() + 1)[people] % 5)
    trees, both = HistGradientBoostingClassifier(random_state=0), np.concatenate([users, real])
    scores = cross_val_predict(trees, both, is_real, cv=folds, method="predict_proba")[:, 1]
    ranks = rankdata(scores)
    above, below = ((ranks[side] - rankdata(scores[side])) / (~side).sum() for side in (is_real, ~is_real))
    error = (above.var(ddof=1) / len(above) + below.var(ddof=1) / len(below)) ** 0.5
    return intervals.around(above.mean(), error, len(scores) - 2).as_share()


def history_classifier_auc(
    histories: Ragged,
    real: Ragged,
    training: Ragged,
    text: np.ndarray,
    topics: np.ndarray,
    own_count: int = 0,
) -> intervals.Estimate:
    """``classifier_auc`` on features of histories. ``own_count`` is 1 where ``histories`` are among ``training``."""
    counts = reader_counts(training, len(text))
    ours = history_features(histories, text, topics, np.maximum(counts - own_count, 0)).to_numpy(float)
    theirs = history_features(real, text, topics, counts).to_numpy(float)
    return classifier_auc(ours[: len(theirs)], theirs)


def nearest_distances(vectors: np.ndarray, training: np.ndarray) -> np.ndarray:
    """To a training user. Users without a history all have one vector, which is nobody's own, and are left out."""
    distances = NearestNeighbors(n_neighbors=1).fit(training).kneighbors(vectors)[0][:, 0]
    return np.asarray(distances[vectors.any(axis=1)])


def near_copies(distances: np.ndarray, of_strangers: np.ndarray) -> intervals.Estimate:
    """The share that is nearer to a training user than 95% of real strangers are."""
    return intervals.mean(distances <= np.quantile(of_strangers, 0.05)).as_share()
