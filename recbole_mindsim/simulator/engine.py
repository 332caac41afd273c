"""The click engine: MINDSim's second stage for thousands of users a step. ``reference`` is its plain form."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.model.stop import situation
from recbole_mindsim.simulator.incremental import Incremental
from recbole_mindsim.simulator.stored import Simulator


@dataclass(frozen=True)
class Outcome:
    turns: np.ndarray  # [users, slate]: 1 for the first click, 2 for the second, and 0 for no click
    first_chances: np.ndarray  # [users, slate]: the chance of being the first click
    log_chance: np.ndarray  # [users]: of all that was done, the stop included


class Engine:
    """Keeps, for each user, the encoder's cache and running sum, and the decoder's first query.

    A slate without a click therefore costs one dot product for each news, and the networks run only for
    the users who clicked.
    """

    def __init__(self, simulator: Simulator, users: int) -> None:
        self._simulator, self._model, self._table = simulator, simulator.clicks, simulator.table
        self._encoder = Incremental(self._model.encoder, users) if self._model.encoder else None
        self._decoder = Incremental(self._model.decoder, users) if self._model.decoder else None
        self._scale, self._sharpness = self._model.log_scale.exp(), float(simulator.stop.sharpness)
        self.repeat_penalty = float(simulator.stop.repeat_penalty)
        self._clicks = np.zeros(users, np.int64)
        self._totals, self._queries = self._table.new_zeros(2, users, self._table.size(1))

    def start(self, rows: np.ndarray, users: np.ndarray) -> None:
        """Put the user vectors ``users`` in the seats ``rows``."""
        self._clicks[rows] = 0
        states = self._tensor(users)
        if self._encoder:
            states = self._encoder.feed(rows, states, self._clicks[rows])
        self._totals.index_copy_(0, self._tensor(rows), states * self._model.user_weight)
        self._refresh(rows)

    def read(self, rows: np.ndarray, news: np.ndarray) -> None:
        """Tell the encoder of clicks made elsewhere: ``news`` [rows, clicks], padded with 0."""
        for column in news.T:
            if column.any():
                self._encode(rows[column > 0], self._vectors(column[column > 0]))
        self._refresh(rows)

    def logits(
        self, rows: np.ndarray, news: np.ndarray, appeal: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        """[rows, news]: the logits of the first step."""
        queries = self._queries.index_select(0, self._tensor(rows))
        return self._match(self._vectors(news), queries) + self._offsets(appeal, repeats)

    def show(
        self,
        rows: np.ndarray,
        news: np.ndarray,
        appeal: np.ndarray,
        repeats: np.ndarray,
        list_lengths: np.ndarray,
        rng: np.random.Generator,
        bias: np.ndarray | float = 0.0,
        clicks: tuple[int, int | None] = (0, None),
    ) -> Outcome:
        """Draw the clicks on the slates ``news`` [rows, slate], in which 0 is an empty place.

        ``bias`` is added to the logits, and ``clicks`` gives the fewest and the most clicks on a slate.
        """
        offsets = np.where(news > 0, self._offsets(appeal, repeats) + bias, -np.inf).astype(np.float32)
        lengths, sizes = self._tensor(list_lengths), self._tensor(np.count_nonzero(news, axis=1))
        turns, log_chance = np.zeros(news.shape, np.int16), np.zeros(len(rows))
        live, queries = np.arange(len(rows)), self._queries.index_select(0, self._tensor(rows))
        for turn in range(clicks[1] or news.shape[1]):
            own = self._tensor(live)
            stop = self._simulator.stop(
                queries, situation(lengths[own], sizes[own], torch.full_like(own, turn))
            )
            logits = self._match(self._vectors(news[live]), queries) + offsets[live]
            stop = stop.cpu().numpy() if turn >= clicks[0] else np.full(len(live), -np.inf, np.float32)
            choice, chances = _draw(np.concatenate([logits.T, stop[None]]), rng)
            log_chance[live] += np.log(chances[choice, np.arange(len(live))])
            if turn == 0:
                first_chances = chances[:-1].T
            clicked = np.flatnonzero(choice < news.shape[1])
            live, choice = live[clicked], choice[clicked]
            if not len(live):
                break
            turns[live, choice], offsets[live, choice] = turn + 1, -np.inf
            vectors = self._vectors(news[live, choice])
            self._encode(rows[live], vectors)
            if self._decoder:
                queries = self._decoder.feed(rows[live], vectors, np.full(len(live), turn + 1)) * self._scale
            else:
                queries = queries.index_select(0, self._tensor(clicked))
        if self._encoder and turns.any():
            self._refresh(rows[turns.any(axis=1)])
        return Outcome(turns, first_chances, log_chance)

    def _encode(self, rows: np.ndarray, vectors: Tensor) -> None:
        if self._encoder:
            self._clicks[rows] += 1
            self._totals.index_add_(
                0, self._tensor(rows), self._encoder.feed(rows, vectors, self._clicks[rows])
            )

    def _refresh(self, rows: np.ndarray) -> None:
        """Work out the first query, which also puts the decoder's first key and value in its cache."""
        index, counts = self._tensor(rows), self._tensor(self._clicks[rows, None] + self._model.user_weight)
        states = self._totals.index_select(0, index).div_(counts)
        if self._decoder:
            states = self._decoder.feed(rows, states, np.zeros(len(rows), np.int64))
        self._queries.index_copy_(0, index, states.mul_(self._scale))

    def _offsets(self, appeal: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        return appeal - self.repeat_penalty * repeats.astype(np.float32)

    def _match(self, vectors: Tensor, queries: Tensor) -> np.ndarray:
        return self._sharpness * vectors.mul_(queries[:, None]).sum(dim=2).cpu().numpy()

    def _vectors(self, news: np.ndarray) -> Tensor:
        return torch.embedding(self._table, self._tensor(news))

    def _tensor(self, array: np.ndarray) -> Tensor:
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        return torch.from_numpy(np.ascontiguousarray(array, kind)).to(self._table.device)


def _draw(logits: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One option for each user from ``logits`` [options, users], and the chances.

    Options come first because NumPy is many times faster along a long last axis than a short one.
    """
    weights = np.exp(logits - logits.max(axis=0))
    running = weights.cumsum(axis=0)
    choice = (running <= rng.random(logits.shape[1]) * running[-1]).sum(axis=0)
    return choice, weights / running[-1]
