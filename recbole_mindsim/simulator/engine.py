"""The torch engine: draws the clicks of any user model, on any device. ``reference`` is its plain form."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.model.behaviour.choice import ChoiceModel, progress
from recbole_mindsim.simulator.kernel.step import draw_clicks
from recbole_mindsim.simulator.users.interface import Users, as_tensor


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
        luck: np.random.Generator | np.ndarray,
        fewest: int = 0,
        most: int | None = None,
        scores: Tensor | None = None,
    ) -> Outcome:
        """Draw between ``fewest`` and ``most`` clicks on each slate. ``luck`` may be the key of each row's draws.

        A caller that has asked ``users`` for the ``scores`` already can pass them.
        """
        keys = luck if isinstance(luck, np.ndarray) else luck.integers(2**63, size=len(rows), dtype=np.uint64)
        users, choice, size = self.users, self._choice, news.shape[1]
        offsets = choice.offsets(self._tensor(popularity), self._tensor(repeats)).cpu().numpy()
        offsets = np.where(news > 0, offsets, -np.inf).astype(np.float32)
        counts = np.stack([list_lengths, np.count_nonzero(news, axis=1), np.zeros(len(rows))]).astype(
            np.float32
        )
        turns, log_chance = np.zeros(news.shape, np.int16), np.zeros(len(rows))
        clicks, live = [], np.arange(len(rows))
        scores = users.scores(rows, news) if scores is None else scores
        for turn in range(most or size):
            counts[2] = turn
            states, logits = users.states(rows[live]), choice.news_logits(scores, self._tensor(offsets[live]))
            stop = choice.stop_logits(states.to(self._device), progress(*self._tensor(counts[:, live])))
            totals = logits.logsumexp(dim=1).clamp_(min=-60)
            stop = totals - choice.click_log_odds(totals, stop)  # as one more option of the softmax
            chances = (
                torch.cat([logits, stop[:, None] - (0 if turn >= fewest else torch.inf)], dim=1)
                .double()
                .softmax(dim=1)
                .cpu()
                .numpy()
            )
            place = np.empty(len(live), np.int64)
            draw_clicks(keys[live], turn, news[live].astype(np.int32), chances, place)
            log_chance[live] += np.log(chances[np.arange(len(live)), place])
            if turn == 0:
                first_chances = chances[:, :-1]
            clicked = np.flatnonzero(place >= 0)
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
