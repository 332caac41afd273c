"""Gathers the logged impressions from which hidden states are inferred, and says what they tell about those states.

``hidden.py`` explains states, features and hidden logits. ``Decisions`` holds what the readers did, as flat tables of
slates, candidates, steps and options. A *step* is one click or the final stop, and its *options* are the candidates
that are not clicked yet. A candidate's ``owner`` is its slate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.core.jit import compiled
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.subslates import SubSlates, draw_subslates
from recbole_mindsim.model.layers.basic import NewsTable
from recbole_mindsim.model.layers.ragged_dots import ragged_dots
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.simulator.reader.choice import CHOICE_COLUMNS, ChoiceModel, Decisions
from recbole_mindsim.simulator.reader.decisions import decisions_on
from recbole_mindsim.simulator.reader.hidden import HiddenModel, Posterior, history_summaries, log_ages
from recbole_mindsim.simulator.replay import fewest_clicks
from recbole_mindsim.simulator.users.interface import UserModel

DEVIATION_DRAWS = 4
"""Each state gets this many draws from its posterior, which its slates take in turn."""
_CANDIDATES_PER_PART = 300_000
"""Impressions are gathered in parts of about this many candidates, which bounds the memory of their inputs."""


@dataclass(frozen=True, eq=False)
class Showings:
    """Who was shown which articles, on a set of slates. That is all that their hidden logits depend on."""

    # One entry for each slate
    user: Tensor  # the row of its user's state
    summaries: Tensor  # [slates, features]: the ``history_summaries`` of its reader
    user_codes: Tensor  # [slates, codes]: of its reader's attributes at the time
    # One entry for each candidate
    owner: Tensor  # the slate that it is on, in ascending order
    article: Tensor
    log_age: Tensor
    age_basis: Tensor  # [candidates, knots]: the terms of the curve of age
    # One entry for each article of the catalogue
    features: Tensor

    @classmethod
    def of(
        cls, model: HiddenModel, features: np.ndarray, data: NewsDataset, slates: SubSlates, users: np.ndarray
    ) -> Self:
        """Describe ``slates``, which are parts of the log's impressions. ``users`` has each state's user, sorted."""
        log = data.log
        owner = slates.news.owners()
        articles = slates.news.values
        histories = log.histories.take(log.reader[slates.rows])
        log_age = torch.from_numpy(log_ages(log.time[slates.rows][owner], data.traffic.published[articles]))
        return cls(
            user=torch.from_numpy(np.searchsorted(users, log.user[slates.rows])),
            summaries=torch.from_numpy(history_summaries(histories, features)),
            user_codes=torch.from_numpy(data.signals.codes.users[slates.rows]),
            owner=torch.from_numpy(owner).long(),
            article=torch.from_numpy(articles).long(),
            log_age=log_age,
            age_basis=model.age_basis(log_age),
            features=torch.from_numpy(features),
        )

    def between(self, first: int, last: int) -> tuple["Showings", slice]:
        """Return the slates from ``first`` up to ``last``, and where their candidates lie among all."""
        candidates = slice(*torch.searchsorted(self.owner, torch.tensor([first, last])).tolist())
        showings = Showings(
            user=self.user[first:last],
            summaries=self.summaries[first:last],
            user_codes=self.user_codes[first:last],
            owner=self.owner[candidates] - first,
            article=self.article[candidates],
            log_age=self.log_age[candidates],
            age_basis=self.age_basis[candidates],
            features=self.features,
        )
        return showings, candidates

    def hidden_logits(self, model: HiddenModel, article_states: Tensor, user_states: Tensor) -> Tensor:
        """Return each candidate's hidden logit, given the states of all articles and of all users."""
        tastes = self.summaries * model.taste_by_history + model.appeal_by_features
        tastes = tastes + self.user_codes @ model.taste_by_attributes
        tastes = tastes + user_states.index_select(0, self.user) * model.taste_scales
        return self._state_logits(model, article_states, tastes) + self.age_basis @ model.appeal_by_age

    def deviation_logits(
        self, model: HiddenModel, article_deviations: Tensor, user_deviations: Tensor
    ) -> Tensor:
        """Return how deviations of the states change each hidden logit. The slates take several draws in turn.

        Both arguments are [draws, states, size].
        """
        draw = torch.arange(len(self.user)) % len(user_deviations)
        appeals = article_deviations[draw[self.owner], self.article] * model.appeal_loadings(self.log_age)
        tastes = user_deviations[draw, self.user] * model.taste_scales
        return appeals.sum(dim=1) + self._likings(tastes)

    @torch.no_grad()
    def drawn_logits(
        self, model: HiddenModel, articles: Posterior, users: Posterior, rng: np.random.Generator
    ) -> Tensor:
        """Return the hidden logits [candidates, 2] for a draw of the states, and for the opposite draw."""
        means = self.hidden_logits(model, torch.from_numpy(articles.means), torch.from_numpy(users.means))
        draws = (
            torch.from_numpy(posterior.deviations(DEVIATION_DRAWS, rng)) for posterior in (articles, users)
        )
        deviations = self.deviation_logits(model, *draws)
        return torch.stack([means + deviations, means - deviations]).T

    def _state_logits(self, model: HiddenModel, article_states: Tensor, tastes: Tensor) -> Tensor:
        """Return the part of each hidden logit that comes from its article's state and its slate's taste."""
        level, fading = (article_states * model.article_scales).T
        appeals = level.index_select(0, self.article)
        appeals = appeals + fading.index_select(0, self.article) * (self.log_age - model.typical_log_age)
        return appeals + self._likings(tastes)

    def _likings(self, tastes: Tensor) -> Tensor:
        """Return the dot product of each candidate's features with its slate's row of ``tastes``."""
        return ragged_dots(tastes, NewsTable(self.features), self.owner, self.article)


