"""This module adds users to the training part of a log (section 4.4 of the paper), and changes nothing else.

A *row* is an impression's index in the log. ``log.reader`` gives each impression's reader, ``log.histories`` has a
list for each reader, and ``split.part`` gives each impression's index into ``PARTS``: "train", "valid" or "test". A
simulator's *catalogue* holds its articles, with their table as ``news``.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.features.fitted import vectors_fingerprint
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.borrowed_lists import borrow_lists, shuffled, simulated_labels
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generation import generate_users


@dataclass(frozen=True, eq=False)
class AddedUsers:
    """These are users to add to a log. Their impressions copy logged training impressions, with their own labels."""

    histories: Ragged  # for each added user, the articles in their history
    user: np.ndarray  # for each added impression, its user's index in ``histories``, in ascending order
    rows: np.ndarray  # for each added impression, the row of the logged impression that it copies
    labels: Ragged  # for each added impression, whether each candidate is clicked

    @classmethod
    def simulated(cls, split: Split, run: Run, count: int, settings: Settings) -> Self:
        """Draw ``count`` users from the simulator in ``run``, and simulate their clicks.

        Each user comes with a whole history, and is shown the impressions of the nearest real training user.
        """
        simulator = load_simulator(run)
        rng = np.random.default_rng([settings.seed, count])
        _require_compatible(simulator, run, split, settings)
        data = run.restore(split)[1]  # This is the log as the simulator's model reads it.
        has_same_articles = _has_same_articles(simulator, split, settings)
        if not has_same_articles:
            # The simulator keeps its networks, and takes this log's articles in place of its own.
            simulator = simulator.among(Catalogue.of(data))
        user_model = simulator.user_model
        training_rows = _real_training_rows(split)
        # This is the population of all the log's readers, each with a history and an interest vector (``vectors``).
        logged_readers = logged_users(user_model, data, np.arange(len(split.log.histories)))
        training_readers = logged_readers.take(np.unique(split.log.reader[training_rows]))

        # The users that the simulator stores have histories of its own articles, so they cannot join a log with
        # other articles. ``generated`` holds its stored generated users, and ``generator`` is the network that makes
        # such users, which not every user model has.
        if has_same_articles and (simulator.generated or not user_model.generator):
            users = simulator.new_users(count, rng)
        elif user_model.generator:
            users, _ = generate_users(user_model, data, training_readers, count, rng)
        else:
            users = training_readers.drawn(count, rng)
        # Each user gets the logged impressions of a real training user whose interest vector is near theirs.
        impressions = borrow_lists(users.vectors, logged_readers.vectors, data, training_rows, rng)

        # Both default rules click the likeliest candidates. "taste" ranks them as if all were equally popular.
        # "greedy" counts their popularity too. It suits a model that reads other readers' traffic, as one with
        # ``popularity`` or ``context`` does.
        click_rule = settings.simulated_clicks
        if not click_rule:
            click_rule = "greedy" if settings.popularity or settings.context else "taste"
        labels = simulated_labels(simulator, data, users, impressions, rng, click_rule)
        return cls(users.histories, impressions.user, impressions.rows, labels)

    @classmethod
    def resampled(cls, split: Split, count: int, rng: np.random.Generator) -> Self:
        """Draw ``count`` real training readers with replacement, each with their logged history and clicks."""
        log = split.log
        rows = _real_training_rows(split)
        rows_by_reader = rows[np.argsort(log.reader[rows], kind="stable")]
        readers, impression_counts = np.unique(log.reader[rows_by_reader], return_counts=True)
        drawn = rng.integers(len(readers), size=count)
        copied_rows = Ragged.from_lengths(rows_by_reader, impression_counts).take(drawn)
        return cls(
            histories=log.histories.take(readers[drawn]),
            user=copied_rows.owners(),
            rows=copied_rows.values,
            labels=log.labels.take(copied_rows.values),
        )

    def clicking_at_random(self, rng: np.random.Generator) -> Self:
        """Return these users with random clicks and histories, as a control that holds no preferences.

        Each impression keeps its number of clicks. The articles of all histories are shuffled among the users,
        and each history keeps its length.
        """
        histories = self.histories.like(rng.permutation(self.histories.values))
        return replace(self, histories=histories, labels=shuffled(self.labels, rng))

    def added_to(self, split: Split) -> Split:
        """Return a copy of ``split`` with these users and their impressions appended, and marked as simulated.

        An added impression has the time, the candidates and the part of the logged one that it copies.
        """
        log = split.log
        count = len(self.histories)
        user_ids, impression_ids = self._new_ids(log.user_ids)
        # Each added user is one new reader. Both are numbered on from the log's last.
        user_numbers = np.arange(count, dtype=np.int32) + len(log.user_ids)
        impression_readers = self.user + np.int32(len(log.histories))

        # Added impressions have no record of reading times or positions.
        unmeasured = self.labels.like(np.full(len(self.labels.values), np.nan, np.float32))
        measures: dict[str, Any] = {
            name: Ragged.concatenate([logged, unmeasured]) for name, logged in log.measures.items()
        }
        # ``input_rows`` holds each candidate's row in the user's table, by which scores are handed back in order.
        if log.input_rows is not None:
            measures["input_rows"] = Ragged.concatenate([log.input_rows, log.input_rows.take(self.rows)])
        # ``in_valid`` and ``in_dev`` mark the impressions that came from the log's validation file and test file.
        in_valid = None
        if log.in_valid is not None:
            in_valid = np.concatenate([log.in_valid, log.in_valid[self.rows]])

        # Added users take part in no A/B test, and have the attributes of the impressions that they copy.
        if log.arms is not None:
            measures["arms"] = pa.concat_arrays([log.arms, pa.repeat("", len(self.rows))])
        if log.user_attributes is not None:
            measures["user_attributes"] = log.user_attributes.take(np.append(np.arange(len(log)), self.rows))

        augmented_log = replace(
            log,
            user_ids=pa.concat_arrays([log.user_ids, user_ids]),
            simulated=np.concatenate([log.simulated, np.ones(count, bool)]),
            reader_user=np.concatenate([log.reader_user, user_numbers]),
            histories=Ragged.concatenate([log.histories, self.histories]),
            impression_ids=pa.concat_arrays([log.impression_ids, impression_ids]),
            reader=np.concatenate([log.reader, impression_readers]),
            time=np.concatenate([log.time, log.time[self.rows]]),
            in_dev=np.concatenate([log.in_dev, log.in_dev[self.rows]]),
            candidates=Ragged.concatenate([log.candidates, log.candidates.take(self.rows)]),
            labels=Ragged.concatenate([log.labels, self.labels]),
            in_valid=in_valid,
            **measures,
        )
        return replace(split, log=augmented_log, part=np.concatenate([split.part, split.part[self.rows]]))

    def _new_ids(self, logged_user_ids: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Return ids for the added users, such as "sim7", and for their impressions, such as "sim7-1".

        The prefix gains underscores until no logged user's id starts with it.
        """
        prefix = "sim"
        while any(user_id.startswith(prefix) for user_id in logged_user_ids.to_pylist()):
            prefix += "_"
        user_ids = np.array([f"{prefix}{number + 1}" for number in range(len(self.histories))])
        index_within_user = positions(np.bincount(self.user))
        impression_ids = [
            f"{user_id}-{index + 1}"
            for user_id, index in zip(user_ids[self.user], index_within_user, strict=True)
        ]
        return pa.array(user_ids, pa.string()), pa.array(impression_ids, pa.string())


