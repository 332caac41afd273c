"""A simulator: a user model, the models of a reader above it, and the days of its log."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, POSITION
from recbole_mindsim.simulator.earlier_events import HourlyTraffic, LoggedSlates
from recbole_mindsim.simulator.lives import Lives
from recbole_mindsim.simulator.logging_policy import Imitation, LoggingPolicy
from recbole_mindsim.simulator.options import DEFAULT_TURNOVER
from recbole_mindsim.simulator.reader.choice import ChoiceModel
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.hidden import ARTICLE_STATE_SIZE, HiddenModel, Posterior
from recbole_mindsim.simulator.reader.replications import Replication
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.reader.visits import ReadingModel, VisitModel
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import UserModel, Users
from recbole_mindsim.simulator.users.population import Population

if TYPE_CHECKING:  # a simulator opens without RecBole
    from recbole_mindsim.simulator.reader.filtered import FilteredStates

LAST_DAYS = "last days"
"""This names the period that the site plays by default. It covers the log's last days, whatever their split."""
USER_CHECKS = ("realism", "copying", "histories")
"""These are the checks of generated users, in the order in which their outcomes are stored."""


class Arrivals(NamedTuple):
    """The users who can arrive in a simulation. The other fields have an entry for each of ``population``."""

    population: Population
    habits: Habits | None  # without them, readers do not live through visits
    states: Posterior | None  # of their hidden tastes; without it, those are drawn from the prior
    summaries: np.ndarray | None  # of their whole histories; without them, the shortened ones serve
    user_codes: np.ndarray | None = None  # of their attributes; without them, they are average in those


