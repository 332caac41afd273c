"""The policy ``"logged"``, which imitates the recommender that produced the simulator's log.

``simulator/logging_policy.py`` explains its inputs and its two scores. Each article of the site has a *slot*, and
``site.counts`` has its showings and clicks in the last hour and in the last day. The site's period has the real
log's signals for each slot at each of its *moments*.
"""

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.logging_policy import (
    EXPOSURE_SIGNALS,
    HISTORY_LENGTH,
    Candidates,
    article_inputs,
    reader_inputs,
)
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.site.histories import Histories
from recbole_mindsim.site.site import Site

_EXPOSURE_COLUMNS = [STORED_SIGNALS.index(name) for name in EXPOSURE_SIGNALS]
_CANDIDATES_PER_CALL = 50_000
"""Requests are scored in groups of about this many candidates, which bounds the memory."""


class LoggedChooser(Chooser):
    """Draws each slate as the log's recommender would have."""

    def __init__(self, view: EnvView, site: Site) -> None:
        super().__init__(view)
        simulator = site.simulator
        if not simulator.logging_policy:
            raise InputError(
                f"{simulator.name} cannot play logged, since it has not learned what its log's recommender showed. "
                "Train it again, on a log that has the articles shown, and not only the clicks."
            )
        self._policy = simulator.logging_policy
        self._knows_order = self._policy.knows_order
        self._site = site
        self._histories = Histories(site, HISTORY_LENGTH)
        self._rng = np.random.default_rng(site.replication.luck_seed)

    def slates(self, observation: Observation) -> np.ndarray:
        """Draw each waiting reader's ranking, as indices into their pool."""
        selection, order = np.moveaxis(self._scores(observation), -1, 0)
        selection = selection + self._rng.gumbel(size=selection.shape)
        ranking = self.best(selection)
        if self._knows_order:
            slates = ranking[:, : self.view.options.slate_size]
            order = np.take_along_axis(order, slates, axis=1) + self._rng.gumbel(size=slates.shape)
            slates[:] = np.take_along_axis(slates, best_slates(order, slates.shape[1]), axis=1)
        return ranking

    def _scores(self, observation: Observation) -> np.ndarray:
        """Return the policy's two scores for the waiting requests' candidates, as [requests, pool, 2]."""
        site = self._site
        catalogue = self.view.catalogue
        # The policy has learned from the counts of the log's whole audience.
        counts = site.counts[site.live_slots] / site.plan.traffic_share
        age_hours = site.articles.age_hours(site.live_slots, site.request_times.mean())
        moments = site.articles.moments(site.live_slots, site.now)
        exposures = site.plan.slots.period.signals[moments, site.live_slots][:, _EXPOSURE_COLUMNS]
        live_inputs = article_inputs(counts, exposures.astype(np.float32), age_hours)
        inputs_by_slot = np.zeros((len(site.counts), live_inputs.shape[1]), np.float32)
        inputs_by_slot[site.live_slots] = live_inputs

        histories = self._histories.of(site.rows) % len(catalogue)  # a new article has a logged one's text
        user_codes = site.plan.user_codes[site.logged_requests]
        scores = []
        group_count = min(len(site.rows), site.pool_slots.size // _CANDIDATES_PER_CALL + 1)
        for group in np.array_split(np.arange(len(site.rows)), group_count):
            articles = observation["pool"][group]
            inputs = (
                inputs_by_slot.take(site.pool_slots[group], axis=0),
                reader_inputs(catalogue, articles, observation["shown"][group], histories[group]),
            )
            candidates = Candidates.of(catalogue, articles, inputs, user_codes[group])
            scores.append(self._policy(self._policy.standardised(candidates)).numpy())
        return np.concatenate(scores)
