"""What policies and wrappers may ask of an environment, in any of its forms.

``Episodes`` is the simulation inside an environment, and the dotted names in this file are paths to its attributes.
``STORED_SIGNALS`` names the columns of a table of signals, which describe an article's age and recent traffic.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from gymnasium.vector import AutoresetMode

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.rl.served import Served
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.users.catalogue import Catalogue

if TYPE_CHECKING:
    from recbole_mindsim.rl.choosers import Chooser

SignalFunction = Callable[[np.ndarray], np.ndarray]
"""Such a function maps signals [articles, STORED_SIGNALS] to one number for each article."""


class EnvView:
    """Answers questions about an environment's ``Episodes``, through any wrappers and across processes.

    Every array has a row for each of the users ``rows``, even that of a single environment. A site has a subclass, so
    that the same policies play there.
    """

    is_site = False
    rows: np.ndarray | slice = slice(None)
    """The users whom the next slates are for."""

    def __init__(self, env: Any) -> None:
        self._env = getattr(env, "unwrapped", env)
        if not (hasattr(self._env, "answer") or hasattr(self._env, "call")):
            raise InputError(f"{type(self._env).__name__} is not an environment of recbole_mindsim.")
        self._read_constants(getattr(self._env, "num_envs", 1))

    def _read_constants(self, user_count: int) -> None:
        """Set the attributes that never change, from the environment's ``Episodes`` or from the site."""
        self.users = user_count
        """The number of all users, whatever ``rows`` is."""
        self.options: EnvOptions = self._first("options")
        self.ranking_length = self.options.slate_size
        """How many articles a chooser ranks. An editor's levers need more than a slate."""
        self.catalogue: Catalogue = self._first("simulator.catalogue")
        self.hides_labels: bool = self._first("simulator.hides_labels")
        """Whether the simulator's traffic signals were counted without clicks."""
        user_model_settings = self._first("simulator.user_model.source.settings")
        self.max_history_length: int = user_model_settings["MAX_ITEM_LIST_LENGTH"]
        self.topic_limit: int = self._first("readers.tables.topic_limit")
        """How many articles of one topic a slate can hold without boring the user, or 0 for any number."""
        # For each function, this holds the table of signals that it was last applied to, and its result.
        self._signal_results: dict[SignalFunction, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def user_ids(self) -> np.ndarray | None:
        """The id of every user as text, or None in an environment, because only the readers of a site have ids."""
        return None

    def recommender_chooser(self, recommender: Any, name: str) -> "Chooser":
        """Return a chooser that asks a user's ``recommender`` for scores. Only a site can do that."""
        raise InputError(f"{name} plays only on the site: pass it to compare, without env.")

    def logged_chooser(self) -> "Chooser":
        """Return the chooser of the policy "logged". Only a site can do that."""
        raise InputError("logged plays only on the site: pass it to compare, without env.")

    def user_attributes(self, served: Served | None = None) -> pa.Table | None:
        """Return the attributes of the users ``rows``, or of those of the ``served`` slates. Only a site has them."""
        return None

    def first_histories(self) -> np.ndarray:
        """Return the history [users, history_length] with which every user began, whatever ``rows`` is."""
        return np.concatenate(self._answers("readers.state.history"))

    def reading_lengths(self) -> np.ndarray:
        """Return what each article's title adds to the log of its reading time, as [articles].

        It is a linear function of the article's vector, or 0 if the simulator has no model of reading.
        """
        reading = self._first("simulator.reading")
        vectors = self.catalogue.news_vectors
        # ``by_text`` holds the weights of that linear function.
        return np.asarray(vectors @ reading.by_text if reading else np.zeros(len(vectors)), np.float32)

    def observed(self, key: str) -> np.ndarray:
        """Return the latest ``observation[key]`` of the users ``rows``, as it was before any wrapper changed it."""
        return np.concatenate([state[key] for state in self._answers("state")])[self.rows]

    def is_offered(self) -> np.ndarray | None:
        """Return which entries [users, pool] of the pools are candidates, or None where pools have no padding."""
        return None

    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the last step's slates, as article numbers, and their clicks, as 1 or 0. Both are [users, slate].

        They are zeros where that step only reset the user.
        """
        if self._env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            return self.observed("slate"), self.observed("clicks")
        # After a reset in the same step, the observation already belongs to the next episode.
        slates, clicks = np.concatenate(self._answers("last_slates"), axis=1)
        return slates, clicks

    def true_logits(self) -> np.ndarray:
        """Return the simulator's click logits [users, pool], which no real recommender has."""
        if isinstance(self.rows, np.ndarray):  # Only some of the users are asked about.
            # "logits_of" is a method that takes rows, and "pool_logits" is its result for all users.
            return np.asarray(self._first("logits_of")(self.rows))
        return np.concatenate(self._answers("pool_logits"))

    def signal_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a table of signals [any, STORED_SIGNALS], and the row in it of each candidate, as [users, pool]."""
        return self._logged_signals, np.concatenate(self._answers("signal_rows"))[self.rows]

    @cached_property
    def _logged_signals(self) -> np.ndarray:
        """The log's signals [any, STORED_SIGNALS], with a row for each article at each moment of the period."""
        return np.asarray(self._first("signal_table"))

    def signals(self) -> np.ndarray:
        """Return the signals of age and recent traffic for each candidate, as [users, pool, STORED_SIGNALS]."""
        table, table_rows = self.signal_table()
        return table.take(table_rows, axis=0)

    def from_signals(self, function: SignalFunction) -> np.ndarray:
        """Return ``function`` of each candidate's signals, as [users, pool].

        ``function`` is applied to the whole table of signals, and its result is kept until the table changes.
        """
        table, table_rows = self.signal_table()
        last_table, result = self._signal_results.get(function, (None, table))
        if last_table is not table:
            result = function(table)
            self._signal_results[function] = table, result
        return result.take(table_rows)

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time of each user's next slate, and the share of their episode that is left.

        Both are [users]. The time is in seconds, or 0 in an environment without a clock. With
        ``episode_length="log"`` the share is always 1, because a policy must not know the length that was drawn.
        """
        # A reader's "now" is the time of their next slate, "end" the time at which their episode ends, and "slates" how
        # many they have been shown in it. "rules.seconds" is the length of a whole episode.
        now = self._reader_field("now")
        if self.options.lasts_for_days:  # The episode lasts for a number of days, and not of slates.
            return now, np.maximum(self._reader_field("end") - now, 0) / self._first("rules.seconds")
        if not self.options.follows_clock:
            now = np.zeros(len(now))
        if self.options.episode_length == "log":
            return now, np.ones(len(now))
        return now, 1 - self._reader_field("slates") / self.options.episode_length

    def _reader_field(self, name: str) -> np.ndarray:
        """Return the field ``name`` of the simulator's ``READER_RECORD`` for each of the users ``rows``."""
        return np.concatenate([records[name] for records in self._answers("readers.records")])[self.rows]

    def _answers(self, name: str) -> tuple[Any, ...]:
        """Return the attribute with the dotted ``name`` from each ``Episodes`` behind the environment.

        Our environments have one ``Episodes``. Gymnasium's sync and async vector environments have one per user.
        """
        if hasattr(self._env, "answer"):
            return (self._env.answer(name),)
        return tuple(self._env.call("answer", name))

    def _first(self, name: str) -> Any:
        """Return the attribute with the dotted ``name`` from the first ``Episodes``. It must be the same in all."""
        return self._answers(name)[0]
