"""Fits MINDSim's stop option and its penalty on repeats, on random sub-slates of training impressions."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recbole_mindsim.inputs.batch import Tensors
from recbole_mindsim.inputs.batching import scoring_groups
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.inputs.subslates import SubSlates, draw_subslates
from recbole_mindsim.model.mindsim import MINDSim
from recbole_mindsim.model.stop import Decisions, situation
from recbole_mindsim.model.transformer import Packing

_SLATES = 30_000


def fit_stop(model: MINDSim, data: NewsDataset, rng: np.random.Generator) -> None:
    rows = np.resize(rng.permutation(data.rows), min(_SLATES, 20 * len(data)))
    # Slates of any size, most of them near the ten that agents usually show, and some lists whole.
    sizes = np.where(rng.random(len(rows)) < 0.1, 10**6, np.ceil(10 * rng.lognormal(0, 0.8, len(rows))))
    decisions = decisions_on(model, data, draw_subslates(data.log, rows, sizes, rng))
    stop, impressions = model.stop.requires_grad_(), min(len(rows), len(data))
    start = stop.log_repeat_penalty.detach().clone()
    optimizer = torch.optim.LBFGS(stop.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        # The priors weigh against impressions, however many sub-slates each gave. The one on the penalty
        # decides it where a log hardly ever shows a news twice.
        prior = 2 * (stop.log_repeat_penalty - start) ** 2 + 5 * stop.by_user.weight.square().sum()
        prior = prior + 0.1 * sum(weight.square().sum() for weight in stop.by_situation.parameters())
        prior = prior + 0.1 * stop.by_buzz.square().sum()
        total: Tensor = prior / impressions - stop.log_chances(decisions).sum() / len(rows)
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    stop.requires_grad_(False)


@torch.no_grad()
def interests_of(model: MINDSim, data: NewsDataset, rows: np.ndarray) -> Tensor:
    """[rows, size]: the encoder's summary of each impression's past."""
    model.eval()
    distinct, index = np.unique(rows, return_inverse=True)
    interests = torch.empty(len(distinct), model.settings.embedding_size, device=model.device)
    for group in scoring_groups(data.past.seen[distinct], data.settings.eval_batch_size):
        interests[group] = model.interest(data.batch(distinct[group]).to(model.device))
    return interests[index]


@torch.no_grad()
def decisions_on(
    model: MINDSim, data: NewsDataset, slates: SubSlates, list_length: float | None = None
) -> Decisions:
    """The decoder's steps when it is fed the real clicks on ``slates``, in the slates' random order.

    Stop is told ``list_length``, or else each logged list's own.
    """
    lengths = np.full(len(slates.rows), list_length or data.log.candidates.lengths[slates.rows], np.float32)
    interests, parts, steps = interests_of(model, data, slates.rows), [], 0
    for group in scoring_groups(slates.news.lengths, 1024):
        rows, news = slates.rows[group], slates.news.padded(group)
        batch = Tensors.of(
            candidates=news,
            labels=slates.labels.padded(group),
            repeats=slates.repeats.padded(group).astype(np.float32),
            clicked=slates.news.take(group)
            .where(slates.labels.take(group).values == 1)
            .padded(np.arange(len(group))),
            list_length=lengths[group],
            buzz=data.popularity.buzz(news, data.log.time[rows]),
        ).to(model.device)
        packing = Packing(pad(batch.clicked > 0, (1, 0), value=True))
        queries = model.clicks.queries(interests[group], model.news(batch.clicked), packing)
        turn = torch.where(batch.labels > 0, batch.labels.cumsum(dim=1) - 1, news.shape[1])
        turn = turn.masked_fill(batch.candidates == 0, -1)[packing.row]
        step, column = (turn >= packing.position[:, None]).nonzero(as_tuple=True)
        row = packing.row[step]
        sizes = (batch.candidates > 0).sum(dim=1)
        logits = (queries[step] * model.news(batch.candidates[row, column])).sum(dim=1)
        parts.append(
            Decisions(
                slate=torch.as_tensor(group, device=model.device)[packing.row],
                query=queries,
                situation=situation(batch.list_length[packing.row], sizes[packing.row], packing.position),
                step=step + steps,
                logit=logits,
                buzz=batch.buzz[row, column],
                repeats=batch.repeats[row, column],
                chosen=turn[step, column] == packing.position[step],
            )
        )
        steps += len(queries)
    return Decisions(
        *(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Decisions))
    )
