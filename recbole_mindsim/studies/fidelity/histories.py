"""Check that generated users' histories resemble real ones, and predict their users' clicks as well as real ones do.

``study.rows`` are the held-out impressions, and ``study.readers`` holds every logged reader. The classifier is made of
gradient-boosted trees on summary features of a history, and ``AUC_LIMIT`` is the most that its AUC may be. A figure's
name has no suffix for generated users, ``_real`` for real ones, ``_trivial`` for the control, and ``_new`` for real
users who first appear after training.
"""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.borrowed_lists import borrow_lists, simulated_labels
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.history_features import distinct
from recbole_mindsim.simulator.users.realism import AUC_LIMIT, MIN_HELD_OUT_USERS, history_classifier_auc
from recbole_mindsim.studies.fidelity.findings import Findings, Verdict, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import Study

_USERS = 4000
"""At most this many users of each kind are compared."""
_BATCH_SIZE = 256  # impressions
_CLICK_AUC_TOLERANCE = 0.02


def check_histories(study: Study, rng: np.random.Generator) -> Findings:
    """Compare the generated users' histories with real ones, by two AUCs.

    ``history_classifier_auc`` is how well a classifier tells them from held-out users' histories. ``history_auc`` is
    how well similarity to a history predicts its user's clicks. The control without skill samples each history from a
    few hundred articles by the GAN's user vector alone. A simulator without generated users has no findings here.
    """
    simulator = study.simulator
    data = study.data
    log = data.log
    if not simulator.generated:
        return Findings()
    text_vectors = unit(data.text_vectors)
    # These are the real users hidden from the generator, those it learned from, and those first seen after training.
    held_out_users, training_users, new_users = study.comparison_groups(rng)
    held_out_histories = _first_histories(held_out_users.histories)
    # A history is usable if it has at least two different articles.
    usable_count = int((distinct(held_out_histories).lengths > 1).sum())
    if usable_count < MIN_HELD_OUT_USERS:
        return too_little_data(
            usable_count, "real users with a history whom the generator never saw", "histories"
        )

    def auc_against_held_out(histories: Ragged, are_training_users: bool = False) -> Estimate:
        """Return a classifier's AUC at telling ``histories`` from the held-out users' histories."""
        return history_classifier_auc(
            _first_histories(histories),
            held_out_histories,
            training_users.histories,
            text_vectors,
            simulator.catalogue.topics,
            # A training user must not count towards the popularity of the articles in their own history.
            self_count=int(are_training_users),
        )

    users_by_suffix = {
        "": simulator.new_users(min(_USERS, len(simulator.generated)), rng),
        "_trivial": users_with_sampled_histories(simulator.user_model, _USERS, rng),
    }
    figures = {}
    for suffix, users in users_by_suffix.items():
        figures[f"history_classifier_auc{suffix}"] = auc_against_held_out(users.histories)
        # Each generated user clicks on the held-out impressions of the nearest real reader.
        # ``borrowed`` has an entry for each showing of one: the generated ``user``, and the impression in ``rows``.
        borrowed = borrow_lists(users.vectors, study.readers.vectors, data, study.rows, rng)
        labels = simulated_labels(simulator, data, users, borrowed, rng)
        figures[f"history_auc{suffix}"] = _click_auc(
            data.news_vectors, users.histories, borrowed.user, log.candidates.take(borrowed.rows), labels
        )

    figures["history_classifier_auc_real"] = auc_against_held_out(
        training_users.histories, are_training_users=True
    )
    if (new_users.histories.lengths > 1).sum() >= MIN_HELD_OUT_USERS:
        figures["history_classifier_auc_new"] = auc_against_held_out(new_users.histories)
    figures["history_auc_real"] = _click_auc(
        data.news_vectors,
        study.readers.histories,
        log.reader[study.rows],
        log.candidates.take(study.rows),
        log.labels.take(study.rows),
    )
    return Findings(figures, {"histories": _verdict(figures)})


def _first_histories(histories: Ragged) -> Ragged:
    """Return the histories of the first ``_USERS`` users."""
    return histories.take(np.arange(min(len(histories), _USERS)))


def _verdict(figures: dict[str, Estimate]) -> Verdict:
    """Judge whether generated histories are hard to tell from real ones, and predict clicks about as well.

    The classifier's AUC may exceed neither the fixed limit nor its AUC on the control's histories.
    """
    classifier_auc = figures["history_classifier_auc"]
    control_auc = figures["history_classifier_auc_trivial"].value
    click_auc = figures["history_auc"]
    real_click_auc = figures["history_auc_real"]
    looks_real = within(classifier_auc, high=min(AUC_LIMIT, control_auc))
    predicts_as_well = within(
        click_auc, real_click_auc.low - _CLICK_AUC_TOLERANCE, real_click_auc.high + _CLICK_AUC_TOLERANCE
    )
    return make_verdict(
        [looks_real, predicts_as_well],
        "Generated histories are like real ones",
        "Generated histories are off",
        f"a classifier's AUC on them is {classifier_auc:.2f} (the limit is {AUC_LIMIT}). They predict their readers' "
        f"clicks at an AUC of {click_auc.value:.2f}, and real ones at {real_click_auc.value:.2f}.",
    )


def _click_auc(
    article_vectors: np.ndarray, histories: Ragged, users: np.ndarray, candidates: Ragged, labels: Ragged
) -> Estimate:
    """Return the mean AUC over impressions of ranking the candidates by their dot product with the user's history.

    ``article_vectors`` is [articles, dim]. ``candidates`` and ``labels`` have one list for each impression, and
    ``users`` [impressions] indexes ``histories``. An impression counts only if its user has a history, and if it has
    both clicked and unclicked candidates.
    """
    click_counts = labels.sums()
    has_history = histories.lengths[users] > 0
    usable = np.flatnonzero(has_history & (click_counts > 0) & (click_counts < candidates.lengths))
    aucs = np.zeros(len(candidates))
    # A batch holds the indices of impressions of similar length, so that little padding is needed.
    for batch in length_groups(candidates.lengths[usable], _BATCH_SIZE):
        impressions = usable[batch]
        articles = candidates.padded(impressions)
        is_clicked = labels.padded(impressions) > 0
        is_unclicked = ~is_clicked & (articles > 0)  # article 0 is padding
        history_sums = article_vectors[histories.padded(users[impressions])].sum(axis=1)
        scores = article_vectors[articles] @ history_sums[..., None]  # [impressions, candidates, 1]
        # The AUC is the share of (clicked, unclicked) pairs that the clicked article wins, where a tie counts half.
        is_pair = is_clicked[:, :, None] & is_unclicked[:, None]
        aucs[impressions] = (np.sign(scores - scores.mT) / 2 + 0.5).mean(axis=(1, 2), where=is_pair)
    return intervals.by_user(aucs[usable], users[usable])
