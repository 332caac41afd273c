"""Simulated clicks on logged lists, for the log's own readers or for generated users."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged, length_groups, positions
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import APPEAL, SCORE, SHOWINGS, Inputs
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.subslates import SubSlates, times_ignored
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.model.behaviour.response import RESPONSES, responses
from recbole_mindsim.simulator.engine import Engine
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.population import Population


def fewest_clicks(data: NewsDataset) -> int:
    """1 for a log that, like MIND, holds only impressions with a click. A replay is conditioned likewise."""
    return int(data.log.clicks.lengths[data.split.rows("train")].min() > 0)


def popularity_logits(
    simulator: Simulator, data: NewsDataset, news: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """[lists, news]: what the log's other readers add to the logits of ``news`` at ``times``."""
    return simulator.choice.popularity_logits(data.traffic.appeal_signals(news, times)).cpu().numpy()


def offsets_of(
    simulator: Simulator, inputs: Inputs, scores: Tensor, numbers: np.ndarray | None = None
) -> np.ndarray:
    """[lists, news]: appeal, and the response that ``numbers`` names for each list or else the mean one."""
    inputs.candidates[..., SCORE] = scores.cpu().numpy()
    appeal = simulator.choice.popularity_logits(inputs.candidates[..., APPEAL : APPEAL + len(SHARED_SIGNALS)])
    added = responses(simulator.response.clicks, inputs)
    return np.asarray(
        appeal.cpu().numpy()
        + (added.mean(axis=0) if numbers is None else added[numbers, np.arange(len(numbers))])
    )


def remember(
    simulator: Simulator, memory: Memory, rows: np.ndarray, times: np.ndarray, clicks: np.ndarray
) -> None:
    """Simulated ``clicks``, each read for as long as its text promises."""
    reading = np.zeros((len(rows), 3))
    if simulator.reading:
        reading[:, 0] = simulator.catalogue.news_vectors[clicks].sum(axis=1) @ simulator.reading.by_text
    memory.take_in(
        rows, times, clicks, reading, clicks.any(axis=1) | bool(simulator.response.has_empty_slates)
    )


def logged_logits(simulator: Simulator, data: NewsDataset, rows: np.ndarray) -> Ragged:
    """For each candidate of the impressions ``rows``: the logit of being the first click, from earlier events alone."""
    log, lists = data.log, data.log.candidates.take(rows)
    population, logits = (
        logged_users(simulator.user_model, data, log.reader[rows]),
        np.zeros(len(lists.values)),
    )
    repeats = lists.like(times_ignored(log, rows[lists.owners()], lists.values))
    for group in length_groups(lists.lengths + data.past.seen[rows], 1024):
        users = simulator.user_model.at_impressions(population.take(group), data.past, rows[group])
        engine, everyone, news = Engine(users, simulator.choice), np.arange(len(group)), lists.padded(group)
        inputs = data.signals.inputs(rows[group], news, log.places(rows[group]))
        offsets = offsets_of(simulator, inputs, engine.users.scores(everyone, news))
        logits[lists.places(group)] = engine.logits(everyone, news, offsets, repeats.padded(group))[news > 0]
    return lists.like(logits)


