"""Blocks of impressions to a ``Log``. Every reader ends here, so every format gets the same checks."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data import limits
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.errors import InputError, excerpt


def check_ids(block: Block, column: str) -> None:
    """Ids go into space-separated lists and unquoted files."""
    if (row := first_true(pc.match_substring_regex(block[column], r'^$|[\s"]'))) is not None:
        found = excerpt(block[column][row].as_py())
        raise block.error(
            row, f"{column} is {found}; an id cannot be empty or hold a space or a quotation mark."
        )


def owner(offsets: np.ndarray, place: int) -> int:
    """The list that the flat position ``place`` is in."""
    return int(np.searchsorted(offsets, place, side="right")) - 1


class LogBuilder:
    """Collects blocks with the text columns ``impression_id``, ``user_id`` and ``history``.

    After ``use_histories``, blocks need no ``history``.
    """

    def __init__(self, news: pa.Table, news_file: str) -> None:
        self._news, self._news_file = news, news_file
        self._news_ids = news["item_id"].combine_chunks()
        self._readers: dict[str, int] = {}
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._histories: tuple[pa.Array, Ragged] | None = None

    def use_histories(self, user_ids: pa.Array, histories: Ragged) -> None:
        """The histories of the blocks from now on. Any other user has an empty one."""
        self._histories = (
            user_ids,
            Ragged(histories.values, np.append(histories.offsets, len(histories.values))),
        )
        self._readers.clear()

    def numbers(self, ids: pa.Array) -> np.ndarray:
        """The number of each news id, or 0 where there is no such news."""
        return (pc.index_in(ids, value_set=self._news_ids).fill_null(-1).to_numpy() + 1).astype(np.int32)

    def news_lists(self, block: Block, cells: pa.Array, rows: np.ndarray) -> Ragged:
        """The news in ``cells``, which stand on these ``rows`` of the block."""
        return self.numbered(block, *split_words(cells), rows)

    def numbered(self, block: Block, words: pa.Array, offsets: np.ndarray, rows: np.ndarray) -> Ragged:
        lists = Ragged(self.numbers(words), offsets)
        if (place := first_true(lists.values == 0)) is not None:
            raise self.unknown_news(block, rows[owner(offsets, place)], words[place].as_py())
        return lists

    def unknown_news(self, block: Block, row: int, news_id: str) -> InputError:
        return block.error(row, f"news {excerpt(news_id)} has no row in {self._news_file}.")

    def add(self, block: Block, candidates: Ragged, labels: np.ndarray) -> None:
        check_ids(block, "impression_id")
        check_ids(block, "user_id")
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
            histories = lists.take(
                np.asarray(
                    pc.index_in(block["user_id"].take(rows), value_set=user_ids).fill_null(len(user_ids))
                )
            )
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
        in_dev: np.ndarray,
        entity_vectors: dict[str, np.ndarray],
    ) -> Log:
        self._readers.clear()
        users = pa.concat_arrays(self._parts["users"]).dictionary_encode()
        candidates = Ragged.concatenate(self._parts.pop("candidates"))
        log = Log(
            name=name,
            synthetic=synthetic,
            news=self._news,
            entity_vectors=entity_vectors,
            user_ids=users.dictionary,
            simulated=np.zeros(len(users.dictionary), bool),
            reader_user=users.indices.to_numpy(),
            histories=Ragged.concatenate(self._parts.pop("histories")),
            impression_ids=pa.concat_arrays(self._parts["impression_ids"]),
            reader=np.concatenate(self._parts["reader"]),
            time=time,
            in_dev=in_dev,
            candidates=candidates,
            labels=candidates.like(np.concatenate(self._parts.pop("labels"))),
        )
        if (user := first_true(np.bincount(log.user, log.clicks.lengths) > limits.CLICKS)) is not None:
            raise InputError(
                f"User {excerpt(log.user_ids[user].as_py())} of {name} has more clicks than the limit of "
                f"{limits.CLICKS:,}. If that is a crawler or a shared id, take it out."
            )
        return log
