"""What every recommender of a user's has in common on the site: its own copy, its DataFrames and its ``learn``.

An *item number* tells a new article from the logged one whose text it has. *Counts* are an article's showings and
clicks among all readers, in the last hour and then in the last day.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from recbole_mindsim.core.errors import InputError, place_of
from recbole_mindsim.data.log import DAY
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.signatures import makes_instances
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.site.copying import independent_copy
from recbole_mindsim.site.frames import ItemColumns, Lists, candidate_frame
from recbole_mindsim.site.histories import Histories
from recbole_mindsim.site.site import Site


class UserCodeChooser(Chooser):
    """Lets ``recommender`` serve ``site``. A subclass asks it for slates.

    Each site gets a separate recommender: a new instance of a class, or a copy of an object. ``name`` is for messages,
    and ``user_ids`` has an id for each of the site's readers.
    """

    def __init__(self, recommender: Any, name: str, view: EnvView, site: Site, user_ids: np.ndarray) -> None:
        super().__init__(view)
        self._name = name
        self._site = site
        self._user_ids = user_ids
        self._item_columns = ItemColumns(view.catalogue.news, view.catalogue.coders.items)
        if makes_instances(recommender):
            self._recommender = self._call("could not be made", recommender)
        else:
            self._recommender = self._call(
                "cannot be copied for its site, so pass its class", independent_copy, recommender
            )
        self.learns = hasattr(self._recommender, "learn")
        # The site then records the counts with each slate that it serves, since ``learn`` passes them on.
        site.keeps_counts = self.learns
        self._histories = Histories(site, view.options.history_length)

    def learn(self, served: Served) -> None:
        """Pass the site's slates to the recommender, with a row for each article that was shown.

        The column ``seconds`` is the reading time. It is NaN without a click, or if the simulator has no model of
        reading.
        """
        site = self._site
        slate_count, slate_size = served.articles.shape
        has_reading_time = (served.clicks > 0) & (site.simulator.reading is not None)
        users = self._user_columns(served.reader, served.logged_request)
        events = candidate_frame(
            Lists("impression", served.request, users, served.time, slate_size),
            self._item_columns(served.items.ravel()),
            served.age_hours,
            served.counts,
            served.times_shown,
            position=np.tile(np.arange(slate_size), slate_count),
            clicked=served.clicks.astype(np.int64),
            seconds=np.where(has_reading_time, served.seconds.astype(float), np.nan),
        )
        self._teach("failed in learn", events)

    def learn_earlier(self, events: pd.DataFrame) -> None:
        """Pass a copy of the real log's events to the recommender."""
        self._teach("failed in learn, on the real log's earlier days", events.copy())

    def _teach(self, failure: str, events: pd.DataFrame) -> None:
        """Call the recommender's ``learn``. If that has a parameter ``history``, it gets those of all readers."""
        learn = self._recommender.learn
        if inspect.isbuiltin(learn) or "history" not in inspect.signature(learn).parameters:
            self._call(failure, learn, events)
        else:
            self._call(failure, learn, events, history=self._history_frame(np.arange(len(self._user_ids))))

    def _user_columns(self, rows: np.ndarray, logged_requests: np.ndarray) -> dict[str, np.ndarray]:
        """Return the ids of the readers ``rows``, and the attributes that they had at these ``logged_requests``."""
        attributes = self._site.plan.user_columns
        return {"user": self._user_ids[rows]} | {
            name: values[logged_requests] for name, values in attributes.items()
        }

    def _waiting_requests(self, lengths: np.ndarray | int) -> Lists:
        """Return the requests that are waiting, each with so many articles."""
        site = self._site
        numbers = site.slates_served + np.arange(len(site.rows))
        users = self._user_columns(site.rows, site.logged_requests)
        return Lists("request", numbers, users, site.request_times, lengths)

    def _history_frame(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the histories of the readers ``rows``, with a row for each click."""
        histories = self._histories.of(rows)
        owners, positions = histories.nonzero()
        users = self._user_ids[rows[owners]]
        return pd.DataFrame({"user": users} | self._item_columns(histories[owners, positions]), copy=False)

    def _place_of(self, method_name: str) -> str:
        """Return the name of one of the recommender's methods, with its file and line if it has them."""
        code = getattr(getattr(self._recommender, method_name), "__code__", None)
        place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        return f"{self._name}.{method_name}{place}"

    def _call(self, failure: str, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Return the result of the user's ``function``, and turn any error into an ``InputError``.

        ``failure`` is the phrase that follows the recommender's name in the message, such as "failed in score".
        """
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            day = int((self._site.now - self._site.begin) // DAY) + 1
            hint = _hint_on_columns(error, [*arguments, *keywords.values()])
            raise InputError(
                f"{self._name} {failure}{place_of(error)}, on day {day}: {type(error).__name__}: {error}{hint}"
            ) from error


def _hint_on_columns(error: Exception, arguments: list[Any]) -> str:
    """Return the columns of each DataFrame among ``arguments``, if a missing column may have caused ``error``."""
    is_attribute_of_a_table = isinstance(error, AttributeError) and isinstance(
        error.obj, pd.DataFrame | pd.Series | DataFrameGroupBy
    )
    if not (is_attribute_of_a_table or isinstance(error, KeyError)):
        return ""
    frames = [argument for argument in arguments if isinstance(argument, pd.DataFrame)]
    return "".join(
        f". Its {ordinal} DataFrame has the columns {', '.join(map(str, frame.columns))}"
        for ordinal, frame in zip(("first", "second"), frames, strict=False)
    )
