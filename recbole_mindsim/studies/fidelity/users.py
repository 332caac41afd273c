"""Are generated users like real ones, as varied, and no copies?"""

import copy

import numpy as np
from sklearn.neighbors import NearestNeighbors

from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.users.generated import GeneratedUsers
from recbole_mindsim.simulator.users.realism import (
    AUC_LIMIT,
    COPIES_LIMIT,
    ENOUGH,
    MOST_USERS,
    classifier_auc,
    near_copies,
    nearest_distances,
)
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

_NEIGHBOURS = 5


def check_generator(study: Study, rng: np.random.Generator) -> Findings:
    """A simulator whose users are the logged ones has nothing to show here."""
    generator = study.simulator.user_model.generator
    if not (isinstance(generator, GeneratedUsers) and study.simulator.generated):
        return Findings()
    held_out, training, new = (users.vectors for users in study.judges(rng))
    mixture = copy.deepcopy(generator)
    for weight in mixture.gan.network.parameters():
        weight.zero_()
    count = max(1, len(held_out))
    generated = study.simulator.new_users(count, rng).vectors
    found = check_users(generated, mixture.vectors(count, rng.spawn(1)[0]), held_out, training, rng)
    if found.figures and (count := min(count, len(new), MOST_USERS)) >= ENOUGH:
        found.figures["classifier_auc_new"] = classifier_auc(new[:count], held_out[:count])
    return found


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
    count = min(len(generated), len(held_out), len(training), MOST_USERS)
    if (usable := min(count, int(held_out.any(axis=1).sum()))) < ENOUGH:
        return too_little(usable, "held-out users with a history", "realism", "variety", "copying")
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

    distances = {
        suffix: nearest_distances(users, training)
        for suffix, users in (sources | {"_real": held_out}).items()
    }
    for suffix, nearest in distances.items():
        figures[f"nearest_distance{suffix}"] = intervals.mean(nearest)
        figures[f"near_copies{suffix}"] = near_copies(nearest, distances["_real"])

    auc, coverage, copies = (figures[name] for name in ("classifier_auc", "coverage", "near_copies"))
    real_coverage = figures["coverage_real"].value
    verdicts = {
        "realism": judge(
            [within(auc, high=AUC_LIMIT)],
            "Generated users are hard to tell from real ones",
            "A classifier tells generated users from real ones",
            f"its AUC is {auc:.2f}, where 0.5 is chance and {AUC_LIMIT} the limit.",
        ),
        "variety": judge(
            [within(coverage, 0.8 * real_coverage)],
            "They are as varied as real ones",
            "They are too much alike",
            f"they cover {coverage:.0%} of real users, where other real users cover {real_coverage:.0%}.",
        ),
        "copying": judge(
            [within(copies, high=COPIES_LIMIT)],
            "They are no copies",
            "They copy people",
            f"{copies:.0%} lie very near a training user, as 5% of real strangers do. The limit is {COPIES_LIMIT:.0%}.",
        ),
    }
    return Findings(figures, verdicts)


def _covered(users: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Whether each real user has one of ``users`` as near as their fifth real neighbour (Naeem et al., 2020)."""
    real = real[real.any(axis=1)]
    reach = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(real).kneighbors()[0][:, -1]
    return np.asarray(NearestNeighbors(n_neighbors=1).fit(users).kneighbors(real)[0][:, 0] <= reach)
