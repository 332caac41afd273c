"""Infers the hidden states from all of a set of impressions at once, and fits the weights that the states share.

The method is variational inference with a Gaussian for each article and each user. It goes in rounds:

1. Each state's covariance is set from the Fisher information, averaged over the present posterior.
2. L-BFGS moves all means, and with them any shared weights, to raise the expected log-likelihood under those
   covariances. Moving them together matters, because a recommender puts appealing articles at the top, so that
   position and appeal compete to explain the same clicks.
3. If the shared weights are being fitted, the priors' scales follow by a step of Fisher scoring.

``hidden.py`` explains states and hidden logits. ``Observations`` are logged impressions with their likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.simulator.reader.choice import ChoiceModel
from recbole_mindsim.simulator.reader.hidden import ARTICLE_STATE_SIZE, HiddenModel, Posterior
from recbole_mindsim.simulator.reader.observations import DEVIATION_DRAWS, Observations

_FITTING_ROUNDS = 4
_REFITTING_ROUNDS = 3
_FITTING_STEPS = 16
_SMOOTHING_ROUNDS = 3
_SMOOTHING_STEPS = 8
"""Fitting and smoothing take these numbers of rounds, and each round takes at most that many steps of L-BFGS."""

_CURVATURE_PER_CLICK = 0.5
"""The loss curves along a shared weight by about this much for each click. The states are scaled to match that."""
_SHRINKAGE_IN_STANDARD_ERRORS = 1.0
"""A prior's variance is set this far below its estimate, so that noise alone seldom keeps it above 0."""
_LARGEST_SCALE_STEP = 1.5
"""In one round, a scale grows or shrinks by at most this factor."""


class Posteriors(NamedTuple):
    """What a set of impressions says about the hidden states."""

    articles: Posterior  # by article number
    users: Posterior  # by the rows that ``Showings.user`` holds


def smooth(
    parts: list[Observations],
    choice: ChoiceModel,
    model: HiddenModel,
    user_count: int,
    rng: np.random.Generator,
) -> Posteriors:
    """Return the posterior of every article's state and of ``user_count`` users' states, given all ``parts``."""
    inference = _Inference(parts, choice, model, user_count, rng)
    for _ in range(_SMOOTHING_ROUNDS):
        inference.move_means([], lambda: torch.zeros(()), _SMOOTHING_STEPS)
        inference.update_covariances()
    return inference.posteriors


def fit_with_states(
    parts: list[Observations],
    choice: ChoiceModel,
    model: HiddenModel,
    user_count: int,
    prior_penalty: Callable[[], Tensor],
    rng: np.random.Generator,
    start: Posteriors | None = None,
) -> Posteriors:
    """Fit the unfrozen weights of ``choice`` and ``model`` in place, together with the states. Return those.

    There are states for all articles, and for ``user_count`` users. ``prior_penalty`` returns the negative log-prior of
    the present weights of both models. A fit that goes on from the posteriors ``start`` of an earlier one is shorter.
    """
    inference = _Inference(parts, choice, model, user_count, rng, start)
    weights: list[Tensor] = [
        weight for weight in (*choice.parameters(), *model.parameters()) if weight.requires_grad
    ]
    round_count = _REFITTING_ROUNDS if start else _FITTING_ROUNDS
    for round_number in range(round_count):
        inference.move_means(weights, prior_penalty, _FITTING_STEPS)
        inference.update_covariances()
        if round_number < round_count - 1:
            inference.update_scales()
    return inference.posteriors


def roots_of(precisions: np.ndarray) -> np.ndarray:
    """Return, for each of ``precisions`` [count, size, size], a matrix that times its transpose is the inverse."""
    factors, _ = torch.linalg.cholesky_ex(torch.from_numpy(precisions))
    identity = torch.eye(precisions.shape[1]).expand_as(factors)
    return torch.linalg.solve_triangular(factors.mT, identity, upper=True).contiguous().numpy()


def prior_precisions(count: int, size: int) -> np.ndarray:
    """Return the precisions [count, size, size] of states of which nothing is known yet."""
    return np.tile(np.eye(size, dtype=np.float32), (count, 1, 1))