def click_shares(
    simulator: Simulator,
    data: NewsDataset,
    readers: Population,
    slates: SubSlates,
    draws: int,
    rng: np.random.Generator,
    list_length: float | None = None,
    fewest: int = 0,
) -> Ragged:
    """For each news of ``slates``, the share of ``draws`` in which the simulated reader clicks it.

    The reader starts as their row of ``readers``, and has made their real clicks until then. Stop
    is told ``list_length``, or else each logged list's own.
    """
    log, shares = data.log, slates.news.like(np.zeros(len(slates.news.values)))
    lengths = np.full(len(slates.rows), list_length or log.candidates.lengths[slates.rows], np.float32)
    for group in length_groups(slates.news.lengths + data.past.seen[slates.rows], max(1, 4096 // draws)):
        rows, news = slates.rows[group], slates.news.padded(group)
        copies, everyone = np.repeat(np.arange(len(group)), draws), np.arange(len(group) * draws)
        users = simulator.user_model.at_impressions(
            readers.take(log.reader[rows][copies]), data.past, rows[copies]
        )
        engine = Engine(users, simulator.choice)
        inputs = data.signals.inputs(rows, news, slates.places.padded(group))
        offsets = offsets_of(simulator, inputs, engine.users.scores(everyone[::draws], news))
        shown = news[copies], offsets[copies], slates.repeats.padded(group)[copies], lengths[group][copies]
        turns = engine.show(everyone, *shown, rng, fewest=fewest).turns
        shares.values[shares.places(group)] = (
            (turns > 0).reshape(len(group), draws, -1).mean(axis=1)[news > 0]
        )
    return shares


@dataclass(frozen=True, eq=False)
class Borrowed:
    """Logged lists as they are shown to other users."""

    user: np.ndarray  # for each list, ascending
    rows: np.ndarray  # its impression; a user's are in order of time


def borrow_lists(
    users: np.ndarray, real: np.ndarray, data: NewsDataset, rows: np.ndarray, rng: np.random.Generator
) -> Borrowed:
    """Section 4.3 of the paper: each of ``users`` gets the lists, among ``rows``, of the nearest real reader.

    ``real`` [readers, size] holds the log's user vectors.
    """
    log = data.log
    rows = rows[np.lexsort((log.time[rows], log.reader[rows]))]
    readers, counts = np.unique(log.reader[rows], return_counts=True)
    nearest = pairwise_distances_argmin(users, real[readers])
    empty, blank = np.flatnonzero(~real[readers].any(axis=1)), ~users.any(axis=1)
    if len(empty):  # all readers without a history are equally near
        nearest[blank] = rng.choice(empty, blank.sum())
    lists = Ragged.from_lengths(rows, counts).take(nearest)
    return Borrowed(lists.owners(), lists.values)


def simulated_labels(
    simulator: Simulator,
    data: NewsDataset,
    users: Population,
    lists: Borrowed,
    rng: np.random.Generator,
    clicks: Literal["sampled", "greedy", "taste"] = "sampled",
) -> Ragged:
    """The clicks of ``users`` as each goes through their borrowed lists.

    Unless they are ``sampled``, their number is still drawn, but they fall on the news with the highest logits; for
    ``taste``, as if every news had the usual appeal. The user's interests go on following the drawn clicks.
    """
    log, engine = data.log, simulator.engine_with(users)
    memory, numbers = Memory(data.signals.news, len(users)), rng.integers(RESPONSES, size=len(users))
    memory.start(np.arange(len(users)), users.histories)
    shown = log.candidates.take(lists.rows)
    keys = shown.like(lists.user[shown.owners()].astype(np.int64) * log.news_count + shown.values)
    labels, turn = shown.like(np.zeros(len(shown.values), np.int8)), positions(np.bincount(lists.user))
    fewest, turns = fewest_clicks(data), np.bincount(lists.user)[lists.user]
    for each in range(turn.max() + 1):
        now, earlier = np.flatnonzero(turn == each), np.flatnonzero((turn < each) & (turns > each))
        ignored = np.sort(keys.take(earlier).values[labels.take(earlier).values == 0])
        for group in (now[some] for some in length_groups(shown.lengths[now], 2048)):
            news, own = shown.padded(group), keys.padded(group)
            repeats = np.searchsorted(ignored, own, side="right") - np.searchsorted(ignored, own)
            who, times = lists.user[group], log.time[lists.rows[group]]
            inputs = data.signals.inputs(
                lists.rows[group], news, log.places(lists.rows[group]), (memory, who)
            )
            scores = engine.users.scores(who, news)
            offsets = offsets_of(simulator, inputs, scores, numbers[who])
            logits = None
            if clicks != "sampled":
                if clicks == "taste":
                    inputs.candidates[..., APPEAL:SHOWINGS] = simulator.response.clicks.centre[
                        APPEAL:SHOWINGS
                    ].cpu()
                logits = engine.logits(who, news, offsets_of(simulator, inputs, scores), repeats)
            clicked = (
                engine.show(
                    who, news, offsets, repeats, shown.lengths[group], rng, fewest, scores=scores
                ).turns
                > 0
            )
            remember(simulator, memory, who, times, news * clicked)
            if logits is not None:
                ranks = np.where(news > 0, -logits, np.inf).argsort(axis=1).argsort(axis=1)
                clicked = ranks < clicked.sum(axis=1, keepdims=True)
            labels.values[labels.places(group)] = clicked[news > 0]
    return labels


def shuffled(labels: Ragged, rng: np.random.Generator) -> Ragged:
    """As many clicks on each list, at random."""
    return labels.sorted_by(rng.random(len(labels.values)))