@dataclass(frozen=True, eq=False)
class Observations:
    """Whole logged impressions in order of time, with all of each candidate's logit but its hidden part."""

    rows: np.ndarray  # each slate's impression in the log
    showings: Showings
    decisions: Decisions  # with only the inputs that the choice model reads
    response: Tensor  # [candidates]: the mean output of the response network

    @cached_property
    def click_count(self) -> int:
        """The number of clicks."""
        return int(self.decisions.chosen.sum())

    def split(self, bounds: np.ndarray) -> list["Observations"]:
        """Cut the slates into runs. ``bounds`` has the first slate of each run, and then the number of slates."""
        parts = []
        for first, last, decisions in zip(bounds[:-1], bounds[1:], self.decisions.split(bounds), strict=True):
            showings, candidates = self.showings.between(int(first), int(last))
            parts.append(Observations(self.rows[first:last], showings, decisions, self.response[candidates]))
        return parts

    def log_likelihood(self, choice: ChoiceModel, hidden_logits: Tensor) -> Tensor:
        """Return the log-likelihood of all decisions, as a mean over ``hidden_logits`` [candidates, draws]."""
        decisions = replace(self.decisions, hidden=hidden_logits)
        return choice.step_log_probabilities(decisions, self.response).mean(dim=0).sum()

    @torch.no_grad()
    def add_information(
        self,
        choice: ChoiceModel,
        model: HiddenModel,
        hidden_logits: Tensor,
        article_precisions: np.ndarray,
        user_precisions: np.ndarray,
    ) -> None:
        """Add the Fisher information about each article's and each user's state to its precision [size, size].

        It is taken at ``hidden_logits`` [candidates]. A step informs through which option is picked, and through
        whether any is. Articles that share a slate are taken as independent.
        """
        decisions = replace(self.decisions, hidden=hidden_logits[:, None])
        showings = self.showings
        (shares,), (click_probabilities,) = choice.step_probabilities(decisions, self.response)
        slopes = choice.hidden_slopes(decisions, self.response)
        # With f as an option's derivative, and m as the mean of f under the shares, a step's information is the sum of
        # click probability * share * f * f, less this weight times m * m.
        odds_slopes = choice.log_odds_slopes(click_probabilities)
        mean_weights = click_probabilities * (1 - odds_slopes**2 * (1 - click_probabilities))
        pick_probabilities = click_probabilities[decisions.step] * shares

        def by_candidate(by_option: Tensor) -> Tensor:
            return torch.zeros_like(slopes).index_add_(0, decisions.candidate, by_option) * slopes**2

        article_weights = by_candidate(pick_probabilities - mean_weights[decisions.step] * shares**2)
        loadings = model.appeal_loadings(showings.log_age)
        _add_outer_products(article_precisions, showings.article, article_weights, loadings)

        scaled_features = showings.features * model.taste_scales
        candidate_users = showings.user[showings.owner]
        _add_outer_products(
            user_precisions,
            candidate_users,
            by_candidate(pick_probabilities),
            scaled_features,
            showings.article,
        )
        step_means = torch.nn.functional.embedding_bag(
            showings.article[decisions.candidate],
            scaled_features,
            torch.searchsorted(decisions.step, torch.arange(len(decisions.slate))),
            mode="sum",
            per_sample_weights=shares * slopes[decisions.candidate],
        )
        _add_outer_products(user_precisions, showings.user[decisions.slate], -mean_weights, step_means)


