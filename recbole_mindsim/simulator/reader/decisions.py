"""Turns what logged readers did on their slates into the steps whose likelihood the choice model is fitted to.

A *step* is one decision on a slate: a click, or the final stop. So a slate with two clicks has three steps. An *option*
is a candidate that is not yet clicked at a step. ``Decisions`` holds flat tables of slates, candidates, steps and
options, which refer to each other by row number.

``SubSlates`` are subsets of logged impressions: ``rows`` has each one's impression, and ``news`` its articles.
``replay`` yields them in batches, with their readers in the state just before them. A batch's ``indices`` say which
slates it holds, ``articles`` and ``scores`` are [slates, positions] with padding, and ``value_indices`` say where its
articles lie in ``slates.news.values``. Its ``inputs`` are those of the response network.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, READER_INPUTS, SCORE
from recbole_mindsim.features.subslates import SubSlates, whole_impressions
from recbole_mindsim.simulator.reader.choice import Decisions, stop_inputs
from recbole_mindsim.simulator.replay import ReplayBatch, replay
from recbole_mindsim.simulator.users.interface import UserModel, as_tensor


@torch.no_grad()
def standard_scores(user_model: UserModel, data: NewsDataset, rows: np.ndarray) -> Ragged:
    """Return the scores of the candidates of the impressions ``rows``, scaled to a mean of 0 and a deviation of 1."""
    slates = whole_impressions(data.log, rows)
    scores = np.zeros(len(slates.news.values))
    for batch in replay(user_model, data, slates):
        scores[batch.value_indices] = batch.scores[batch.articles > 0]
    return slates.news.like((scores - scores.mean()) / (scores.std() + 1e-9))


@torch.no_grad()
def decisions_on(
    user_model: UserModel,
    data: NewsDataset,
    slates: SubSlates,
    list_length: float | None = None,
    min_clicks: int = 0,
) -> Decisions:
    """Return the steps of the real clicks on ``slates``. A log has no order of clicks, so the slate's order is taken.

    The decision to stop depends on the length of the whole list that a slate is part of. That is ``list_length`` or,
    if it is None, the length of the slate's logged impression. The first ``min_clicks`` clicks are taken as given. The
    hidden logits are all 0, for the caller to replace.
    """
    slate_count = len(slates.rows)
    list_lengths = np.full(slate_count, list_length or data.log.candidates.lengths[slates.rows], np.float32)
    reader_inputs = np.zeros((slate_count, len(READER_INPUTS)), np.float32)
    candidate_inputs = np.zeros((len(slates.news.values), len(CANDIDATE_INPUTS)), np.float32)
    pieces = defaultdict(list)
    step_count = 0
    for batch in replay(user_model, data, slates):
        reader_inputs[batch.indices] = batch.inputs.reader
        candidate_inputs[batch.value_indices] = batch.inputs.candidates[batch.articles > 0]
        for steps in _steps_by_turn(batch, list_lengths[batch.indices], min_clicks):
            steps["step"] += step_count
            step_count += len(steps["slate"])
            for name, values in steps.items():
                pieces[name].append(values)
    arrays = {name: np.concatenate(values) for name, values in pieces.items()}
    arrays |= {
        "number": np.arange(slate_count),  # each slate's row in ``slates``, which it keeps in any subset
        "reader": reader_inputs,  # each slate's inputs about its reader and its list
        "owner": slates.news.owners(),  # the slate that each candidate is on
        "inputs": candidate_inputs,
        # How often the reader had been shown each candidate before, without clicking it
        "repeats": slates.repeats.values.astype(float),
        "first_score": candidate_inputs[:, SCORE.start],
        "hidden": np.zeros((len(candidate_inputs), 1)),
    }
    return Decisions(**{name: as_tensor(values, torch.device("cpu")) for name, values in arrays.items()})


def _steps_by_turn(
    batch: ReplayBatch, list_lengths: np.ndarray, min_clicks: int
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the fields of ``Decisions`` for all first steps on the batch's slates, then for all second ones, and so on.

    ``list_lengths`` [slates] is the length of the whole list that each slate is part of. Within each result, ``step``
    counts from 0.
    """
    users = batch.users
    articles = batch.articles
    scores = batch.scores.copy()
    is_clicked = batch.slates.labels.padded(batch.indices) == 1
    is_open = articles > 0
    slate_sizes = is_open.sum(axis=1)
    first_candidates = batch.slates.news.offsets[batch.indices]
    choosing = np.arange(len(articles))  # these index both the batch's slates and ``users``
    for turn in range(articles.shape[1] + 1):
        is_click_to_come = is_open[choosing] & is_clicked[choosing]
        clicks_again = is_click_to_come.any(axis=1)
        next_click = is_click_to_come.argmax(axis=1)
        option_step, option_position = is_open[choosing].nonzero()
        option_slate = choosing[option_step]
        counts = np.array(
            [list_lengths[choosing], slate_sizes[choosing], np.full(len(choosing), turn)], np.float32
        )
        yield {
            # For each step: its slate, the user model's features of the reader, and how far the slate has come,
            # which is the logarithms of the list's length, of the slate's size and of one plus the clicks so far.
            "slate": batch.indices[choosing],
            "state": users.states(choosing).cpu().numpy(),
            "progress": stop_inputs(*torch.from_numpy(counts)).numpy(),
            "may_stop": np.full(len(choosing), float(turn >= min_clicks)),
            # For each option: its step, its row among all candidates, its score, and whether it was clicked then.
            "step": option_step.copy(),
            "candidate": first_candidates[option_slate] + option_position,
            "score": scores[option_slate, option_position],
            "chosen": clicks_again[option_step] & (option_position == next_click[option_step]),
        }
        choosing = choosing[clicks_again]
        next_click = next_click[clicks_again]
        if not len(choosing):
            return
        is_open[choosing, next_click] = False
        if users.reacts_within_slate:  # then a click changes the scores of the slate's other articles
            users.pick(choosing, articles[choosing, next_click], turn + 1)
            scores[choosing] = users.scores(choosing, articles[choosing]).cpu().numpy()
