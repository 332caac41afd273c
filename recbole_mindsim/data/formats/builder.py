"""Assembles blocks of impressions into a ``Log``. Every parser ends here, so every format gets the same checks.

A ``Block`` is a run of a file's rows as text columns. Its ``lines`` are their line numbers, which its ``error``
names. ``Items`` is the table of articles. It turns ids into article numbers, gives 0 for an id that it lacks, and
collects those in ``missing_ids``. ``Reading`` holds the settings, and takes notes for the user.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.attribute_columns import attribute_table
from recbole_mindsim.data.formats.checks import times_of_good_rows
from recbole_mindsim.data.formats.ids import indices_in, require_valid_ids
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.log import ATTRIBUTE_PREFIX, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.table import Block, first_true


def list_containing(offsets: np.ndarray, flat_index: int) -> int:
    """Return the number of the list that holds the value at ``flat_index``, where lists begin at ``offsets``."""
    return int(np.searchsorted(offsets, flat_index, side="right")) - 1


class LogBuilder:
    """Collects blocks with a row for each impression, and the columns ``impression_id``, ``user_id`` and ``history``.

    After a call of ``use_histories``, blocks need no column ``history``. They may have an ``arm``, and the users'
    attributes.
    """

    def __init__(self, items: Items, reading: Reading) -> None:
        self.items = items
        self._reading = reading
        self._reader_numbers: dict[str, int] = {}  # by the user's id and the text of the history
        self._chunks: dict[str, list[Any]] = defaultdict(list)  # by field, a piece for each block
        self._blocks_with_times: list[Block] = []
        self._histories: tuple[pa.Array, Ragged] | None = None

    def use_histories(self, user_ids: pa.Array, histories: Ragged) -> None:
        """Give the users of all later blocks these histories. A user who is not in ``user_ids`` has an empty one."""
        with_empty_last = Ragged(histories.values, np.append(histories.offsets, len(histories.values)))
        self._histories = user_ids, with_empty_last
        self._reader_numbers.clear()

    def parse_article_lists(self, block: Block, cells: pa.Array, rows: np.ndarray) -> Ragged:
        """Return the article numbers in ``cells``, each of which holds space-separated ids.

        ``rows`` has the row of ``block`` that each cell came from, for error messages.
        """
        ids, offsets = split_words(cells)
        return self.number_article_lists(block, ids, offsets, rows)

    def number_article_lists(
        self, block: Block, ids: pa.Array, offsets: np.ndarray, rows: np.ndarray
    ) -> Ragged:
        """Return the article numbers of the flat ``ids``, as lists that begin at ``offsets``.

        ``rows`` has the row of ``block`` that each list came from, for error messages. An article that stays missing
        from the table is refused or, under ``missing_items=drop``, gets the number 0.
        """
        lists = Ragged(self.items.numbers(ids), offsets)
        if not self.items.drops_missing and (index := first_true(lists.values == 0)) is not None:
            raise self.items.missing_error(block, rows[list_containing(offsets, index)], ids[index].as_py())
        return lists

    def add(
        self,
        block: Block,
        candidates: Ragged,
        labels: np.ndarray,
        seconds: np.ndarray | None = None,
        positions: np.ndarray | None = None,
        input_rows: np.ndarray | None = None,
    ) -> None:
        """Add a block of impressions. The arrays have an entry for each candidate, as the fields of ``Log`` do.

        A label is 1, 0, or ``UNLABELLED`` where the outcome is not given. ``seconds`` holds reading times,
        ``positions`` places in the list, and ``input_rows`` each candidate's row in the user's table. Each of those
        three is None if the log does not have it.
        """
        require_valid_ids(block, "impression_id")
        require_valid_ids(block, "user_id", may_be_empty=True)  # ``times_of_file`` treats that as a bad row
        if (row := first_true(candidates.lengths == 0)) is not None:
            raise block.error(row, "the impression has no candidates.")
        if (row := first_true(candidates.lengths > limits.CANDIDATES)) is not None:
            raise block.error(row, f"more candidates than the limit of {limits.CANDIDATES:,}.")
        unlabelled = np.add.reduceat(labels == UNLABELLED, candidates.offsets[:-1], dtype=np.int32)
        if (row := first_true((unlabelled > 0) & (unlabelled < candidates.lengths))) is not None:
            raise block.error(row, "some candidates have a label and some have none.")
        self._chunks["reader"].append(self._number_readers(block))
        self._chunks["impression_ids"].append(block["impression_id"])
        self._chunks["candidates"].append(candidates)
        self._chunks["labels"].append(labels)
        self._chunks["seconds"].append(seconds)
        self._chunks["positions"].append(positions)
        self._chunks["input_rows"].append(input_rows)
        described_by = {
            name: column
            for name, column in block.columns.items()
            if name == "arm" or name.startswith(ATTRIBUTE_PREFIX)
        }
        self._chunks["descriptions"].append(replace(block, columns=described_by))
        if "time" in block.columns:
            self._blocks_with_times.append(
                replace(block, columns={"user": block["user_id"], "time": block["time"]})
            )

    def times_of_file(self, is_mind: bool = False) -> np.ndarray:
        """Parse the column ``time`` of the blocks that were added since the last call. ``finish`` takes the result.

        A file's times are parsed together, because only all of them show whether the day or the month comes first.
        With ``is_mind``, times in MIND's format are read month first. A bad row that is to be dropped gets NaN.
        """
        blocks = self._blocks_with_times
        self._blocks_with_times = []
        columns = {name: pa.concat_arrays([block[name] for block in blocks]) for name in ("user", "time")}
        whole_file = replace(
            blocks[0], columns=columns, lines=np.concatenate([block.lines for block in blocks])
        )
        return times_of_good_rows(whole_file, self._reading, is_mind)

    def _number_readers(self, block: Block) -> np.ndarray:
        """Return each row's reader, which is a distinct pair of a user and a history. New histories are stored."""
        pairs = pc.binary_join_element_wise(block["user_id"], block["history"], "\t").dictionary_encode()
        pair_of_row = pairs.indices.to_numpy()
        known_count = sum(len(user_ids) for user_ids in self._chunks["users"])
        # ``use_histories`` forgets the pairs, but the numbers go on from those that were given before.
        first_number = known_count - len(self._reader_numbers)
        numbers = np.array(
            [
                self._reader_numbers.setdefault(pair, first_number + len(self._reader_numbers))
                for pair in pairs.dictionary.to_numpy(zero_copy_only=False)
            ],
            np.int32,
        )
        first_row_of_pair = np.unique(pair_of_row, return_index=True)[1]
        new_rows = first_row_of_pair[numbers >= known_count]
        if self._histories:
            user_ids, given_histories = self._histories
            # A user without a history gets -1, and is then given the empty list that ``use_histories`` put last.
            indices = indices_in(user_ids, block["user_id"].take(new_rows))
            histories = given_histories.take(np.where(indices < 0, len(user_ids), indices))
        else:
            histories = self.parse_article_lists(block, block["history"].take(new_rows), new_rows)
        if (index := first_true(histories.lengths > limits.HISTORY)) is not None:
            raise block.error(
                new_rows[index], f"a longer history than the limit of {limits.HISTORY:,} clicks."
            )
        self._chunks["histories"].append(histories)
        self._chunks["users"].append(block["user_id"].take(new_rows))
        return numbers[pair_of_row]

    def finish(
        self,
        name: str,
        synthetic: bool,
        time: np.ndarray,
        part: np.ndarray,
        entity_vectors: dict[str, np.ndarray],
    ) -> Log:
        """Return the log of all blocks. An impression whose ``time`` is NaN is left out.

        ``part`` says which file each impression came from: 0 for train, 1 for validation, and 2 for test or dev.
        """
        self._reader_numbers.clear()
        users = pa.concat_arrays(self._chunks["users"]).dictionary_encode()
        block_sizes = [len(labels) for labels in self._chunks["labels"]]
        candidates = Ragged.concatenate(self._chunks.pop("candidates"))
        descriptions = self._chunks.pop("descriptions")
        has_arms = any("arm" in block.columns for block in descriptions)
        log = Log(
            name=name,
            synthetic=synthetic,
            news=self.items.table.combine_chunks(),
            entity_vectors=entity_vectors,
            user_ids=users.dictionary,
            simulated=np.zeros(len(users.dictionary), bool),
            reader_user=users.indices.to_numpy(),
            histories=Ragged.concatenate(self._chunks.pop("histories")),
            impression_ids=pa.concat_arrays(self._chunks["impression_ids"]),
            reader=np.concatenate(self._chunks["reader"]),
            time=time,
            in_dev=part == 2,
            in_valid=part == 1 if (part == 1).any() else None,
            seconds=self._joined_measure("seconds", candidates, block_sizes),
            positions=self._joined_measure("positions", candidates, block_sizes),
            input_rows=self._input_rows(candidates),
            user_attributes=attribute_table(descriptions),
            arms=pa.concat_arrays([block["arm"].cast(pa.string()) for block in descriptions])
            if has_arms
            else None,
            candidates=candidates,
            labels=candidates.like(np.concatenate(self._chunks.pop("labels"))),
        )
        if np.isnan(time).any():
            log = _without_idle_users(log.take(np.flatnonzero(np.isfinite(time))))
        if self.items.missing_ids:
            log = self._without_missing_articles(log)
        if (user := first_true(np.bincount(log.user, log.clicks.lengths) > limits.CLICKS)) is not None:
            raise InputError(
                f"User {excerpt(log.user_ids[user].as_py())} of {name} has more clicks than the limit of "
                f"{limits.CLICKS:,}. If that is a crawler or a shared id, take it out."
            )
        return log

    def _joined_measure(self, name: str, candidates: Ragged, block_sizes: list[int]) -> Ragged | None:
        """Return the field ``name``, which is "seconds" or "positions", for all blocks. It is None if no block has it.

        A block without it gets NaN. ``block_sizes`` holds the number of candidates in each block.
        """
        chunks = self._chunks.pop(name)
        if all(chunk is None for chunk in chunks):
            return None
        filled = [
            np.full(size, np.nan) if chunk is None else chunk
            for chunk, size in zip(chunks, block_sizes, strict=True)
        ]
        return candidates.like(np.concatenate(filled, dtype=np.float32))

    def _input_rows(self, candidates: Ragged) -> Ragged | None:
        """Join the pieces of ``input_rows``. Return None where the log is in the order of the input anyway."""
        chunks = self._chunks.pop("input_rows")
        if chunks[0] is None:
            return None
        rows = np.concatenate(chunks)
        return None if (np.diff(rows) > 0).all() else candidates.like(rows)

    def _without_missing_articles(self, log: Log) -> Log:
        """Take the articles without a row out of the lists and histories, and drop the impressions left empty."""
        is_kept = log.candidates.values > 0
        is_kept_in_history = log.histories.values > 0
        # The optional fields are the reading times, positions and input rows, which must stay aligned with the
        # candidates.
        smaller = replace(
            log,
            candidates=log.candidates.where(is_kept),
            labels=log.labels.where(is_kept),
            histories=log.histories.where(is_kept_in_history),
            **{name: lists.where(is_kept) for name, lists in log.optional_candidate_fields.items()},
        )
        rows = np.flatnonzero(smaller.candidates.lengths)
        example = excerpt(min(self.items.missing_ids))
        if not len(rows):
            raise InputError(f"{log.name}: no news of the log, such as {example}, is in the table of items.")
        self._reading.note(
            f"{len(self.items.missing_ids):,} news without a row, such as {example}, are left out: "
            f"{(~is_kept).sum():,} candidates, {(log.labels.values[~is_kept] == 1).sum():,} of them clicked, "
            f"{(~is_kept_in_history).sum():,} clicks of histories, and {len(log) - len(rows):,} whole impressions."
        )
        return smaller.take(rows)


def _without_idle_users(log: Log) -> Log:
    """Return ``log`` without the readers and users that have no impression, and with the others numbered anew."""
    readers, reader_of_impression = np.unique(log.reader, return_inverse=True)
    users, user_of_reader = np.unique(log.reader_user[readers], return_inverse=True)
    return replace(
        log,
        user_ids=log.user_ids.take(users),
        simulated=log.simulated[users],
        reader_user=user_of_reader.astype(np.int32),
        histories=log.histories.take(readers),
        reader=reader_of_impression.astype(np.int32),
    )