class _Inference:
    """Holds the present posteriors, and takes the steps that improve them."""

    def __init__(
        self,
        parts: list[Observations],
        choice: ChoiceModel,
        model: HiddenModel,
        user_count: int,
        rng: np.random.Generator,
        start: Posteriors | None = None,
    ) -> None:
        self._parts = parts
        self._choice = choice
        self._model = model
        self._rng = rng
        self._click_count = max(1, sum(part.click_count for part in parts))
        self.posteriors = start or Posteriors(
            Posterior.prior(len(parts[0].showings.features), ARTICLE_STATE_SIZE),
            Posterior.prior(user_count, model.feature_count),
        )
        self.update_covariances()

    def update_covariances(self) -> None:
        """Set each state's covariance to the inverse of the prior's precision plus the expected information."""
        precisions = [prior_precisions(*posterior.means.shape) for posterior in self.posteriors]
        means = [torch.from_numpy(posterior.means) for posterior in self.posteriors]
        for part, deviations in zip(self._parts, self._draw_deviations(), strict=True):
            with torch.no_grad():
                hidden_logits = part.showings.hidden_logits(self._model, *means) + deviations[:, 0]
            part.add_information(self._choice, self._model, hidden_logits, *precisions)
        self._set(means, [roots_of(precision) for precision in precisions])

    def update_scales(self) -> None:
        """Set each prior scale so that the states' means spread as far as the data that they rest on would make them.

        The states are in units of that scale, so their means and covariances are converted to the new units.
        """
        all_scales = (self._model.article_scales, self._model.taste_scales)
        means = []
        for posterior, scales in zip(self.posteriors, all_scales, strict=True):
            # A state counts as 1 if the data determine it, and as 0 if its variance is still the prior's.
            determined = np.maximum(1 - posterior.variances, 0)
            excess = (np.square(posterior.means) - determined).sum(axis=0)
            information = np.square(determined).sum(axis=0) + 1e-9
            standard_error = np.sqrt(2 / information)
            variance_ratios = 1 + excess / information - _SHRINKAGE_IN_STANDARD_ERRORS * standard_error
            factors = np.sqrt(variance_ratios.clip(_LARGEST_SCALE_STEP**-2, _LARGEST_SCALE_STEP**2))
            scales.mul_(torch.from_numpy(factors))
            # A shrinking scale also shrinks the means in logits, so only a growing one is divided out.
            means.append(torch.from_numpy(posterior.means / np.maximum(factors, 1)))
        self._set(means, [posterior.roots for posterior in self.posteriors])
        self.update_covariances()

    def move_means(self, weights: list[Tensor], prior_penalty: Callable[[], Tensor], max_steps: int) -> None:
        """Move the states' means and the shared ``weights`` by L-BFGS, while the covariances stay as they are."""
        start_means = [torch.from_numpy(posterior.means) for posterior in self.posteriors]
        # A mean moves in units of its posterior's root, in which the loss curves alike in every direction.
        unit = (_CURVATURE_PER_CLICK * self._click_count) ** 0.5
        units = [unit * torch.from_numpy(posterior.roots) for posterior in self.posteriors]
        moves = [torch.zeros_like(means, requires_grad=True) for means in start_means]
        deviations = self._draw_deviations()
        parameters = [*moves, *weights]
        optimizer = torch.optim.LBFGS(
            parameters, max_iter=max_steps, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def moved_means() -> list[Tensor]:
            return [
                means + (state_units @ move[..., None])[..., 0]
                for means, state_units, move in zip(start_means, units, moves, strict=True)
            ]

        def loss_with_gradients() -> Tensor:
            """Return the negative log-posterior for each click. Parts go one at a time, which bounds the memory."""
            optimizer.zero_grad()
            means = moved_means()
            leaves = [state_means.detach().requires_grad_() for state_means in means]
            loss = (prior_penalty() + sum(leaf.square().sum() for leaf in leaves) / 2) / self._click_count
            loss.backward(inputs=[*leaves, *weights])
            total = loss.detach()
            for part, part_deviations in zip(self._parts, deviations, strict=True):
                hidden_logits = part.showings.hidden_logits(self._model, *leaves)[:, None] + part_deviations
                loss = -part.log_likelihood(self._choice, hidden_logits) / self._click_count
                loss.backward(inputs=[*leaves, *weights])
                total = total + loss.detach()
            torch.autograd.backward(means, [leaf.grad for leaf in leaves])
            return total

        optimizer.step(loss_with_gradients)
        self._set(
            [means.detach() for means in moved_means()], [posterior.roots for posterior in self.posteriors]
        )

    @torch.no_grad()
    def _draw_deviations(self) -> list[Tensor]:
        """Draw, for each part, how far each hidden logit may lie from its mean, as [candidates, 2].

        The two draws are opposite, so that their noise does not push the means to one side.
        """
        draws = [
            torch.from_numpy(posterior.deviations(DEVIATION_DRAWS, self._rng))
            for posterior in self.posteriors
        ]
        deviations = [part.showings.deviation_logits(self._model, *draws) for part in self._parts]
        return [torch.stack([deviation, -deviation]).T for deviation in deviations]

    def _set(self, means: list[Tensor], roots: list[np.ndarray]) -> None:
        """Replace the posteriors. Both lists have the articles' entry, and then the users'."""
        self.posteriors = Posteriors(
            *(
                Posterior(state_means.numpy(), state_roots)
                for state_means, state_roots in zip(means, roots, strict=True)
            )
        )
