"""Are generated users like real ones, as varied, and no copies?"""

import copy

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.users.generated import GeneratedUsers
from recbole_mindsim.studies.fidelity.findings import ENOUGH, Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

_MOST = 2000
_NEIGHBOURS = 5


def check_generator(study: Study, rng: np.random.Generator) -> Findings:
    """A simulator whose users are the logged ones has nothing to show here."""
    generator, log = study.simulator.user_model.generator, study.data.log
    if not isinstance(generator, GeneratedUsers):
        return Findings()
    train = study.data.split.rows("train")
    new = study.rows[~np.isin(log.user[study.rows], log.user[train])]
    held_out, training = (study.readers.vectors[np.unique(log.reader[rows])] for rows in (new, train))
    mixture = copy.deepcopy(generator)
    for weight in mixture.gan.network.parameters():
        weight.zero_()
    count = max(1, len(held_out))
    generated = study.simulator.new_users(count, rng).vectors
    return check_users(generated, mixture.vectors(count, rng.spawn(1)[0]), held_out, training, rng)


def check_users(
    generated: np.ndarray,
    mixture: np.ndarray,
    held_out: np.ndarray,
    training: np.ndarray,
    rng: np.random.Generator,
) -> Findings:
    """All are user vectors [users, size]. No user of ``held_out`` is in ``training``.

    ``mixture`` comes from the Gaussian mixture that the GAN starts from, so it shows what the GAN adds.
    """
    count = min(len(generated), len(held_out), len(training), _MOST)
    if (usable := min(count, int(held_out.any(axis=1).sum()))) < ENOUGH:
        return too_little(
            usable, "users with a history who are new after training", "realism", "variety", "copying"
        )
    held_out, training = rng.permutation(held_out)[:count], rng.permutation(training)
    sources = {
        "": generated[:count],
        "_real": training[:count],
        "_mixture": mixture[:count],
        "_trivial": rng.normal(training.mean(axis=0), training.std(axis=0), held_out.shape),
    }
    figures = {}
    for suffix, users in sources.items():
        figures[f"classifier_auc{suffix}"] = classifier_auc(users, held_out)
        figures[f"coverage{suffix}"] = intervals.mean(_covered(users, held_out)).as_share()

    # Users without a history all have one vector, which is nobody's own.
    nearest = NearestNeighbors(n_neighbors=1).fit(training)
    sources = {
        "": sources[""],
        "_real": held_out,
        "_mixture": sources["_mixture"],
        "_trivial": sources["_trivial"],
    }
    distances = {
        suffix: nearest.kneighbors(users[users.any(axis=1)])[0][:, 0] if users.any() else np.zeros(0)
        for suffix, users in sources.items()
    }
    for suffix, own in distances.items():
        figures[f"nearest_distance{suffix}"] = intervals.mean(own)
        figures[f"near_copies{suffix}"] = intervals.mean(
            own <= np.quantile(distances["_real"], 0.05)
        ).as_share()

    auc, coverage, copies = (figures[name] for name in ("classifier_auc", "coverage", "near_copies"))
    real_coverage = figures["coverage_real"].value
    verdicts = {
        "realism": judge(
            [within(auc, high=0.65)],
            "Generated users are hard to tell from real ones",
            "A classifier tells generated users from real ones",
            f"its AUC is {auc:.2f}, where 0.5 is chance and 0.65 the limit.",
        ),
        "variety": judge(
            [within(coverage, 0.8 * real_coverage)],
            "They are as varied as real ones",
            "They are too much alike",
            f"they cover {coverage:.0%} of real users, where other real users cover {real_coverage:.0%}.",
        ),
        "copying": judge(
            [within(copies, high=0.1)],
            "They are no copies",
            "They copy people",
            f"{copies:.0%} lie very near a training user, as 5% of real strangers do. The limit is 10%.",
        ),
    }
    return Findings(figures, verdicts)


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


def _covered(users: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Whether each real user has one of ``users`` as near as their fifth real neighbour (Naeem et al., 2020)."""
    real = real[real.any(axis=1)]
    reach = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(real).kneighbors()[0][:, -1]
    return np.asarray(NearestNeighbors(n_neighbors=1).fit(users).kneighbors(real)[0][:, 0] <= reach)
