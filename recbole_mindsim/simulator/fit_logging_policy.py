"""Fits the imitation of a log's recommender to the training days, and tests it on later ones.

A *case* is a logged impression, with all articles that were live and unread as its candidates. ``logging_policy.py``
explains the policy's inputs and its two scores.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.earlier_counts import EarlierCounts
from recbole_mindsim.features.traffic import TICK
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.lives import Lives
from recbole_mindsim.simulator.logging_policy import (
    EXPOSURE_SIGNALS,
    HISTORY_LENGTH,
    Candidates,
    Imitation,
    LoggingPolicy,
    article_inputs,
    reader_inputs,
)
from recbole_mindsim.simulator.users.catalogue import Catalogue

_TRAINING_CASES = 1500
_TEST_CASES = 300
_CASES_PER_BATCH = 50
_KEPT_CANDIDATES = 120
"""A training case keeps the articles that were shown, and a weighted sample of about this many of the others."""
_STEPS = 120
_PRIOR_WEIGHT = 0.05
_TOPIC_PRIOR_WEIGHT = 1
"""These weigh the squared weights against the log-likelihood of all cases."""
_IMPOSSIBLE = -1e4  # a score that no candidate has


@dataclass(frozen=True, eq=False)
class _Cases:
    """A batch of cases. The arrays are [cases, candidates], and padded."""

    users: np.ndarray  # [cases]
    candidates: Candidates
    showings: np.ndarray  # [cases, candidates, 2]: in the last hour, and in the last day
    is_shown: np.ndarray
    is_passed_over: np.ndarray  # whether it is a candidate that was not shown
    positions: np.ndarray  # NaN unless it was shown at a known position


def fit_logging_policy(
    data: NewsDataset, catalogue: Catalogue, rng: np.random.Generator
) -> LoggingPolicy | None:
    """Return the policy that imitates the training days of ``data``, frozen. It is None for a log of clicks alone."""
    log = data.log
    if log.clicks_only:
        return None
    rows = data.split.rows("train")
    rows = rows[log.real[rows]]
    last_time = log.time[rows].max()
    first_shown = np.where(data.traffic.first_shown <= last_time, data.traffic.first_shown, np.inf)
    published = np.where(data.traffic.published <= last_time, data.traffic.published, np.inf)
    lives = Lives.of(log, published, first_shown, rows)
    # On a log's first day, the counts of the last day are incomplete.
    rows = rows[log.time[rows] >= min(log.time[rows].min() + DAY, np.median(log.time[rows]))]
    batches = [_thinned(cases, rng) for cases in _cases(data, catalogue, lives, rows, _TRAINING_CASES, rng)]
    cases = _TrainingCases.joined(batches)
    if not cases.is_shown.any():
        return None

    policy = LoggingPolicy(catalogue)
    inputs = cases.candidates.inputs
    policy.low.copy_(inputs.amin(dim=0))
    policy.high.copy_(inputs.amax(dim=0))
    policy.centre.copy_(inputs.mean(dim=0))
    policy.deviation.copy_(inputs.std(dim=0, correction=0).clamp(min=0.05))
    _maximise_posterior(policy, cases)
    return policy.requires_grad_(False)


def _cases(
    data: NewsDataset,
    catalogue: Catalogue,
    lives: Lives,
    rows: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> Iterator[_Cases]:
    """Yield up to ``count`` random impressions among ``rows`` as cases, in batches that are close in time."""
    log = data.log
    rows = rng.permutation(rows)[:count]
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    their_rows = np.flatnonzero(np.isin(log.user, log.user[rows]))
    showings = EarlierCounts(log, log.user, their_rows, log.candidates.take(their_rows))
    clicks = EarlierCounts(log, log.user, their_rows, log.clicks.take(their_rows))
    for batch_rows in np.array_split(rows, -(-len(rows) // _CASES_PER_BATCH)):
        times = log.time[batch_rows]
        live_at_all = np.flatnonzero((lives.start <= times[-1]) & (lives.end >= times[0]))
        articles = np.tile(live_at_all, (len(times), 1))
        is_live = (lives.start[articles] <= times[:, None]) & (times[:, None] <= lives.end[articles])
        times_shown = showings.before(batch_rows[:, None], live_at_all)
        is_in_history = [np.isin(live_at_all, log.histories[reader]) for reader in log.reader[batch_rows]]
        is_read = (clicks.before(batch_rows[:, None], live_at_all) > 0) | np.array(is_in_history)

        # As on the site, the counts move with each tick. ``of_lists`` gives showings, clicks and expected clicks.
        tick_starts = times // TICK * TICK
        windows = [data.traffic.of_lists(articles * is_live, tick_starts, span)[:2] for span in (HOUR, DAY)]
        counts = np.moveaxis(np.concatenate(windows), 0, -1)
        exposures = data.traffic.appeal_signals(articles * is_live, tick_starts, EXPOSURE_SIGNALS)
        age_hours = np.maximum(times[:, None] - lives.published[articles], 0) / HOUR
        inputs = (
            article_inputs(counts, exposures, age_hours),
            reader_inputs(catalogue, articles, times_shown, data.past.history(batch_rows, HISTORY_LENGTH)),
        )

        shown = log.candidates.take(batch_rows)
        cells = shown.owners(), np.searchsorted(live_at_all, shown.values)
        is_shown = np.zeros(articles.shape, bool)
        is_shown[cells] = True
        positions = np.full(articles.shape, np.nan, np.float32)
        if log.positions is not None:
            positions[cells] = log.positions.take(batch_rows).values
        yield _Cases(
            users=log.user[batch_rows],
            candidates=Candidates.of(catalogue, articles, inputs, data.signals.codes.users[batch_rows]),
            showings=counts[..., ::2],
            is_shown=is_shown & ~is_read,
            is_passed_over=is_live & ~is_shown & ~is_read,
            positions=np.where(is_read, np.nan, positions),
        )


@dataclass(frozen=True, eq=False)
class _TrainingCases:
    """Cases as one flat table, with a row for each candidate that is kept."""

    candidates: Candidates
    lengths: np.ndarray  # [cases]: each one's number of rows
    is_shown: np.ndarray
    log_weights: np.ndarray  # for how many passed-over articles a row stands
    positions: np.ndarray

    @classmethod
    def joined(cls, parts: "list[_TrainingCases]") -> "_TrainingCases":
        """Return the cases of all ``parts``."""
        candidates = Candidates(*map(torch.cat, zip(*(part.candidates for part in parts), strict=True)))
        names = ("lengths", "is_shown", "log_weights", "positions")
        return cls(candidates, *(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _thinned(cases: _Cases, rng: np.random.Generator) -> _TrainingCases:
    """Keep the shown candidates, and a sample of the others in which those that were shown lately are likelier."""
    is_passed_over = cases.is_passed_over[..., None]
    weights = np.concatenate([cases.showings * is_passed_over, is_passed_over], axis=2)
    shares = (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)).mean(axis=2)
    probabilities = np.where(cases.is_shown, 1, np.minimum(_KEPT_CANDIDATES * shares, 1))
    is_kept = rng.random(probabilities.shape) < probabilities
    return _TrainingCases(
        candidates=Candidates(*(array[torch.from_numpy(is_kept)] for array in cases.candidates)),
        lengths=is_kept.sum(axis=1),
        is_shown=cases.is_shown[is_kept],
        log_weights=-np.log(probabilities[is_kept]).astype(np.float32),
        positions=cases.positions[is_kept],
    )


def _maximise_posterior(policy: LoggingPolicy, cases: _TrainingCases) -> None:
    """Fit ``policy`` in place with L-BFGS.

    By the score of selection, each shown article has to beat all that were passed over. By the score of order, each has
    to beat those below it on its slate, as in a Plackett-Luce model.
    """
    candidates = policy.standardised(cases.candidates)
    all_cases = np.arange(len(cases.lengths))
    # Rows count from 1 here, so that 0 can pad a table.
    rows = Ragged.from_lengths(np.arange(len(cases.is_shown)) + 1, cases.lengths)
    passed_over = torch.from_numpy(rows.where(~cases.is_shown).padded(all_cases))
    shown = torch.from_numpy(rows.where(cases.is_shown).padded(all_cases))
    placed = rows.where(np.isfinite(cases.positions))
    bottom_first = torch.from_numpy(placed.sorted_by(-cases.positions[placed.values - 1]).padded(all_cases))
    log_weights = torch.from_numpy(cases.log_weights)
    optimizer = torch.optim.LBFGS(
        policy.parameters(), max_iter=_STEPS, history_size=30, line_search_fn="strong_wolfe"
    )

    def table_of(scores: Tensor, table_rows: Tensor) -> Tensor:
        """Return the ``scores`` of these rows, with an impossible one for padding."""
        padded = torch.cat([scores.new_full((1,), _IMPOSSIBLE), scores])
        return padded.index_select(0, table_rows.ravel()).view_as(table_rows)

    def loss_with_gradients() -> Tensor:
        selection, order = policy(candidates).T
        rivals = table_of(selection + log_weights, passed_over).logsumexp(dim=1, keepdim=True)
        loss = softplus(rivals - table_of(selection, shown))[shown > 0].sum()
        placed_scores = table_of(order, bottom_first)
        loss = loss + (placed_scores.logcumsumexp(dim=1) - placed_scores)[bottom_first > 0].sum()
        loss = loss + _TOPIC_PRIOR_WEIGHT * policy.by_topic.square().sum()
        loss = loss + _PRIOR_WEIGHT * sum(weights.square().sum() for weights in policy.parameters())
        loss = loss / cases.is_shown.sum()
        optimizer.zero_grad()
        loss.backward()
        return loss

    optimizer.step(loss_with_gradients)


def measure_imitation(
    policy: LoggingPolicy, data: NewsDataset, catalogue: Catalogue, lives: Lives, rng: np.random.Generator
) -> Imitation:
    """Return how well ``policy`` imitates a sample of the impressions of ``data``."""
    users = []
    counts: dict[str, list[np.ndarray]] = defaultdict(list)  # each has an entry for each case
    for cases in _cases(data, catalogue, lives, data.rows[data.log.real[data.rows]], _TEST_CASES, rng):
        selection, order = np.moveaxis(policy(policy.standardised(cases.candidates)).numpy(), -1, 0)
        is_candidate = cases.is_shown | cases.is_passed_over
        slate_sizes = cases.is_shown.sum(axis=1)
        noise = rng.random(selection.shape)
        for rule, scores in {
            "policy": selection,
            "most shown": cases.showings[..., 0] + noise,
            "random": noise,
        }.items():
            ranks = np.where(is_candidate, -scores, np.inf).argsort(axis=1).argsort(axis=1)
            counts[rule].append((cases.is_shown & (ranks < slate_sizes[:, None])).sum(axis=1))
        counts["shown"].append(slate_sizes)

        top_first = cases.positions.argsort(axis=1)[:, : slate_sizes.max()]
        positions = np.take_along_axis(cases.positions, top_first, axis=1)
        order = np.take_along_axis(order, top_first, axis=1)
        is_above = positions[:, :, None] < positions[:, None]
        counts["pairs"].append(is_above.sum(axis=(1, 2)))
        counts["pairs in order"].append((is_above & (order[:, :, None] > order[:, None])).sum(axis=(1, 2)))
        users.append(cases.users)

    def share(part: str, whole: str) -> intervals.Estimate:
        totals, sizes = (np.concatenate(counts[name]) for name in (part, whole))
        return intervals.by_user(totals, np.concatenate(users), sizes).clipped_to_unit_interval()

    return Imitation(
        overlap=share("policy", "shown"),
        most_shown_overlap=share("most shown", "shown"),
        random_overlap=share("random", "shown"),
        order_agreement=share("pairs in order", "pairs"),
    )
