"""The click engine: draws the clicks of thousands of users a step. ``reference`` is its plain form."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from recbole_mindsim.model.behaviour.choice import ChoiceModel, progress
from recbole_mindsim.users.interface import Users
from recbole_mindsim.users.tensors import as_tensor


@dataclass(frozen=True)
class Outcome:
    turns: np.ndarray  # [users, slate]: 1 for the first click, 2 for the second, and 0 for no click
    first_chances: np.ndarray  # [users, slate]: the chance of being the first click
    log_chance: np.ndarray  # [users]: of all that was done, the stop included


class Engine:
    """A batch of users under the choice model. ``Simulator.engine`` makes one.

    ``news``, its ``popularity`` logits and its ``repeats`` are all [rows, news], and news 0 is an empty place.
    """

    def __init__(self, users: Users, choice: ChoiceModel) -> None:
        self.users, self._choice, self._device = users, choice, choice.sharpness.device

    def logits(
        self, rows: np.ndarray, news: np.ndarray, popularity: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        """[rows, news]: the logits of being the first click."""
        offsets = self._choice.offsets(self._tensor(popularity), self._tensor(repeats))
        return self._choice.news_logits(self.users.scores(rows, news), offsets).cpu().numpy()

    def show(
        self,
        rows: np.ndarray,
        news: np.ndarray,
        popularity: np.ndarray,
        repeats: np.ndarray,
        list_lengths: np.ndarray,
        rng: np.random.Generator,
        bias: np.ndarray | float = 0.0,
        fewest: int = 0,
        most: int | None = None,
    ) -> Outcome:
        """Draw between ``fewest`` and ``most`` clicks on each slate, with ``bias`` added to the logits."""
        users, choice, size = self.users, self._choice, news.shape[1]
        offsets = choice.offsets(self._tensor(popularity), self._tensor(repeats)).cpu().numpy()
        offsets = np.where(news > 0, offsets + bias, -np.inf).astype(np.float32)
        counts = np.stack([list_lengths, np.count_nonzero(news, axis=1), np.zeros(len(rows))]).astype(
            np.float32
        )
        turns, log_chance = np.zeros(news.shape, np.int16), np.zeros(len(rows))
        clicks, live, scores = [], np.arange(len(rows)), users.scores(rows, news)
        for turn in range(most or size):
            counts[2] = turn
            states, logits = users.states(rows[live]), choice.news_logits(scores, self._tensor(offsets[live]))
            stop = choice.stop_logits(states.to(self._device), progress(*self._tensor(counts[:, live])))
            totals = logits.logsumexp(dim=1).clamp_(min=-60)
            stop = totals - choice.click_log_odds(totals, stop)  # as one more option of the softmax
            stop_logits = stop.cpu().numpy() if turn >= fewest else np.full(len(live), -np.inf, np.float32)
            place, chances = _draw(np.concatenate([logits.cpu().numpy().T, stop_logits[None]]), rng)
            log_chance[live] += np.log(chances[place, np.arange(len(live))])
            if turn == 0:
                first_chances = chances[:-1].T
            clicked = np.flatnonzero(place < size)
            live, place = live[clicked], place[clicked]
            if not len(live):
                break
            turns[live, place], offsets[live, place] = turn + 1, -np.inf
            clicks.append(np.zeros(len(rows), news.dtype))
            clicks[-1][live] = news[live, place]
            if users.reacts_within_slate:
                users.pick(rows[live], news[live, place], turn + 1)
                scores = users.scores(rows[live], news[live])
            else:
                scores = scores[clicked]
        if clicks:
            readers = np.flatnonzero(clicks[0])
            users.read(rows[readers], np.stack(clicks)[:, readers].T)
        return Outcome(turns, first_chances, log_chance)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return as_tensor(array, self._device)


def _draw(logits: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One option for each user from ``logits`` [options, users], and the chances.

    Options come first because NumPy is many times faster along a long last axis than a short one.
    """
    weights = np.exp(logits - logits.max(axis=0))
    running = weights.cumsum(axis=0)
    choice = (running <= rng.random(logits.shape[1]) * running[-1]).sum(axis=0)
    return choice, weights / running[-1]
