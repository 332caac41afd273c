"""The starts of episodes: who comes, when, for how long, and which news is on offer."""

import logging
from dataclasses import dataclass

import numpy as np

from recbole_mindsim.errors import InputError
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import MOMENT_NEWS, Simulator
from recbole_mindsim.users.population import Population

_BATCH = 256
"""Starts are drawn at least this many at a time, which costs little more than drawing one."""


@dataclass(frozen=True, eq=False)
class Starts:
    population: Population
    user: np.ndarray  # the row among all the users who can arrive
    length: np.ndarray
    moment: np.ndarray
    queue: np.ndarray  # [episodes, news]: columns of the moment's news; the pool, then the replacements

    def take(self, rows: np.ndarray) -> "Starts":
        return Starts(
            self.population.take(rows),
            self.user[rows],
            self.length[rows],
            self.moment[rows],
            self.queue[rows],
        )


class Arrivals:
    def __init__(self, simulator: Simulator, options: EnvOptions) -> None:
        self._options, generator = options, simulator.user_model.generator
        if options.user_source == "generated" and not generator:
            raise InputError(
                f"{simulator.folder.path} generates no users: only MINDSim does. Leave user_source out, "
                'or pass "log".'
            )
        self.period = simulator.period(options.split)
        self.are_generated = bool(generator) and options.user_source != "log"
        self.users = (
            simulator.generated(options.history_length) if self.are_generated else self.period.population
        )
        on_offer = np.count_nonzero(self.period.news, axis=1)
        if on_offer.min() <= options.pool_size:
            raise InputError(
                f"pool_size is {options.pool_size}, but at some moments of the {options.split} days only "
                f"{on_offer.min()} news were being shown. Choose a pool_size of at most {on_offer.min() - 1}."
            )
        self._lengths = simulator.arrays["impressions_per_user"]
        longest = len(self._lengths) if options.episode_length == "log" else options.episode_length
        self.expiring = 0 if options.clock else round(options.turnover * options.pool_size)
        self.reserve = max(min(2 * longest, options.pool_size), 2 * options.slate_size)
        """Turnover stops when only this many fresh news are left, which then replace what is clicked."""
        for_clicks = max(longest * min(options.slate_size, 5), self.reserve + 2 * longest)
        wanted = options.pool_size + longest * self.expiring + for_clicks
        self.queue_length = min(wanted, self.period.news.shape[1])
        self.supply = np.minimum(on_offer, self.queue_length)
        """For each moment, how many news an episode can draw."""
        spare = max(0, np.median(on_offer) - options.pool_size - self.reserve)
        if options.episode_length != "log" and spare < longest * self.expiring:
            logging.getLogger(__name__).warning(
                "The %s days have fresh news for at most the first %d of an episode's %d slates. "
                "After that the pool stops turning over and runs dry. With clock=True it follows the time instead.",
                *(options.split, spare // self.expiring, longest),
            )
        with np.errstate(divide="ignore"):
            self._waits = 1 / self.period.weights[:, : max(512, self.queue_length)]
        self._ready: Starts | None = None
        self._taken = 0

    def forget(self) -> None:
        """Drop what was drawn ahead, as a new seed requires."""
        self._ready = None

    def take(self, count: int, rng: np.random.Generator) -> Starts:
        if self._ready is None or self._taken + count > len(self._ready.user):
            self._ready, self._taken = self._draw(max(count, _BATCH), rng), 0
        self._taken += count
        if count == len(self._ready.user):
            return self._ready
        return self._ready.take(np.arange(self._taken - count, self._taken))

    def _draw(self, count: int, rng: np.random.Generator) -> Starts:
        options, period = self._options, self.period
        rows = rng.integers(len(self.users), size=count)
        if options.episode_length == "log":
            lengths = rng.choice(len(self._lengths), count, p=self._lengths / self._lengths.sum())
        else:
            lengths = np.full(count, options.episode_length)
        moments = rng.integers(len(period.times), size=count)
        queues = weighted_orders(self._waits[moments], rng)[:, : self.queue_length]
        pool = queues[:, : options.pool_size]
        rng.permuted(pool, axis=1, out=pool)  # so that an index says nothing about its news
        return Starts(self.users.take(rows), rows, lengths, moments, queues)


def weighted_orders(waits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The columns of each row in the order of a draw without replacement, with weights ``1 / waits``.

    Each column waits an exponential time. Positive floats sort as their bits do, so the column's number
    rides in the lowest bits of its time, and a plain sort does the work of a much slower ``argsort``.
    """
    times = rng.random(waits.shape, np.float32)
    np.log(np.maximum(times, np.float32(1e-30), out=times), out=times)
    keys = np.multiply(times, waits, out=times).view(np.uint32)
    keys &= np.uint32(2**31 - MOMENT_NEWS)  # drops the logarithm's sign too
    keys |= np.arange(waits.shape[1], dtype=np.uint32)
    keys.sort(axis=1)
    return (keys & np.uint32(MOMENT_NEWS - 1)).astype(np.int16)
