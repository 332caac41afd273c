"""Samples clicks from the choice model. This is the only code that does so, whatever the user model is.

``reader/choice.py`` has the same nested logit as a likelihood, for fitting.

A *key* is a 64-bit number that decides random draws. ``child_key(key, purpose)`` gives a separate key for each purpose
that ``draws`` names, and ``uniform(key, n)`` and ``exponential(key, n)`` give its draw number ``n``.
"""

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import exp, log
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.draws import child_key, exponential, uniform
from recbole_mindsim.simulator.reader.choice import ClickLink

STOP = -1


@inlined
def choose(
    step_key: int,
    turn: int,
    slate: np.ndarray,
    logits: np.ndarray,
    stop_logit: float,
    link: ClickLink,
    first_click_probabilities: np.ndarray,
) -> int:
    """Return the position of the reader's next click on ``slate``, or ``STOP``.

    ``turn`` counts their earlier clicks on it. ``logits`` is minus infinity for an empty or clicked position, and is
    overwritten. At turn 0, each position's probability of being clicked is written to the last argument.

    The probability that the reader clicks again rises with ``link.elasticity * logsumexp(logits) - stop_logit``. At a
    ``link.shape`` of 1 it is the sigmoid of that. They pick the position by a softmax of ``logits``. ``step_key`` is
    the random key of this slate's draws.
    """
    highest = float32(-np.inf)
    for position in range(len(slate)):
        highest = max(highest, logits[position])
    if highest == -np.inf:
        return STOP
    weights = logits
    total = float32(0)
    for position in range(len(slate)):
        weights[position] = exp(logits[position] - highest)
        total += weights[position]
    odds = np.exp(link.elasticity * (highest + log(total)) - stop_logit)
    click_probability = 1 - (1 + link.shape * odds) ** (-1 / link.shape)
    if turn == 0:
        to_probability = float32(click_probability) / total
        for position in range(len(slate)):
            first_click_probabilities[position] = to_probability * weights[position]
    if not clicks_again(step_key, turn, click_probability):
        return STOP
    return draw_position(step_key, turn, slate, weights)


@inlined
def clicks_again(step_key: int, turn: int, probability: float) -> bool:
    """Draw whether the reader makes another click."""
    return uniform(child_key(step_key, draws.CLICK_OR_STOP), turn) < probability


@inlined
def draw_position(step_key: int, turn: int, slate: np.ndarray, weights: np.ndarray) -> int:
    """Draw a position in proportion to ``weights``, as the one whose exponential waiting time is shortest.

    The draw behind a waiting time belongs to the article, so that it is the same on any slate and at any position.
    """
    key = child_key(child_key(step_key, draws.WHICH_CLICK), turn)
    best_position = 0
    shortest_wait = np.inf
    for position in range(len(slate)):
        wait = np.float64(exponential(key, slate[position])) / weights[position]
        if wait < shortest_wait:
            best_position = position
            shortest_wait = wait
    return best_position


@compiled
def choose_for_all(
    step_keys: np.ndarray,
    turn: int,
    slates: np.ndarray,
    logits: np.ndarray,
    stop_logits: np.ndarray,
    link: ClickLink,
    first_click_probabilities: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Write the result of ``choose`` for each row of these arrays to ``positions``."""
    for row in range(len(step_keys)):
        positions[row] = choose(
            step_keys[row],
            turn,
            slates[row],
            logits[row],
            stop_logits[row],
            link,
            first_click_probabilities[row],
        )