def observe(
    user_model: UserModel,
    model: HiddenModel,
    network: ResponseNetwork | None,
    data: NewsDataset,
    users: np.ndarray,
    rng: np.random.Generator,
) -> list[Observations]:
    """Return the impressions of ``data`` in order of time, in parts. ``users`` has each state's user, sorted.

    Without a ``network``, the response is 0. A log has no order of clicks, so a random one is taken. If the log holds
    only impressions with a click, the likelihood takes the first click as given.
    """
    log = data.log
    features = model.features(user_model.catalogue)
    rows = data.rows[np.argsort(log.time[data.rows], kind="stable")]
    part_of_row = np.cumsum(log.candidates.lengths[rows]) // _CANDIDATES_PER_PART
    parts = []
    for part_rows in np.split(rows, np.flatnonzero(np.diff(part_of_row)) + 1):
        slates = draw_subslates(log, part_rows, log.candidates.lengths[part_rows], rng)
        decisions = decisions_on(user_model, data, slates, min_clicks=fewest_clicks(data))
        response = torch.zeros(len(decisions.owner))
        if network and not network.is_zero:
            with torch.no_grad():
                response = network(decisions.reader, decisions.inputs, decisions.owner).mean(dim=0)
        choice_inputs = decisions.inputs[:, CHOICE_COLUMNS].clone()
        decisions = replace(decisions, reader=decisions.reader[:, :0].clone(), inputs=choice_inputs)
        parts.append(
            Observations(part_rows, Showings.of(model, features, data, slates, users), decisions, response)
        )
    return parts


def rows_within_budget(
    data: NewsDataset, max_candidates: int, first_users: np.ndarray | None = None
) -> np.ndarray:
    """Return all impressions in ``data`` of as many random users as have ``max_candidates`` candidates in all.

    The ``first_users``, which are numbers of the log's users, are taken before any others.
    """
    log = data.log
    users = log.user[data.rows]
    candidate_counts = np.bincount(users, log.candidates.lengths[data.rows], len(log.user_ids))
    order = np.random.default_rng(0).permutation(np.flatnonzero(candidate_counts))
    if first_users is not None:
        order = order[np.argsort(~np.isin(order, first_users), kind="stable")]
    candidates_before = np.cumsum(candidate_counts[order]) - candidate_counts[order]
    return data.rows[np.isin(users, order[candidates_before < max_candidates])]


def _add_outer_products(
    sums: np.ndarray, owners: Tensor, weights: Tensor, vectors: Tensor, rows: Tensor | None = None
) -> None:
    """For each i, add ``weights[i]`` times the outer product of a vector with itself to ``sums[owners[i]]``.

    The vector is ``vectors[rows[i]]`` or, without ``rows``, ``vectors[i]``.
    """
    rows = torch.arange(len(owners)) if rows is None else rows
    _add_outer_products_in_place(
        sums,
        kernel_array(owners.numpy(), np.int64),
        kernel_array(weights.numpy(), np.float32),
        np.ascontiguousarray(vectors.numpy()),
        kernel_array(rows.numpy(), np.int64),
    )


@compiled
def _add_outer_products_in_place(
    sums: np.ndarray, owners: np.ndarray, weights: np.ndarray, vectors: np.ndarray, rows: np.ndarray
) -> None:
    """Run the loop of ``_add_outer_products``."""
    for index in range(len(owners)):
        vector = vectors[rows[index]]
        for first in range(len(vector)):
            factor = weights[index] * vector[first]
            sum_row = sums[owners[index], first]
            for second in range(len(vector)):
                sum_row[second] += factor * vector[second]
