"""What policies and wrappers may ask of an environment, in any of its forms."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.site import Site
from recbole_mindsim.simulator.users.catalogue import Catalogue


class EnvView:
    """Every array has a row for each of the users ``rows``, a single environment's too."""

    site: Site | None = None
    rows: np.ndarray | slice = slice(None)
    """The users whom the next slates are for."""

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        if not (hasattr(self._env, "answer") or hasattr(self._env, "call")):
            raise InputError(f"{type(self._env).__name__} is not an environment of recbole_mindsim.")
        self._describe(getattr(self._env, "num_envs", 1))

    def _describe(self, users: int) -> None:
        self.users, self._derived = users, dict[Callable[..., Any], tuple[np.ndarray, np.ndarray]]()
        self.options: EnvOptions = self._first("options")
        self.places = self.options.slate_size
        """How many news a chooser ranks. An editor's levers need more than a slate."""
        self.catalogue: Catalogue = self._first("simulator.catalogue")
        self.hides_labels: bool = self._first("simulator.hides_labels")
        self.longest_history: int = self._first("simulator.user_model.source.settings")[
            "MAX_ITEM_LIST_LENGTH"
        ]
        self.topic_limit: int = self._first("task.tolerated")
        """How many news of one topic a slate can hold without boring the user, or 0 for any number."""

    def reading_lengths(self) -> np.ndarray:
        """[news]: what each title adds to the log of the seconds, as the training days say."""
        reading, vectors = self._first("simulator.reading"), self.catalogue.news_vectors
        return np.asarray(vectors @ reading.by_text if reading else np.zeros(len(vectors)), np.float32)

    def observed(self, key: str) -> np.ndarray:
        """That part of the observation, whatever a wrapper has made of it."""
        return np.concatenate([state[key] for state in self._answers("state")])[self.rows]

    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """The slates and clicks of the last step. They are zeros where that step only reset the user."""
        if self._env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            return self.observed("slate"), self.observed("clicks")
        slates, clicks = np.concatenate(self._answers("last_slates"), axis=1)
        return slates, clicks

    def true_logits(self) -> np.ndarray:
        """[users, pool]: the simulator's own scores, which no real recommender has."""
        if isinstance(self.rows, np.ndarray):
            return np.asarray(self._first("logits_of")(self.rows))
        return np.concatenate(self._answers("pool_logits"))

    def signal_table(self) -> tuple[np.ndarray, np.ndarray]:
        """[any, STORED_SIGNALS], and the row of each news of each pool."""
        return self._logged_signals, np.concatenate(self._answers("signal_rows"))[self.rows]

    @cached_property
    def _logged_signals(self) -> np.ndarray:
        return np.asarray(self._first("signal_table"))

    def signals(self) -> np.ndarray:
        """[users, pool, STORED_SIGNALS]."""
        table, rows = self.signal_table()
        return table.take(rows, axis=0)

    def from_signals(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """[users, pool]: a ``function`` of each news's own signals."""
        table, rows = self.signal_table()
        if self._derived.get(function, [None])[0] is not table:
            self._derived[function] = table, function(table)
        return self._derived[function][1].take(rows)

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The time of the next slate, or 0, and the share of the episode that is left, or 1 if that is drawn."""
        records, length = self._answers("records"), self.options.episode_length
        now, end, slates = (
            np.concatenate([part[key] for part in records])[self.rows] for key in ("now", "end", "slates")
        )
        if seconds := self._first("clock.seconds"):
            return now, np.maximum(end - now, 0) / seconds
        return now * self._first("task.has_clock"), np.ones(
            len(now)
        ) if length == "log" else 1 - slates / length

    def _answers(self, name: str) -> tuple[Any, ...]:
        """That attribute of ``Episodes``. Gymnasium's sync and async forms have one for each user."""
        return (
            (self._env.answer(name),)
            if hasattr(self._env, "answer")
            else tuple(self._env.call("answer", name))
        )

    def _first(self, name: str) -> Any:
        return self._answers(name)[0]


class SiteView(EnvView):
    """Of the requests that a site is waiting to serve. Its signals are those of the site's own traffic."""

    site: Site

    def __init__(self, site: Site, logged_ids: Sequence[str] | None = None) -> None:
        """``logged_ids`` are those of the split's logged readers, where the log is at hand."""
        self.site, self._logged_ids = site, logged_ids
        self._signals_at, self._signals = np.nan, np.zeros(0)
        self._describe(len(site.group))

    @property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        return self.site.rows

    @cached_property
    def user_ids(self) -> np.ndarray:
        """A copy of a logged reader is another user, with a number after the id."""
        ids, readers = self._logged_ids, zip(self.site.logged_reader, self.site.copy, strict=True)
        return np.array(
            [numbered(ids[row] if ids else f"reader-{row}", copy) for row, copy in readers], object
        )

    def observed(self, key: str) -> np.ndarray:
        return np.asarray(self.site.episodes.state[key][self.rows])

    def signal_table(self) -> tuple[np.ndarray, np.ndarray]:
        site = self.site
        if self._signals_at != site.now:
            self._signals_at, self._signals = (
                site.now,
                site.traffic.signals(site.hours_out(site.news, site.now)),
            )
        return self._signals, site.slots[self.observed("pool")]

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        now = self.site.episodes.records["now"][self.rows]
        return now, (self.site.end - now) / (self.site.end - self.site.begin)

    def _answers(self, name: str) -> tuple[Any, ...]:
        return (operator.attrgetter(name)(self.site.episodes),)


def numbered(original: str, copy: int) -> str:
    """The id of a reader's copy, or of a news that has come round again."""
    return f"{original}~{copy + 1}" if copy else original
