"""Shows logged lists to readers again. Fitting, ``fidelity`` and augmentation all go through ``replay``.

The slates are ``SubSlates``: subsets of the candidates of logged impressions. In them, ``rows`` has each slate's
impression and ``news`` its articles. ``places`` has each article's logged position, and ``repeats`` how often the
reader had ignored it before. The input ``SCORE`` is the user model's score.

A candidate's *hidden logit* comes from its article's hidden appeal and its reader's hidden taste. Here both are known
from earlier events alone, so a simulator has to come from ``with_filtered_states``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from recbole_mindsim.data.ragged import Ragged, length_groups, positions
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import SCORE, Inputs
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.subslates import SubSlates, whole_impressions
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.simulator.sampling import sample_clicks
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.interface import UserModel, Users
from recbole_mindsim.simulator.users.population import Population

_BATCH_SLATES = 2048


def logged_users(user_model: UserModel, data: NewsDataset, readers: np.ndarray) -> Population:
    """Return the log's ``readers``, who may repeat, each with their logged history and no later clicks.

    Their ``numbers`` are their rows in the trained model's table of users, with 0 for a user whom it never saw.
    """
    distinct, index = np.unique(readers, return_inverse=True)
    histories = data.log.histories.take(distinct, data.settings.MAX_ITEM_LIST_LENGTH)
    numbers = data.user_numbers[data.log.reader_user[distinct]].astype(np.int64)
    return Population(histories, user_model.encode(histories), numbers).take(index)


def fewest_clicks(data: NewsDataset) -> int:
    """Return 1 for a log that, like MIND, holds only impressions with a click, and else 0.

    Simulated clicks that are compared with such a log have to be conditioned in the same way.
    """
    return int(data.log.clicks.lengths[data.split.rows("train")].min() > 0)


@dataclass(frozen=True, eq=False)
class FreeReaders:
    """Simulated readers who go through several slates, and remember their simulated clicks and not the logged ones."""

    users: Users
    memory: Memory  # their traces
    members: np.ndarray  # for each reader, the member of the response's ensemble that they respond by
    tastes: np.ndarray  # [readers, features]: the hidden taste that each has drawn
    reader_of_slate: np.ndarray  # in ascending order; each reader's slates are in the order of time


@dataclass(frozen=True, eq=False)
class ReplayBatch:
    """Some of the slates of a replay, with their readers in the state just before them."""

    data: NewsDataset
    slates: SubSlates  # all slates of the replay
    indices: np.ndarray  # which of them are in this batch
    users: Users
    user_rows: np.ndarray  # [batch, copies]: the rows in ``users`` of each slate's reader and their copies
    free_readers: FreeReaders | None

    @cached_property
    def rows(self) -> np.ndarray:
        """The logged impression that each slate is a part of."""
        return self.slates.rows[self.indices]

    @cached_property
    def articles(self) -> np.ndarray:
        """The slates [batch, positions], padded with 0."""
        return self.slates.news.padded(self.indices)

    @cached_property
    def value_indices(self) -> np.ndarray:
        """Where the batch's articles lie in ``slates.news.values``, in the order of ``articles[articles > 0]``."""
        return self.slates.news.places(self.indices)

    @cached_property
    def scores(self) -> np.ndarray:
        """The user model's scores [batch, positions] before any click."""
        return self.users.scores(self.user_rows[:, 0], self.articles).cpu().numpy()

    @cached_property
    def inputs(self) -> Inputs:
        """The inputs of the response networks."""
        memory = (self.free_readers.memory, self.user_rows[:, 0]) if self.free_readers else None
        inputs = self.data.signals.inputs(
            self.rows, self.articles, self.slates.places.padded(self.indices), memory
        )
        inputs.candidates[..., SCORE.start] = self.scores
        return inputs

    def expected_hidden_logits(self, simulator: Simulator) -> np.ndarray:
        """Return the hidden logits [batch, positions] that best predict the logged readers' clicks."""
        filtered = simulator.filtered
        assert filtered
        return filtered.hidden_logits(self.rows, self.articles, filtered.tastes(self.rows)).log_mean_exp

    def drawn_hidden_logits(self, simulator: Simulator, rng: np.random.Generator) -> np.ndarray:
        """Draw the hidden logits [copies, batch, positions] from what earlier events say about them.

        A reader has one taste for their whole slate. Drawn for each candidate apart, it would give too many clicks.
        """
        filtered = simulator.filtered
        assert filtered
        copies = self.user_rows.shape[1]
        if self.free_readers:
            tastes = self.free_readers.tastes[self.user_rows.T]
        else:
            tastes = filtered.tastes(self.rows).draws(copies, rng)
        appeals = filtered.appeals(
            self.articles, self.data.log.time[self.rows], self.data.horizons[self.rows]
        )
        likings = filtered.features[self.articles] @ tastes.transpose(1, 2, 0)
        return np.asarray(appeals.draws(copies, rng) + likings.transpose(2, 0, 1))

    def sample_clicks(
        self,
        simulator: Simulator,
        rng: np.random.Generator,
        min_clicks: int = 0,
        list_length: float | None = None,
        times_ignored: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw whether each copy of each reader clicks each article, as [batch, copies, positions].

        Free readers remember the result. Nobody stops before ``min_clicks`` clicks. Each slate is treated as a part of
        a list of ``list_length`` articles, by default the logged list. ``times_ignored`` [batch, positions] replaces
        the log's counts of earlier showings without a click.
        """
        batch_size, copies = self.user_rows.shape
        log = self.data.log
        if times_ignored is None:
            times_ignored = self.slates.repeats.padded(self.indices)
        members = self.free_readers.members[self.user_rows[:, 0]] if self.free_readers else None
        hidden_logits = self.drawn_hidden_logits(simulator, rng)
        offsets = logit_offsets(simulator, self.inputs, times_ignored, hidden_logits, members)
        list_lengths = np.full(batch_size, list_length or log.candidates.lengths[self.rows], np.float32)
        order = sample_clicks(
            simulator.choice,
            self.users,
            self.user_rows.ravel(),
            self.articles.repeat(copies, axis=0),
            self.scores.repeat(copies, axis=0),
            offsets.swapaxes(0, 1).reshape(batch_size * copies, -1),
            list_lengths.repeat(copies),
            step_keys=rng.integers(2**63, size=batch_size * copies, dtype=np.uint64),
            min_clicks=min_clicks,
        ).order
        if self.free_readers:
            clicked_articles = np.where(order > 0, self.articles, 0)
            _remember_clicks(
                simulator,
                self.free_readers.memory,
                self.user_rows[:, 0],
                log.time[self.rows],
                clicked_articles,
            )
        return order.reshape(batch_size, copies, -1) > 0


def replay(
    user_model: UserModel,
    data: NewsDataset,
    slates: SubSlates,
    readers: Population | FreeReaders | None = None,
    copies: int = 1,
) -> Iterator[ReplayBatch]:
    """Yield ``slates``, which are parts of the log's impressions, in batches of about equal lengths.

    By default each slate meets its logged reader, who has made their real clicks until then. That reader is repeated
    ``copies`` times, for independent draws. ``readers`` may be the ``logged_users`` of all the log's readers, which
    spares encoding them again. If they are ``FreeReaders``, all first slates come first, then all second ones, and the
    caller samples each batch's clicks.
    """
    if isinstance(readers, FreeReaders):
        turns = positions(np.bincount(readers.reader_of_slate))
        for turn in range(turns.max() + 1):
            in_turn = np.flatnonzero(turns == turn)
            for group in length_groups(slates.news.lengths[in_turn], _BATCH_SLATES):
                user_rows = readers.reader_of_slate[in_turn[group], None]
                yield ReplayBatch(data, slates, in_turn[group], readers.users, user_rows, readers)
        return

    logged_readers = data.log.reader[slates.rows]
    population = (
        logged_users(user_model, data, logged_readers) if readers is None else readers.take(logged_readers)
    )
    # A slate's cost grows with its length, and with the number of its reader's earlier clicks in the log.
    work = slates.news.lengths + data.past.seen[slates.rows]
    for indices in length_groups(work, max(1, _BATCH_SLATES // copies)):
        copied = indices.repeat(copies)
        users = user_model.at_impressions(population.take(copied), data.past, slates.rows[copied])
        yield ReplayBatch(data, slates, indices, users, np.arange(len(copied)).reshape(-1, copies), None)


def logit_offsets(
    simulator: Simulator,
    inputs: Inputs,
    times_ignored: np.ndarray,
    hidden_logits: np.ndarray,
    members: np.ndarray | None = None,
) -> np.ndarray:
    """Return all of the click logits [lists, articles] but the part from the user model's scores.

    ``hidden_logits`` may have a first axis for several draws, and then the result has it too. ``members`` names each
    list's member of the response's ensemble. Without it, the members' mean is taken.
    """
    outputs = network_outputs(simulator.response.clicks, inputs)
    response = outputs.mean(axis=0) if members is None else outputs[members, np.arange(len(members))]
    candidate_inputs = torch.from_numpy(inputs.candidates)
    offsets = simulator.choice.offsets(
        candidate_inputs,
        scores=candidate_inputs[..., SCORE.start],
        hidden_logits=torch.tensor(hidden_logits, dtype=torch.float32),
        repeats=torch.tensor(times_ignored),
        response=torch.from_numpy(response),
    )
    return offsets.numpy()


def first_click_logits(
    simulator: Simulator, inputs: Inputs, times_ignored: np.ndarray, hidden_logits: np.ndarray
) -> np.ndarray:
    """Return each article's logit [lists, articles] of being the first click, with the mean response.

    ``sharpness`` is the choice model's fitted factor on the user model's scores.
    """
    from_scores = simulator.choice.sharpness.item() * inputs.candidates[..., SCORE.start]
    return np.asarray(from_scores + logit_offsets(simulator, inputs, times_ignored, hidden_logits))


def _remember_clicks(
    simulator: Simulator, memory: Memory, rows: np.ndarray, times: np.ndarray, clicks: np.ndarray
) -> None:
    """Add simulated clicks to the readers' traces, each as read for as long as its text predicts.

    ``clicks`` [rows, positions] holds the numbers of the clicked articles, and 0 elsewhere.

    An article's *length* is what it adds to the logarithm of a reading time. If the log has no slates without a click
    (``has_empty_slates``), the traces do not count such a slate either, so that they match those of the fit.
    """
    # The columns are the clicks' length by text, their length by other readers, and the reader's surplus over those.
    reading = np.zeros((len(rows), 3))
    if simulator.reading:
        reading[:, 0] = simulator.catalogue.news_vectors[clicks].sum(axis=1) @ simulator.reading.by_text
    would_be_logged = clicks.any(axis=1) | bool(simulator.response.has_empty_slates)
    memory.add_slates(rows, times, clicks, reading, would_be_logged)


def logged_logits(simulator: Simulator, data: NewsDataset, rows: np.ndarray) -> Ragged:
    """Return each candidate's logit of being the first click in the impressions ``rows``, from earlier events alone."""
    slates = whole_impressions(data.log, rows)
    logits = np.zeros(len(slates.news.values))
    for batch in replay(simulator.user_model, data, slates):
        expected_logits = batch.expected_hidden_logits(simulator)
        batch_logits = first_click_logits(
            simulator, batch.inputs, slates.repeats.padded(batch.indices), expected_logits
        )
        logits[batch.value_indices] = batch_logits[batch.articles > 0]
    return slates.news.like(logits)


def click_shares(
    simulator: Simulator,
    data: NewsDataset,
    readers: Population,
    slates: SubSlates,
    draws: int,
    rng: np.random.Generator,
    list_length: float | None = None,
    min_clicks: int = 0,
) -> Ragged:
    """Return for each article of ``slates`` the share of ``draws`` in which its logged reader is simulated to click it.

    ``readers`` is as for ``replay``, and the last two arguments are as for ``ReplayBatch.sample_clicks``.
    """
    shares = np.zeros(len(slates.news.values))
    for batch in replay(simulator.user_model, data, slates, readers, copies=draws):
        is_clicked = batch.sample_clicks(simulator, rng, min_clicks, list_length)
        shares[batch.value_indices] = is_clicked.mean(axis=1)[batch.articles > 0]
    return slates.news.like(shares)
