"""Blocks of impressions to a ``Log``. Every reader ends here, so every format gets the same checks."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.checks import times_of_good_rows
from recbole_mindsim.data.formats.ids import check_ids, places_in
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.table import Block, first_true


def owner(offsets: np.ndarray, place: int) -> int:
    """The list that the flat position ``place`` is in."""
    return int(np.searchsorted(offsets, place, side="right")) - 1


class LogBuilder:
    """Collects blocks with the text columns ``impression_id``, ``user_id`` and ``history``.

    After ``use_histories``, blocks need no ``history``.
    """

    def __init__(self, items: Items, reading: Reading) -> None:
        self.items, self._reading = items, reading
        self._readers: dict[str, int] = {}
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._histories: tuple[pa.Array, Ragged] | None = None

    def times_of_file(self, is_mind: bool = False) -> np.ndarray:
        """For ``finish``: those of the blocks since the last call, which had a column ``time``."""
        blocks = self._parts.pop("of this file")
        columns = {name: pa.concat_arrays([block[name] for block in blocks]) for name in ("user", "time")}
        whole = replace(blocks[0], columns=columns, lines=np.concatenate([block.lines for block in blocks]))
        return times_of_good_rows(whole, self._reading, is_mind)

    def use_histories(self, user_ids: pa.Array, histories: Ragged) -> None:
        """The histories of the blocks from now on. Any other user has an empty one."""
        self._histories = (
            user_ids,
            Ragged(histories.values, np.append(histories.offsets, len(histories.values))),
        )
        self._readers.clear()

    def news_lists(self, block: Block, cells: pa.Array, rows: np.ndarray) -> Ragged:
        """The news in ``cells``, which stand on these ``rows`` of the block."""
        return self.numbered(block, *split_words(cells), rows)

    def numbered(self, block: Block, words: pa.Array, offsets: np.ndarray, rows: np.ndarray) -> Ragged:
        lists = Ragged(self.items.numbers(words), offsets)
        if not self.items.drops and (place := first_true(lists.values == 0)) is not None:
            raise self.items.missing(block, rows[owner(offsets, place)], words[place].as_py())
        return lists

    def add(
        self,
        block: Block,
        candidates: Ragged,
        labels: np.ndarray,
        seconds: np.ndarray | None = None,
        positions: np.ndarray | None = None,
    ) -> None:
        """``labels``, ``seconds`` of reading and ``positions`` have an entry for each candidate."""
        check_ids(block, "impression_id")
        check_ids(block, "user_id", may_be_empty=True)  # that is a bad row
        if (row := first_true(candidates.lengths == 0)) is not None:
            raise block.error(row, "the impression has no candidates.")
        if (row := first_true(candidates.lengths > limits.CANDIDATES)) is not None:
            raise block.error(row, f"more candidates than the limit of {limits.CANDIDATES:,}.")
        unlabelled = np.add.reduceat(labels == UNLABELLED, candidates.offsets[:-1], dtype=np.int32)
        if (row := first_true((unlabelled > 0) & (unlabelled < candidates.lengths))) is not None:
            raise block.error(row, "some candidates have a label and some have none.")
        self._parts["reader"].append(self._reader_numbers(block))
        self._parts["impression_ids"].append(block["impression_id"])
        self._parts["candidates"].append(candidates)
        self._parts["labels"].append(labels)
        if "time" in block.columns:
            self._parts["of this file"].append(
                replace(block, columns={"user": block["user_id"], "time": block["time"]})
            )
        self._parts["seconds"].append(seconds)
        self._parts["positions"].append(positions)

    def _reader_numbers(self, block: Block) -> np.ndarray:
        """Number the distinct pairs of user and history, and parse only the new ones."""
        keys = pc.binary_join_element_wise(block["user_id"], block["history"], "\t").dictionary_encode()
        known, index = sum(map(len, self._parts["users"])), keys.indices.to_numpy()
        earlier = known - len(self._readers)
        distinct = keys.dictionary.to_numpy(zero_copy_only=False)
        numbers = np.array(
            [self._readers.setdefault(key, earlier + len(self._readers)) for key in distinct], np.int32
        )
        rows = np.unique(index, return_index=True)[1][numbers >= known]
        if self._histories:
            user_ids, lists = self._histories
            places = places_in(user_ids, block["user_id"].take(rows))
            histories = lists.take(np.where(places < 0, len(user_ids), places))
        else:
            histories = self.news_lists(block, block["history"].take(rows), rows)
        if (new := first_true(histories.lengths > limits.HISTORY)) is not None:
            raise block.error(rows[new], f"a longer history than the limit of {limits.HISTORY:,} clicks.")
        self._parts["histories"].append(histories)
        self._parts["users"].append(block["user_id"].take(rows))
        return numbers[index]

    def finish(
        self,
        name: str,
        synthetic: bool,
        time: np.ndarray,
        part: np.ndarray,
        entity_vectors: dict[str, np.ndarray],
    ) -> Log:
        """``part`` says which file each impression came from: 0 for train, 1 for valid, 2 for test or dev.

        An impression whose ``time`` is NaN is left out.
        """
        self._readers.clear()
        users = pa.concat_arrays(self._parts["users"]).dictionary_encode()
        sizes = [len(labels) for labels in self._parts["labels"]]
        candidates = Ragged.concatenate(self._parts.pop("candidates"))
        log = Log(
            name=name,
            synthetic=synthetic,
            news=self.items.table.combine_chunks(),
            entity_vectors=entity_vectors,
            user_ids=users.dictionary,
            simulated=np.zeros(len(users.dictionary), bool),
            reader_user=users.indices.to_numpy(),
            histories=Ragged.concatenate(self._parts.pop("histories")),
            impression_ids=pa.concat_arrays(self._parts["impression_ids"]),
            reader=np.concatenate(self._parts["reader"]),
            time=time,
            in_dev=part == 2,
            in_valid=part == 1 if (part == 1).any() else None,
            seconds=self._measure("seconds", candidates, sizes),
            positions=self._measure("positions", candidates, sizes),
            candidates=candidates,
            labels=candidates.like(np.concatenate(self._parts.pop("labels"))),
        )
        if np.isnan(time).any():
            log = _without_users_of_bad_rows(log.take(np.flatnonzero(np.isfinite(time))))
        if self.items.dropped:
            log = self._without_missing_news(log)
        if (user := first_true(np.bincount(log.user, log.clicks.lengths) > limits.CLICKS)) is not None:
            raise InputError(
                f"User {excerpt(log.user_ids[user].as_py())} of {name} has more clicks than the limit of "
                f"{limits.CLICKS:,}. If that is a crawler or a shared id, take it out."
            )
        return log

    def _measure(self, name: str, candidates: Ragged, sizes: list[int]) -> Ragged | None:
        parts = self._parts.pop(name)
        if all(part is None for part in parts):
            return None
        whole = [
            np.full(size, np.nan) if part is None else part for part, size in zip(parts, sizes, strict=True)
        ]
        return candidates.like(np.concatenate(whole, dtype=np.float32))

    def _without_missing_news(self, log: Log) -> Log:
        kept, read = log.candidates.values > 0, log.histories.values > 0
        smaller = replace(
            log,
            candidates=log.candidates.where(kept),
            labels=log.labels.where(kept),
            histories=log.histories.where(read),
            **{name: own.where(kept) for name, own in log.measures.items()},
        )
        rows = np.flatnonzero(smaller.candidates.lengths)
        example = excerpt(min(self.items.dropped))
        if not len(rows):
            raise InputError(f"{log.name}: no news of the log, such as {example}, is in the table of items.")
        self._reading.note(
            f"{len(self.items.dropped):,} news without a row, such as {example}, are left out: {(~kept).sum():,} "
            f"candidates, {(log.labels.values[~kept] == 1).sum():,} of them clicked, {(~read).sum():,} clicks of "
            f"histories, and {len(log) - len(rows):,} whole impressions."
        )
        return smaller.take(rows)


def _without_users_of_bad_rows(log: Log) -> Log:
    readers, reader = np.unique(log.reader, return_inverse=True)
    users, reader_user = np.unique(log.reader_user[readers], return_inverse=True)
    return replace(
        log,
        user_ids=log.user_ids.take(users),
        simulated=log.simulated[users],
        reader_user=reader_user.astype(np.int32),
        histories=log.histories.take(readers),
        reader=reader.astype(np.int32),
    )
