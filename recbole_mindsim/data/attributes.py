"""Turns the *attributes* of users and articles into numbers for models, and into typed columns for recommenders.

An attribute is a column that the user named in ``user_attributes`` or ``item_attributes``, such as whether a reader
subscribes. A log holds its values as text, in which a blank is "". An attribute's *codes* are the numbers that stand
for a value. They have a mean of 0 on the training days, so a value that those days lack gets zeros.
"""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.log import Log, item_attributes_of

MAX_CODES = 16
"""All attributes of users have at most this many codes together, and so have all attributes of articles."""
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_FLAG_VALUES = {"true", "false", ""}
MAX_DISTINCT_CATEGORIES = 8
"""A column of numbers with more distinct values than this is coded by their rank, and not value by value."""
MIN_OWNERS = 5
"""A value gets a code only if this many users, or articles, have it. So no code names one reader."""
_QUANTILES = np.linspace(0.05, 0.95, 10)
_MIN_DEVIATION = 0.2
"""A code is divided by its standard deviation, but by at least this, so that a rare value does not get a huge one."""


def as_numbers(values: pa.Array) -> np.ndarray:
    """Return text ``values`` as floats, with NaN for any that is no number."""
    numbers = pc.if_else(pc.match_substring_regex(values, NUMBER), values, None)
    return np.asarray(numbers.cast(pa.float64()).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Attribute:
    """How one attribute is coded. It has either ``knots``, or ``values`` with their ``shares``."""

    name: str
    kind: Literal["number", "flag", "text"]  # the type of its column in a recommender's DataFrames
    values: list[str]  # each has a code; the most frequent value is left out, since the others imply it
    shares: list[float]  # among the cells that have one of the ``values`` or the ``usual_value``
    usual_value: str  # that most frequent value
    knots: list[float]  # the ``_QUANTILES`` of an attribute that is coded by rank

    @classmethod
    def fit(cls, name: str, cells: pa.Array, owners: np.ndarray) -> Self:
        """Fit the codes to the training ``cells``. ``owners`` has the user or the article of each."""
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        indices = np.asarray(encoded.indices)
        numbers = as_numbers(encoded.dictionary)
        is_numeric = np.isfinite(numbers).sum() == len(set(distinct) - {""}) > 0
        if is_numeric and np.isfinite(numbers).sum() > MAX_DISTINCT_CATEGORIES:
            # A knot is a mean of nearby quantiles, since a single one would be some reader's exact value.
            nearby = np.nanquantile(numbers[indices], _QUANTILES[:, None] + np.linspace(-0.04, 0.04, 9))
            return cls(name, "number", [], [], "", nearby.mean(axis=1).tolist())

        shares = np.bincount(indices) / len(indices)
        owner_counts = np.bincount(np.unique(indices.astype(np.int64) << 32 | owners) >> 32)
        common = sorted(np.flatnonzero(owner_counts >= MIN_OWNERS), key=lambda i: (-shares[i], distinct[i]))
        kind: Literal["number", "flag", "text"] = "number" if is_numeric else "text"
        if set(distinct) <= _FLAG_VALUES and any(distinct):
            kind = "flag"
        usual_value = distinct[common[0]] if common else ""
        coded_shares = shares[common[1:]] / shares[common].sum()
        return cls(name, kind, [distinct[i] for i in common[1:]], coded_shares.tolist(), usual_value, [])

    def with_at_most(self, code_count: int) -> Self:
        """Return the attribute without the codes of its rarest values."""
        remaining_share = 1 - sum(self.shares[code_count:])
        shares = [share / remaining_share for share in self.shares[:code_count]]
        return replace(self, values=self.values[:code_count], shares=shares)

    @property
    def code_count(self) -> int:
        """The number of codes of one value."""
        return 1 if self.knots else len(self.values)

    def codes(self, cells: pa.Array) -> np.ndarray:
        """Return the codes [cells, code_count]."""
        if self.knots:
            # Equal knots share their mean rank. A uniform rank has a variance of one twelfth.
            knots, knot_indices = np.unique(self.knots, return_inverse=True)
            knot_ranks = np.bincount(knot_indices, _QUANTILES) / np.bincount(knot_indices)
            ranks = np.interp(as_numbers(cells), knots, knot_ranks)
            return np.nan_to_num((ranks - 0.5) * 12**0.5)[:, None]
        known_values = pa.array([*self.values, self.usual_value], pa.string())
        indices = np.asarray(pc.index_in(cells, value_set=known_values).fill_null(-1))[:, None]
        shares = np.array(self.shares)
        deviations = np.maximum(np.sqrt(shares * (1 - shares)), _MIN_DEVIATION)
        return np.asarray((indices >= 0) * ((indices == np.arange(len(shares))) - shares) / deviations)

    def typed(self, cells: pa.Array) -> np.ndarray:
        """Return ``cells`` as floats with NaN for a blank, as booleans with False for a blank, or as text."""
        if self.kind == "number":
            return as_numbers(cells)
        if self.kind == "flag":
            return np.asarray(pc.equal(cells, "true"))
        return np.asarray(cells.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Coder:
    """Codes the attributes of users, or those of articles. A column that a table lacks counts as blank."""

    attributes: tuple[Attribute, ...] = ()

    @classmethod
    def fit(cls, table: pa.Table, owners: np.ndarray) -> Self:
        """Fit the codes to the training ``table``. If there are too many, the rarest values lose theirs."""
        attributes = [
            Attribute.fit(name, table[name].combine_chunks(), owners) for name in table.column_names
        ]
        for most in range(MAX_CODES, 0, -1):
            attributes = [attribute.with_at_most(most) for attribute in attributes]
            if sum(attribute.code_count for attribute in attributes) <= MAX_CODES:
                break
        return cls(tuple(attributes))

    @property
    def code_count(self) -> int:
        """The number of codes of one row."""
        return sum(attribute.code_count for attribute in self.attributes)

    def codes(self, table: pa.Table | None, row_count: int) -> np.ndarray:
        """Return the codes [row_count, code_count] of ``table``. Those of a column that it lacks are 0."""
        columns = [np.zeros((row_count, 0))]
        for attribute in self.attributes:
            if table is not None and attribute.name in table.column_names:
                columns.append(attribute.codes(table[attribute.name].combine_chunks()))
            else:
                columns.append(np.zeros((row_count, attribute.code_count)))
        return np.hstack(columns, dtype=np.float32)

    def typed(self, table: pa.Table | None) -> dict[str, np.ndarray]:
        """Return the columns of ``table`` by name, with the types that a recommender gets."""
        if table is None:
            return {}
        present = [attribute for attribute in self.attributes if attribute.name in table.column_names]
        return {
            attribute.name: attribute.typed(table[attribute.name].combine_chunks()) for attribute in present
        }


class Coders(NamedTuple):
    """The coders of a run. One of a run without attributes has no codes."""

    users: Coder = Coder()
    items: Coder = Coder()

    @classmethod
    def fit(cls, log: Log, rows: np.ndarray) -> "Coders":
        """Fit both coders to the training impressions ``rows`` of ``log``, and to the articles that they show."""
        rows = rows[log.real[rows]]
        users = items = Coder()
        if log.user_attributes is not None:
            users = Coder.fit(log.user_attributes.take(rows), log.user[rows])
        if (table := item_attributes_of(log.news)) is not None:
            shown = np.flatnonzero(np.bincount(log.candidates.take(rows).values))
            items = Coder.fit(table.take(shown - 1), shown)
        return cls(users, items)

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Coders":
        """Rebuild the coders from what ``stored`` returned. An empty dict gives those of a run without attributes."""
        return cls(
            *(Coder(tuple(Attribute(**fields) for fields in stored.get(side, ()))) for side in cls._fields)
        )

    def stored(self) -> dict[str, Any]:
        """Return the coders as plain values, which JSON can hold."""
        return {
            side: [asdict(attribute) for attribute in coder.attributes]
            for side, coder in self._asdict().items()
        }

    def article_codes(self, news: pa.Table) -> np.ndarray:
        """Return the codes of the articles in ``news``, by article number."""
        return np.pad(self.items.codes(item_attributes_of(news), len(news)), ((1, 0), (0, 0)))


def json_as_array(value: Any) -> np.ndarray:
    """Return ``value`` as the bytes of its JSON, which a file of arrays can hold."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
