"""A log's own readers as a user model sees them, and the decisions that they really made."""

from dataclasses import fields

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.features.dataset import NewsDataset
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
        users, everyone, news = user_model.users(len(group)), np.arange(len(group)), lists.padded(group)
        users.start(everyone, population.take(group))
        users.read(everyone, data.past.log_clicks(rows[group]))
        scores[lists.places(group)] = users.scores(everyone, news).cpu().numpy()[news > 0]
    return lists.like((scores - scores.mean()) / (scores.std() + 1e-9))


@torch.no_grad()
def decisions_on(
    user_model: UserModel, data: NewsDataset, slates: SubSlates, list_length: float | None = None
) -> Decisions:
    """The steps of the real clicks on ``slates``, in the slates' random order.

    Stop is told ``list_length``, or else each logged list's own.
    """
    log, parts, steps = data.log, [], 0
    lengths = np.full(len(slates.rows), list_length or log.candidates.lengths[slates.rows], np.float32)
    population = logged_users(user_model, data, log.reader[slates.rows])
    for group in length_groups(slates.news.lengths + data.past.seen[slates.rows], 2048):
        rows, news, labels = slates.rows[group], slates.news.padded(group), slates.labels.padded(group)
        features = data.traffic.appeal_signals(news, log.time[rows])
        repeats = slates.repeats.padded(group)
        effects = data.signals.effects(rows, news)
        users, live, is_open = user_model.users(len(group)), np.arange(len(group)), news > 0
        users.start(live, population.take(group))
        users.read(live, data.past.log_clicks(rows))
        scores = users.scores(live, news)
        for turn in range(news.shape[1] + 1):
            to_click = is_open[live] & (labels[live] == 1)
            goes_on, column = to_click.any(axis=1), to_click.argmax(axis=1)
            step, place = is_open[live].nonzero()
            row, sizes = live[step], slates.news.lengths[group[live]]
            counts = np.stack([lengths[group[live]], sizes, np.full(len(live), turn)]).astype(np.float32)
            arrays = {
                "slate": group[live],
                "step": step + steps,
                "popularity": features[row, place],
                "effects": effects[row, place],
                "repeats": repeats[row, place].astype(np.float32),
                "chosen": goes_on[step] & (place == column[step]),
            }
            parts.append(
                Decisions(
                    state=users.states(live).to(user_model.device),
                    progress=progress(*as_tensor(counts, user_model.device)),
                    score=scores[row, place],
                    **{name: as_tensor(array, user_model.device) for name, array in arrays.items()},
                )
            )
            steps, live, column = steps + len(live), live[goes_on], column[goes_on]
            if not len(live):
                break
            is_open[live, column] = False
            if users.reacts_within_slate:
                users.pick(live, news[live, column], turn + 1)
                scores[live] = users.scores(live, news[live])
    return Decisions(
        *(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Decisions))
    )