def _real_training_rows(split: Split) -> np.ndarray:
    """Return the rows of the training impressions, without those of users who were added to the log."""
    rows = split.rows("train")
    return rows[split.log.real[rows]]


def _identifying_column(settings: Settings) -> str:
    """Return the column by which the articles of two logs are matched: the title or, without text, the id."""
    return "title" if settings.reads_text else "item_id"


def _has_same_articles(simulator: Simulator, split: Split, settings: Settings) -> bool:
    """Return whether the simulator's catalogue and the log list the same articles in the same order."""
    column = _identifying_column(settings)
    return bool(simulator.catalogue.news[column].equals(split.log.news[column]))


def _require_compatible(simulator: Simulator, run: Run, split: Split, settings: Settings) -> None:
    """Raise an ``InputError`` if the simulator cannot read the log's articles, or may leak its held-out days."""
    _require_same_text_model(run, settings)
    # With text or with supplied vectors (``news_vectors``), a model has a vector for an article that is new to it.
    reads_new_articles = settings.reads_text or settings.news_vectors
    if not (reads_new_articles or _has_same_articles(simulator, split, settings)):
        raise InputError(
            f"The simulator {run.path} knows other news than {split.log.name} has, and without text it cannot "
            "read new ones. Train it on this log."
        )
    _require_no_leak(simulator, run, split, settings)


def _require_same_text_model(run: Run, settings: Settings) -> None:
    """Raise an ``InputError`` unless ``settings`` name the text model or vectors that ``run`` was trained with."""
    if run.settings.finetune_steps:
        # Fine-tuning changes the text model, so only the model that it started from can be compared.
        is_same = run.settings.text_model == settings.text_model
    else:
        is_same = run.result["text_fingerprint"] == vectors_fingerprint(settings)
    if not is_same:
        raise InputError(
            f"The simulator {run.path} was trained with another text model, "
            f"{run.settings.news_vectors or run.settings.text_model}. "
            "Pass that as --text_model or --news_vectors, or train the simulator again."
        )


def _require_no_leak(simulator: Simulator, run: Run, split: Split, settings: Settings) -> None:
    """Raise an ``InputError`` if the simulator's training days end after the first held-out impression.

    If its training saw none of the held-out articles, the user can allow it with ``--skip_checks=future``.
    """
    held_out_rows = np.flatnonzero(split.part > PARTS.index("train"))
    held_out_start = split.log.time[held_out_rows].min(initial=np.inf)
    # "training_until" is the time of the last impression that the simulator learned from.
    if run.result["training_until"] <= held_out_start:
        return

    # A later log can leak the held-out days only if its training saw their articles.
    # Articles are numbered from 1, because 0 is padding, so an article's row in a table is its number less one.
    column = _identifying_column(settings)
    catalogue = simulator.catalogue
    # These count how often each article was a candidate in training, and how often in a training user's history.
    was_trained_on = (catalogue.shown_counts + catalogue.history_counts)[1:] > 0
    trained_articles = catalogue.news[column].filter(was_trained_on)
    held_out_numbers = np.unique(split.log.candidates.take(held_out_rows).values)
    held_out_articles = split.log.news[column].take(held_out_numbers - 1)
    is_shared = pc.is_in(_letters_and_digits(held_out_articles), _letters_and_digits(trained_articles))
    if pc.any(is_shared).as_py():
        raise InputError(
            f"The simulator {run.path} was trained on days that are held out here, so its users would leak them. "
            "Train it with the same cut-offs."
        )
    # This raises an ``InputError`` with the message, unless the setting ``skip_checks`` lists "future".
    Reading(settings).refuse_unless_skipped(
        "future",
        f"The simulator {run.path} was trained on later days than those held out here. It met none of their news, "
        "but may have met the same stories.",
    )


def _letters_and_digits(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return each text's letters and digits in lower case, so that case and punctuation hide no match."""
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]", "")
