"""Check that generated users resemble real ones, are as varied, and are not copies of training users.

A user's vector is the user model's encoding of their history. The generator makes such vectors with a GAN, whose
network refines samples of a Gaussian mixture. ``classifier_auc`` is the cross-validated AUC of gradient-boosted trees
at telling two groups apart, so 0.5 is best. ``nearest_distances`` gives each user's distance to the nearest training
user, and ``near_copies`` is the share of users for whom that is as small as for the nearest 5% of held-out users.
``AUC_LIMIT`` and ``COPIES_LIMIT`` are the most that the AUC and that share may be. ``MOST_USERS`` caps each group.

A figure's name has no suffix for generated users, ``_real`` for real ones, ``_mixture`` for the mixture alone,
``_trivial`` for a control without skill, and ``_new`` for real users who first appear after training.
"""

import copy

import numpy as np
from sklearn.neighbors import NearestNeighbors

from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.users.generated import GeneratedUsers
from recbole_mindsim.simulator.users.realism import (
    AUC_LIMIT,
    COPIES_LIMIT,
    MIN_HELD_OUT_USERS,
    MOST_USERS,
    classifier_auc,
    near_copies,
    nearest_distances,
)
from recbole_mindsim.studies.fidelity.findings import Findings, Verdict, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import Study

_COVERAGE_NEIGHBOURS = 5
_MIN_RELATIVE_COVERAGE = 0.8
"""Generated users must reach this share of the coverage that real training users reach."""


def check_generator(study: Study, rng: np.random.Generator) -> Findings:
    """Generate users with the study's simulator, and compare their vectors with those of real users.

    A simulator that only plays logged users has no findings here.
    """
    generator = study.simulator.user_model.generator
    if not (isinstance(generator, GeneratedUsers) and study.simulator.generated):
        return Findings()
    # These are the real users hidden from the generator, those it learned from, and those first seen after training.
    held_out_users, training_users, new_users = study.comparison_groups(rng)
    held_out = held_out_users.vectors

    # With its network zeroed, the GAN passes on the samples of the Gaussian mixture that it starts from.
    mixture_generator = copy.deepcopy(generator)
    for weight in mixture_generator.gan.network.parameters():
        weight.zero_()
    count = max(1, len(held_out))
    generated = study.simulator.new_users(count, rng).vectors
    mixture = mixture_generator.vectors(count, rng.spawn(1)[0])
    findings = check_users(generated, mixture, held_out, training_users.vectors, rng)

    # For reference, measure how well the classifier tells real users who are new after training from held-out ones.
    new_count = min(count, len(new_users.vectors), MOST_USERS)
    if findings.figures and new_count >= MIN_HELD_OUT_USERS:
        new_user_auc = classifier_auc(new_users.vectors[:new_count], held_out[:new_count])
        findings.figures["classifier_auc_new"] = new_user_auc
    return findings


def check_users(
    generated: np.ndarray,
    mixture: np.ndarray,
    held_out: np.ndarray,
    training: np.ndarray,
    rng: np.random.Generator,
) -> Findings:
    """Judge the realism, the variety and the copying of ``generated`` users against ``held_out`` real ones.

    All four arrays are user vectors [users, dim], and a user without a history has a vector of zeros. No user of
    ``held_out`` is in ``training``. ``mixture`` comes from the Gaussian mixture that the GAN starts from, so it shows
    what the GAN adds. The control without skill draws each coordinate from an independent Gaussian.
    """
    count = min(len(generated), len(held_out), len(training), MOST_USERS)
    usable_count = min(count, int(held_out.any(axis=1).sum()))
    if usable_count < MIN_HELD_OUT_USERS:
        return too_little_data(
            usable_count,
            "real users with a history whom the generator never saw",
            "realism",
            "variety",
            "copying",
        )
    held_out = rng.permutation(held_out)[:count]
    training = rng.permutation(training)
    vectors_by_suffix = {
        "": generated[:count],
        "_real": training[:count],
        "_mixture": mixture[:count],
        "_trivial": rng.normal(training.mean(axis=0), training.std(axis=0), held_out.shape),
    }
    figures = {}
    for suffix, vectors in vectors_by_suffix.items():
        figures[f"classifier_auc{suffix}"] = classifier_auc(vectors, held_out)
        figures[f"coverage{suffix}"] = intervals.mean(
            _is_covered(vectors, held_out)
        ).clipped_to_unit_interval()

    # A training user is at distance zero from themselves, so held-out users are the real reference for copying.
    vectors_by_suffix["_real"] = held_out
    distances_by_suffix = {
        suffix: nearest_distances(vectors, training) for suffix, vectors in vectors_by_suffix.items()
    }
    for suffix, distances in distances_by_suffix.items():
        figures[f"nearest_distance{suffix}"] = intervals.mean(distances)
        figures[f"near_copies{suffix}"] = near_copies(distances, distances_by_suffix["_real"])
    return Findings(figures, _verdicts(figures))


def _verdicts(figures: dict[str, Estimate]) -> dict[str, Verdict]:
    """Return the verdicts on realism, variety and copying, from the figures that ``check_users`` measures.

    ``within`` says whether a figure's whole interval respects a limit, or gives None if the interval spans it.
    ``make_verdict`` takes those conditions, the texts for a pass and for a failure, and the facts that follow either.
    """
    auc = figures["classifier_auc"]
    coverage = figures["coverage"]
    real_coverage = figures["coverage_real"].value
    copy_share = figures["near_copies"]
    return {
        "realism": make_verdict(
            [within(auc, high=AUC_LIMIT)],
            "Generated users are hard to tell from real ones",
            "A classifier tells generated users from real ones",
            f"its AUC is {auc:.2f}, where 0.5 is chance and {AUC_LIMIT} the limit.",
        ),
        "variety": make_verdict(
            [within(coverage, low=_MIN_RELATIVE_COVERAGE * real_coverage)],
            "They are as varied as real ones",
            "They are too much alike",
            f"they cover {coverage:.0%} of real users, where other real users cover {real_coverage:.0%}.",
        ),
        "copying": make_verdict(
            [within(copy_share, high=COPIES_LIMIT)],
            "They are no copies",
            "They copy people",
            f"{copy_share:.0%} lie very near a training user, as 5% of held-out users do. "
            f"The limit is {COPIES_LIMIT:.0%}.",
        ),
    }


def _is_covered(sample: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return whether each real user has a vector of ``sample`` at least as near as their fifth real neighbour.

    The mean of this is the coverage of Naeem et al. (2020). Both arrays are user vectors [users, dim]. Real users
    without a history, whose vectors are zero, are left out.
    """
    real = real[real.any(axis=1)]
    neighbour_distances, _ = NearestNeighbors(n_neighbors=_COVERAGE_NEIGHBOURS).fit(real).kneighbors()
    radius = neighbour_distances[:, -1]
    sample_distances, _ = NearestNeighbors(n_neighbors=1).fit(sample).kneighbors(real)
    return np.asarray(sample_distances[:, 0] <= radius)
