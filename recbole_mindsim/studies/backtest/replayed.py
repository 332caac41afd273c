"""Forecasts the arms of a past test without their recommenders, by showing their logged slates to simulated readers.

Each reader starts as they were when the test began, and from there remembers only simulated clicks. The articles'
hidden states rest on the days before the test and on the control arm. The readers' rest on the days before it alone,
so that all arms' readers are equally well known. ``simulator/reader/hidden.py`` explains those states.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mindsim.core.processes import map_on_cores
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.subslates import SubSlates, whole_impressions
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.hidden_states import smoothed_states
from recbole_mindsim.simulator.reader.filtered import FilteredStates
from recbole_mindsim.simulator.reader.fit_reading import with_reading_times
from recbole_mindsim.simulator.reader.hidden import Posterior, history_summaries
from recbole_mindsim.simulator.reader.replications import Replication
from recbole_mindsim.simulator.replay import FreeReaders, fewest_clicks, logged_users, replay
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.backtest.actual import Units, slate_units
from recbole_mindsim.studies.backtest.past_test import PastTest
from recbole_mindsim.studies.compare.uncertainty import gain_errors, margins

_SLATE_DISTANCE = 1.0
"""Two arms served different readers, so their slates cannot be matched. The model's error is that of disjoint ones."""


@dataclass(frozen=True, eq=False)
class _Replay:
    """All that replaying the test's slates needs."""

    simulator: Simulator
    data: NewsDataset  # of the whole log
    slates: SubSlates  # the test's impressions without their clicks, by reader and then by time
    first_rows: np.ndarray  # each reader's first one
    states: Posterior  # of those readers

    @classmethod
    def of(cls, test: PastTest, run: Run) -> Self:
        """Prepare the simulator of ``run`` for all arms of ``test``."""
        log = test.log
        simulator = load_simulator(run)
        parts = np.where(log.time < test.start, PARTS.index("train"), PARTS.index("test")).astype(np.int8)
        _, data = run.restore(Split(log, parts), simulator.catalogue.news_vectors.copy())
        data = data.with_traffic_of(np.isin(np.arange(len(log)), test.known_rows))
        data, _ = with_reading_times(data, simulator.reading)
        rows = test.rows
        rows = rows[np.lexsort((log.time[rows], log.reader[rows]))]
        first_rows = rows[np.unique(log.reader[rows], return_index=True)[1]]
        _, (states,) = smoothed_states(simulator, data.only(test.earlier_rows), [log.user[first_rows]])
        # The real clicks must not even decide which earlier showings count as ignored, so all in the test do.
        slates = whole_impressions(test.log_without_clicks_in_test(), rows)
        return cls(simulator, data, slates, first_rows, states)

    def tastes(self, states: np.ndarray) -> np.ndarray:
        """Return the readers' hidden tastes [readers, features], given their ``states``."""
        log = self.data.log
        hidden = self.simulator.hidden
        summaries = history_summaries(
            log.histories.take(log.reader[self.first_rows]), self.simulator.features
        )
        by_attributes = hidden.attribute_tastes(self.data.signals.codes.users[self.first_rows])
        return np.asarray(hidden.tastes(summaries, states) + by_attributes)

    def covariates(self) -> np.ndarray:
        """Return, for each user of the log, how readily they are expected to click and how marked their taste is."""
        tastes = self.tastes(self.states.means)
        covariates = np.zeros((len(self.data.log.user_ids), 3))
        biases = tastes[:, 0]
        covariates[self.data.log.user[self.first_rows]] = np.column_stack(
            [biases, biases**2, np.linalg.norm(tastes[:, 1:], axis=1)]
        )
        return covariates


def _simulated_clicks(prepared: _Replay, replication: Replication) -> np.ndarray:
    """Return the number of simulated clicks on each impression of the log, which is 0 outside the test."""
    data = prepared.data
    log = data.log
    first_rows = prepared.first_rows
    simulator = prepared.simulator
    state_rng = np.random.default_rng(replication.state_seed)
    (article_states,) = simulator.article_states_in(simulator.period("test")).draws(1, state_rng)
    filtered = FilteredStates.fixed(simulator.hidden, simulator.features, data, article_states)
    simulator = replace(simulator, filtered=filtered)

    users = simulator.started_users(logged_users(simulator.user_model, data, log.reader[first_rows]))
    users.read(np.arange(len(first_rows)), data.past.log_clicks(first_rows))
    readers = FreeReaders(
        users,
        data.signals.memory(first_rows),
        members=np.full(len(first_rows), replication.response),
        tastes=prepared.tastes(prepared.states.draws(1, state_rng)[0]),
        reader_of_slate=np.unique(log.reader[prepared.slates.rows], return_inverse=True)[1],
    )
    rng = np.random.default_rng(replication.luck_seed)
    clicks = np.zeros(len(log))
    for batch in replay(simulator.user_model, data, prepared.slates, readers):
        clicks[batch.rows] = batch.sample_clicks(simulator, rng, fewest_clicks(data)).sum(axis=(1, 2))
    return clicks


def replayed_gains(test: PastTest, run: Run, replications: list[Replication]) -> tuple[list[Estimate], Units]:
    """Return each treated arm's forecast gain in clicks per slate, for the average reader, and the slates as units."""
    prepared = _Replay.of(test, run)
    units = slate_units(test, prepared.covariates())
    rows = test.rows
    calls = [(replication,) for replication in replications]
    plays = [units.adjusted(clicks[rows]) for clicks in map_on_cores(_simulated_clicks, prepared, calls)]
    gains_by_play = np.array([[gain.value for gain in units.gains(clicks)] for clicks in plays])
    draws = np.array([replication.draw for replication in replications])

    # The mean of the plays still holds the luck of which slates were logged, which its own interval covers.
    mean_gains = units.gains(np.mean(plays, axis=0))
    values = np.array([gain.value for gain in mean_gains])
    from_simulator = margins(gains_by_play, draws, gain_errors(values, _SLATE_DISTANCE))
    half_widths = np.hypot(from_simulator, [gain.margin for gain in mean_gains])
    gains = [
        Estimate(value, value - width, value + width)
        for value, width in zip(values, half_widths, strict=True)
    ]
    return gains, units
