"""Are generated users' histories like real ones, and do they foretell their clicks as well?"""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.replay import borrow_lists, simulated_labels
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.history_features import distinct
from recbole_mindsim.simulator.users.realism import AUC_LIMIT, ENOUGH, history_classifier_auc
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

_USERS = 4000


def check_histories(study: Study, rng: np.random.Generator) -> Findings:
    """No skill is a history that is sampled from a few hundred news by the GAN's vector."""
    simulator, data, log = study.simulator, study.data, study.data.log
    model, catalogue, text = simulator.user_model, simulator.catalogue, unit(data.text_vectors)
    if not simulator.generated:
        return Findings()
    held_out, training, new = (users.histories for users in study.judges(rng))
    real = held_out.take(np.arange(min(len(held_out), _USERS)))
    if (usable := int((distinct(real).lengths > 1).sum())) < ENOUGH:
        return too_little(usable, "held-out users with a history", "histories")

    def told_apart(histories: Ragged, own_count: int = 0) -> intervals.Estimate:
        some = histories.take(np.arange(min(len(histories), _USERS)))
        return history_classifier_auc(some, real, training, text, catalogue.topics, own_count)

    figures, stored = {}, len(simulator.generated)
    users = {
        "": simulator.new_users(min(_USERS, stored), rng),
        "_trivial": users_with_sampled_histories(model, _USERS, rng),
    }
    for suffix, own in users.items():
        histories = own.histories
        figures[f"history_classifier_auc{suffix}"] = told_apart(histories)
        lists = borrow_lists(own.vectors, study.readers.vectors, data, study.rows, rng)
        labels = simulated_labels(simulator, data, own, lists, rng)
        figures[f"history_auc{suffix}"] = _foretelling(
            data.news_vectors, histories, lists.user, log.candidates.take(lists.rows), labels
        )
    figures["history_classifier_auc_real"] = told_apart(training, 1)
    if (new.lengths > 1).sum() >= ENOUGH:
        figures["history_classifier_auc_new"] = told_apart(new)
    lists_and_labels = log.candidates.take(study.rows), log.labels.take(study.rows)
    figures["history_auc_real"] = _foretelling(
        data.news_vectors, study.readers.histories, log.reader[study.rows], *lists_and_labels
    )

    auc, ours, theirs = (
        figures[name] for name in ("history_classifier_auc", "history_auc", "history_auc_real")
    )
    words = (
        f"a classifier's AUC on them is {auc:.2f} (the limit is {AUC_LIMIT}). They foretell their readers' "
        f"clicks at an AUC of {ours.value:.2f}, and real ones at {theirs.value:.2f}."
    )
    is_alike = within(auc, high=min(AUC_LIMIT, figures["history_classifier_auc_trivial"].value))
    foretells = within(ours, theirs.low - 0.02, theirs.high + 0.02)
    return Findings(
        figures,
        {
            "histories": judge(
                [is_alike, foretells],
                "Generated histories are like real ones",
                "Generated histories are off",
                words,
            )
        },
    )


def _foretelling(
    vectors: np.ndarray, histories: Ragged, user: np.ndarray, lists: Ragged, labels: Ragged
) -> intervals.Estimate:
    """The mean AUC over ``lists`` of the likeness to the history of each one's ``user``, where they have one."""
    clicks = labels.sums()
    rows = np.flatnonzero((histories.lengths[user] > 0) & (clicks > 0) & (clicks < lists.lengths))
    aucs = np.zeros(len(lists))
    for group in (rows[some] for some in length_groups(lists.lengths[rows], 256)):
        news, clicked = lists.padded(group), labels.padded(group) > 0
        scores = vectors[news] @ vectors[histories.padded(user[group])].sum(axis=1)[..., None]
        pairs = clicked[:, :, None] & (~clicked & (news > 0))[:, None]
        aucs[group] = (np.sign(scores - scores.mT) / 2 + 0.5).mean(axis=(1, 2), where=pairs)
    return intervals.by_user(aucs[rows], user[rows])