@dataclass(frozen=True, eq=False)
class Period:
    """Some days of the log: their logged users, and the articles that were being shown at each of their *moments*.

    Arrays of the shape [moments, columns] have the most shown article of each moment first, and are padded with 0.
    """

    population: Population
    times: np.ndarray  # [moments]
    news: np.ndarray  # [moments, columns]: the articles
    weights: np.ndarray  # [moments, columns]: how much each was being shown
    appeal: np.ndarray  # [moments, columns]: what other readers' recent clicks add to its logit
    signals: np.ndarray  # [moments, columns, STORED_SIGNALS]
    list_lengths: np.ndarray  # indexed by length: how many logged lists were so long
    states: Posterior | None = None  # of the population's hidden tastes
    summaries: np.ndarray | None = None  # [users, features]: what their whole histories say about those
    requests: LoggedRequests | None = None  # the site needs these
    article_states: Posterior | None = None
    """The training days have these in place of the simulator's. Like their ``states``, they rest on no held-out day."""
    # These come with a model of visits.
    span: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the first and the last time
    habits: Habits | None = None  # of the population
    lengths: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """These are the two parts [articles, 2] of each article's length, as in ``ReadingModel``."""

    @property
    def start(self) -> float:
        """The time of the period's first impression, as exactly as the simulator knows it."""
        return float(min(self.times[0], *self.span[:1], self.requests.begin if self.requests else np.inf))

    def largest_pool(self, turnover: float = DEFAULT_TURNOVER) -> int:
        """Return the largest pool that ``pools.py`` accepts if the share ``turnover`` of it expires after each slate.

        Every moment needs a spare article to replace a clicked one. The median moment needs enough spares to replace
        those that expire.
        """
        article_counts = np.count_nonzero(self.news, axis=1)
        return int(min(article_counts.min() - 1, np.median(article_counts) // (1 + turnover)))

    def usual(self, table: np.ndarray) -> np.ndarray:
        """Return each moment's mean of ``table`` [moments, columns, ...], with articles weighted by their showings."""
        shares = self.weights / self.weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("mn,mn...->m...", shares, table))

    def typical_list_length(self, slate_size: int) -> float:
        """Return the length of the logged list of which a slate of ``slate_size`` articles is treated as a part.

        It is the harmonic mean of the lengths of the logged lists that are long enough to hold the slate. The slate
        then makes up the same share of that list as it does of those lists on average.
        """
        counts = self.list_lengths[slate_size:]
        lengths = np.arange(len(counts)) + slate_size
        return float(counts.sum() / (counts / lengths).sum()) if counts.any() else float(slate_size)


@dataclass(frozen=True, eq=False)
class Simulator:
    """All that was learned from a log. It never changes; ``Readers`` holds the state of simulated readers."""

    name: str  # for messages: its folder, or else its log's name
    dataset: dict[str, Any]  # what results say of its log
    hides_labels: bool  # whether its traffic signals were counted without clicks
    user_model: UserModel
    choice: ChoiceModel
    hidden: HiddenModel
    response: Response
    visits: VisitModel | None
    reading: ReadingModel | None
    periods: dict[str, Period]  # by split, and under LAST_DAYS
    lives: Lives
    impressions_per_user: np.ndarray  # indexed by count: how many training users had so many impressions
    generated: Population | None
    generated_habits: Habits | None = None
    failed_checks: tuple[str, ...] | None = None
    """The checks that the generated users clearly failed in training, or None if they could not be checked."""
    has_held_out_users: bool = False
    """Whether some training users were kept from the generator, so that its users can be compared with them."""
    generated_are_private: bool = False
    """Whether the generated users may be copies of real ones, and so are treated as real users' data."""
    article_states: Posterior | None = None
    """The posterior of the articles' hidden states, given the whole log. Without it, they are drawn from the prior."""
    # A site starts from these two.
    logged_slates: LoggedSlates | None = None
    hourly_traffic: HourlyTraffic | None = None
    logging_policy: LoggingPolicy | None = None
    """The imitation of the log's recommender, which the site plays as the policy "logged"."""
    imitation: Imitation | None = None  # how good that is
    # These two are never stored.
    filtered: "FilteredStates | None" = None
    """What earlier events say about the hidden states at each time of a log. ``hidden_states.py`` sets it."""
    replication: Replication | None = None
    """The one replication that is played. Without it, each episode draws the unknowns for itself."""

    @property
    def catalogue(self) -> Catalogue:
        """The articles that the simulator knows."""
        return self.user_model.catalogue

    @cached_property
    def features(self) -> np.ndarray:
        """The features [articles, features] whose dot product with a reader's hidden taste adds to a logit."""
        return self.hidden.features(self.catalogue)

    @cached_property
    def user_source(self) -> str:
        """Which users are played by default: "generated", unless there are none or they failed a check, and else "log".

        Without its file of users, a simulator's logged users have no histories. Generated ones are then played even if
        they failed.

        The file of users is the private part of a run folder, which can be left out when the folder is shared.
        """
        if self.generated and self.failed_checks and self.period("train").population.histories.lengths.any():
            logging.getLogger(__name__).warning(
                "The generated users of %s can be told from real ones, so it plays the logged ones. "
                'user_source="generated" plays them all the same.',
                self.name,
            )
            return "log"
        return "generated" if self.generated else "log"

    @property
    def knows_position_bias(self) -> bool:
        """Whether the simulator has learned from its log what an article's position does.

        It has if the choice model has a curve for it, or if the response network for clicks uses that input.
        """
        has_curve = bool(self.choice.position_weights.any())
        return has_curve or self.response.clicks.uses(CANDIDATE_INPUTS[POSITION.start])

    def among(self, catalogue: Catalogue) -> "Simulator":
        """Return a copy of this simulator whose user model is rebuilt for the articles of another ``catalogue``.

        The copy knows nothing of those articles' hidden states, or of how the log's recommender would treat them.
        """
        user_model = self.user_model.source.user_model(catalogue)
        periods = {name: replace(period, article_states=None) for name, period in self.periods.items()}
        return replace(
            self,
            user_model=user_model,
            periods=periods,
            article_states=None,
            filtered=None,
            logging_policy=None,
        )

    def article_states_in(self, period: Period) -> Posterior:
        """Return the distribution from which the articles draw their hidden states in ``period``."""
        states = period.article_states or self.article_states
        return states or Posterior.prior(len(self.catalogue), ARTICLE_STATE_SIZE)

    def started_users(self, population: Population) -> Users:
        """Return the user model's state for the users of ``population``, in rows 0, 1 and so on."""
        users = self.user_model.users(len(population))
        users.start(np.arange(len(population)), population)
        return users

    def period(self, split: str) -> Period:
        """Return the days of ``split``, or raise an ``InputError`` if the log had none."""
        if split not in self.periods:
            raise InputError(f"{self.name} has no {split} days.")
        return self.periods[split]

    def usual_list_length(self, split: str) -> int | None:
        """Return the length that most logged lists of ``split`` have, or None if no length has a majority.

        It is also None for a log of clicks alone, whose lists were sampled and never shown.
        """
        list_counts = self.period(split).list_lengths
        length = int(list_counts.argmax())
        is_usual = list_counts[length] > list_counts.sum() / 2 and not self.dataset["clicks_only"]
        return length if is_usual else None

    def new_users(self, count: int, rng: np.random.Generator) -> Population:
        """Draw ``count`` generated users or, where there are none, logged training users."""
        return (self.generated or self.period("train").population).drawn(count, rng)
