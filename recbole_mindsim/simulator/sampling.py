"""Draws clicks for any user model, by passing its scores and states to the compiled sampler after each click.

A *turn* counts the clicks so far on a slate. The choice model's ``sharpness`` is its factor on the scores, and its
``link`` says how better candidates raise the probability of clicking at all. ``users.pick`` tells the user
model of one click while the slate is still open, and ``users.read`` gives it all of them at the end.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.simulator.kernel.choice import STOP, choose_for_all
from recbole_mindsim.simulator.reader.choice import ChoiceModel, stop_inputs
from recbole_mindsim.simulator.users.interface import Users


class SampledClicks(NamedTuple):
    """Both arrays are [slates, positions]."""

    order: np.ndarray  # 1 for the first click, 2 for the second, and 0 for no click
    first_click_probabilities: np.ndarray


def sample_clicks(
    choice: ChoiceModel,
    users: Users,
    rows: np.ndarray,
    slates: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    list_lengths: np.ndarray,
    step_keys: np.ndarray,
    min_clicks: int = 0,
    max_clicks: int | None = None,
) -> SampledClicks:
    """Show each of the users ``rows`` a slate, draw their clicks, and let them read what they clicked.

    Args:
        choice: Turns scores and offsets into probabilities.
        users: The user model's state, which is updated.
        rows: Which of those users are shown a slate.
        slates: The articles [rows, positions], with 0 for an empty position.
        scores: What ``users.scores`` returns for the slates.
        offsets: The rest of each article's logit.
        list_lengths: For each slate, the length of the logged list of which it is treated as a part.
        step_keys: The key of each slate's random draws.
        min_clicks: Nobody stops before they have made this many clicks.
        max_clicks: Everybody stops after this many. With None, they may click the whole slate.
    """
    slates = kernel_array(slates, np.int32)
    slate_sizes = np.count_nonzero(slates, axis=1)
    open_offsets = np.where(slates > 0, offsets, -np.inf).astype(np.float32)
    order = np.zeros(slates.shape, np.int32)
    first_click_probabilities = np.zeros(slates.shape, np.float32)
    clicked_articles = np.zeros_like(slates)  # in the order of the clicks
    choosing = np.arange(len(rows))
    for turn in range(max_clicks or slates.shape[1]):
        logits = np.float32(choice.sharpness.item()) * scores.astype(np.float32) + open_offsets[choosing]
        stop_logits = _stop_logits(
            choice, users.states(rows[choosing]), list_lengths[choosing], slate_sizes[choosing], turn
        )
        if turn < min_clicks:
            stop_logits[:] = -np.inf
        positions = np.empty(len(choosing), np.int64)
        choose_for_all(
            step_keys[choosing],
            turn,
            slates[choosing],
            np.ascontiguousarray(logits),
            stop_logits,
            choice.link,
            first_click_probabilities,  # it is written only at turn 0, when everyone is still choosing
            positions,
        )
        has_clicked = positions != STOP
        choosing = choosing[has_clicked]
        positions = positions[has_clicked]
        if not len(choosing):
            break
        order[choosing, positions] = turn + 1
        open_offsets[choosing, positions] = -np.inf
        clicked_articles[choosing, turn] = slates[choosing, positions]
        if users.reacts_within_slate:
            users.pick(rows[choosing], clicked_articles[choosing, turn], turn + 1)
            scores = users.scores(rows[choosing], slates[choosing]).cpu().numpy()
        else:
            scores = scores[has_clicked]
    clickers = np.flatnonzero(clicked_articles[:, 0])
    if len(clickers):
        users.read(rows[clickers], clicked_articles[clickers, : order.max()])
    return SampledClicks(order, first_click_probabilities)


def _stop_logits(
    choice: ChoiceModel, states: Tensor, list_lengths: np.ndarray, slate_sizes: np.ndarray, clicks_so_far: int
) -> np.ndarray:
    """Return the choice model's logit of stopping for each slate, given the users' ``states`` [slates, state size]."""
    columns = np.array([list_lengths, slate_sizes, np.full(len(slate_sizes), clicks_so_far)], np.float32)
    inputs = stop_inputs(*torch.from_numpy(columns))
    return kernel_array(choice.stop_logits(states.cpu(), inputs).numpy(), np.float32)
