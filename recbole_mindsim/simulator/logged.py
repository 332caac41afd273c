"""A log's own readers as a user model sees them, and the decisions that they really made."""

from collections import defaultdict

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import OF_CANDIDATE, OF_READER, SCORE
from recbole_mindsim.features.subslates import SubSlates
from recbole_mindsim.model.behaviour.choice import Decisions, progress
from recbole_mindsim.simulator.users.interface import UserModel, as_tensor
from recbole_mindsim.simulator.users.population import Population


def logged_users(user_model: UserModel, data: NewsDataset, readers: np.ndarray) -> Population:
    """The ``readers``, who may repeat, as they were when the log began."""
    distinct, index = np.unique(readers, return_inverse=True)
    histories = data.log.histories.take(distinct, data.settings.MAX_ITEM_LIST_LENGTH)
    numbers = data.user_numbers[data.log.reader_user[distinct]].astype(np.int64)
    return Population(histories, user_model.encode(histories), numbers).take(index)


@torch.no_grad()
def standard_scores(user_model: UserModel, data: NewsDataset, rows: np.ndarray) -> Ragged:
    """The scores of the candidates of the impressions ``rows``, scaled to a mean of 0 and a deviation of 1."""
    lists, population = data.log.candidates.take(rows), logged_users(user_model, data, data.log.reader[rows])
    scores = np.zeros(len(lists.values))
    for group in length_groups(lists.lengths + data.past.seen[rows], 2048):
        everyone, news = np.arange(len(group)), lists.padded(group)
        users = user_model.at_impressions(population.take(group), data.past, rows[group])
        scores[lists.places(group)] = users.scores(everyone, news).cpu().numpy()[news > 0]
    return lists.like((scores - scores.mean()) / (scores.std() + 1e-9))


@torch.no_grad()
def decisions_on(
    user_model: UserModel, data: NewsDataset, slates: SubSlates, list_length: float | None = None
) -> Decisions:
    """The steps of the real clicks on ``slates``, in the slates' random order.

    Stop is told ``list_length``, or else each logged list's own.
    """
    log, parts, steps, device = data.log, defaultdict(list), 0, user_model.device
    lengths = np.full(len(slates.rows), list_length or log.candidates.lengths[slates.rows], np.float32)
    population = logged_users(user_model, data, log.reader[slates.rows])
    reader = np.zeros((len(slates.rows), len(OF_READER)), np.float32)
    inputs = np.zeros((len(slates.news.values), len(OF_CANDIDATE)), np.float32)
    for group in length_groups(slates.news.lengths + data.past.seen[slates.rows], 2048):
        rows, news, labels = slates.rows[group], slates.news.padded(group), slates.labels.padded(group)
        live, is_open = np.arange(len(group)), news > 0
        users = user_model.at_impressions(population.take(group), data.past, rows)
        scores, found = users.scores(live, news), data.signals.inputs(rows, news, slates.places.padded(group))
        found.candidates[..., SCORE] = scores.cpu().numpy()
        reader[group], inputs[slates.news.places(group)] = found.reader, found.candidates[is_open]
        for turn in range(news.shape[1] + 1):
            to_click = is_open[live] & (labels[live] == 1)
            goes_on, column = to_click.any(axis=1), to_click.argmax(axis=1)
            step, place = is_open[live].nonzero()
            row, sizes = live[step], slates.news.lengths[group[live]]
            counts = np.stack([lengths[group[live]], sizes, np.full(len(live), turn)]).astype(np.float32)
            part = {
                "slate": as_tensor(group[live], device),
                "state": users.states(live).to(device),
                "progress": progress(*as_tensor(counts, device)),
                "step": as_tensor(step + steps, device),
                "candidate": as_tensor(slates.news.offsets[group[row]] + place, device),
                "score": scores[row, place],
                "chosen": as_tensor(goes_on[step] & (place == column[step]), device),
            }
            for name, own in part.items():
                parts[name].append(own)
            steps, live, column = steps + len(live), live[goes_on], column[goes_on]
            if not len(live):
                break
            is_open[live, column] = False
            if users.reacts_within_slate:
                users.pick(live, news[live, column], turn + 1)
                scores[live] = users.scores(live, news[live])
    arrays = np.arange(len(reader)), reader, slates.news.owners(), inputs, slates.repeats.values.astype(float)
    return Decisions(
        *(as_tensor(own, device) for own in arrays), **{name: torch.cat(own) for name, own in parts.items()}
    )
