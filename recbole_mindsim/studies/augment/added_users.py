"""Adds users to the training split of a log (section 4.4 of the paper). Nothing else in the split changes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.fitted import vectors_fingerprint
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.fitting.generated_users import generate_users
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.replay import borrow_lists, shuffled, simulated_labels
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue


@dataclass(frozen=True, eq=False)
class AddedUsers:
    """Users to add. Each is shown copies of logged training impressions."""

    histories: Ragged  # a list for each user
    user: np.ndarray  # for each of their impressions, ascending
    rows: np.ndarray  # the logged impression that it copies
    labels: Ragged

    @classmethod
    def simulated(cls, split: Split, run: Run, count: int, settings: Settings) -> Self:
        """The simulator's users, with whole histories and the lists of their nearest real training user."""
        simulator = load_simulator(run)
        rng = np.random.default_rng([settings.seed, count])
        _check_fit(simulator, run, split, settings)
        data, is_own_news = run.restore(split)[1], _knows_the_news(simulator, split, settings)
        simulator = simulator if is_own_news else simulator.among(Catalogue.of(data))
        real = logged_users(simulator.user_model, data, np.arange(len(split.log.histories)))
        training = real.take(np.unique(split.log.reader[_real_training_rows(split)]))
        if is_own_news and (simulator.generated or not simulator.user_model.generator):
            users = simulator.new_users(count, rng)
        elif simulator.user_model.generator:
            users = generate_users(simulator.user_model, data, training, count, rng)[0]
        else:
            users = training.drawn(count, rng)
        lists = borrow_lists(users.vectors, real.vectors, data, _real_training_rows(split), rng)
        clicks = settings.simulated_clicks or (
            "greedy" if settings.popularity or settings.context else "taste"
        )
        labels = simulated_labels(simulator, data, users, lists, rng, clicks)
        return cls(users.histories, lists.user, lists.rows, labels)

    @classmethod
    def resampled(cls, split: Split, count: int, rng: np.random.Generator) -> Self:
        """Real training users drawn again, with their own histories and clicks."""
        log, rows = split.log, _real_training_rows(split)
        rows = rows[np.argsort(log.reader[rows], kind="stable")]
        readers, counts = np.unique(log.reader[rows], return_counts=True)
        drawn = rng.integers(len(readers), size=count)
        lists = Ragged.from_lengths(rows, counts).take(drawn)
        return cls(
            log.histories.take(readers[drawn]), lists.owners(), lists.values, log.labels.take(lists.values)
        )

    def clicking_at_random(self, rng: np.random.Generator) -> Self:
        """Also in their histories, which are dealt out again."""
        histories = self.histories.like(rng.permutation(self.histories.values))
        return replace(self, histories=histories, labels=shuffled(self.labels, rng))

    def added_to(self, split: Split) -> Split:
        log, count = split.log, len(self.histories)
        prefix = "sim"
        while any(name.startswith(prefix) for name in log.user_ids.to_pylist()):
            prefix += "_"
        users = np.array([f"{prefix}{number + 1}" for number in range(count)])
        impressions = [
            f"{user}-{turn + 1}"
            for user, turn in zip(users[self.user], positions(np.bincount(self.user)), strict=True)
        ]
        unmeasured = self.labels.like(np.full(len(self.labels.values), np.nan, np.float32))
        measures: dict[str, Any] = {
            name: Ragged.concatenate([own, unmeasured]) for name, own in log.measures.items()
        }
        larger = replace(
            log,
            user_ids=pa.concat_arrays([log.user_ids, pa.array(users, pa.string())]),
            simulated=np.concatenate([log.simulated, np.ones(count, bool)]),
            reader_user=np.concatenate(
                [log.reader_user, np.arange(count, dtype=np.int32) + len(log.user_ids)]
            ),
            histories=Ragged.concatenate([log.histories, self.histories]),
            impression_ids=pa.concat_arrays([log.impression_ids, pa.array(impressions, pa.string())]),
            reader=np.concatenate([log.reader, self.user + np.int32(len(log.histories))]),
            time=np.concatenate([log.time, log.time[self.rows]]),
            in_dev=np.concatenate([log.in_dev, log.in_dev[self.rows]]),
            candidates=Ragged.concatenate([log.candidates, log.candidates.take(self.rows)]),
            labels=Ragged.concatenate([log.labels, self.labels]),
            in_valid=None
            if log.in_valid is None
            else np.concatenate([log.in_valid, log.in_valid[self.rows]]),
            **measures,
        )
        return replace(split, log=larger, part=np.concatenate([split.part, split.part[self.rows]]))


def _real_training_rows(split: Split) -> np.ndarray:
    rows = split.rows("train")
    return rows[split.log.real[rows]]


def _knows_the_news(simulator: Simulator, split: Split, settings: Settings) -> bool:
    name = "title" if settings.reads_text else "item_id"
    return bool(simulator.catalogue.news[name].equals(split.log.news[name]))


def _check_fit(simulator: Simulator, run: Run, split: Split, settings: Settings) -> None:
    if run.settings.finetune_steps:
        same_text = run.settings.text_model == settings.text_model
    else:
        same_text = run.result["text_fingerprint"] == vectors_fingerprint(settings)
    if not same_text:
        raise InputError(
            f"The simulator {run.path} was trained with another text model, "
            f"{run.settings.news_vectors or run.settings.text_model}. "
            "Pass that as --text_model or --news_vectors, or train the simulator again."
        )
    if not (settings.reads_text or settings.news_vectors or _knows_the_news(simulator, split, settings)):
        raise InputError(
            f"The simulator {run.path} knows other news than {split.log.name} has, and without text it cannot "
            "read new ones. Train it on this log."
        )
    held_out = np.flatnonzero(split.part > 0)
    if run.result["training_until"] <= split.log.time[held_out].min(initial=np.inf):
        return
    # A later log can leak the held-out days only if its training met their news.
    name, known = "title" if settings.reads_text else "item_id", simulator.catalogue
    met = known.news[name].filter((known.shown_counts + known.history_counts)[1:] > 0)
    asked = split.log.news[name].take(np.unique(split.log.candidates.take(held_out).values) - 1)
    if pc.any(pc.is_in(_letters(asked), _letters(met))).as_py():
        raise InputError(
            f"The simulator {run.path} was trained on days that are held out here, so its users would leak them. "
            "Train it with the same cut-offs."
        )
    Reading(settings).doubt(
        "future",
        f"The simulator {run.path} was trained on later days than those held out here. It met none of their news, "
        "but may have met the same stories.",
    )


def _letters(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN]", "")
