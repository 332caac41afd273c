"""Gives a dataset RecBole's maps between a log's ids, which RecBole calls tokens, and their numbers."""

from functools import cached_property
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import Log
from recbole_mindsim.features.fitted import Fitted


class Tokens:
    """The part of ``NewsDataset`` that numbers users and articles. Its methods are named as in RecBole's ``Dataset``.

    The numbers are those that a ``Batch`` uses. Users without a training impression are 0 in a batch, but here they
    are numbered after the training users.
    """

    log: Log
    fitted: Fitted
    uid_field: str
    iid_field: str

    @cached_property
    def field2id_token(self) -> dict[str, np.ndarray]:
        """For the user field and the item field, the array of tokens by number. Number 0 is padding."""
        users = dict.fromkeys([*self.fitted.vocabularies["user"], *self.log.user_ids.to_pylist()])
        tokens_by_field = {self.uid_field: users, self.iid_field: self.log.news["item_id"].to_pylist()}
        return {field: np.array(["[PAD]", *tokens]) for field, tokens in tokens_by_field.items()}

    @cached_property
    def field2token_id(self) -> dict[str, dict[str, int]]:
        """For the user field and the item field, the number of every token."""
        return {
            field: {token: number for number, token in enumerate(tokens.tolist())}
            for field, tokens in self.field2id_token.items()
        }

    @property
    def user_num(self) -> int:
        """The number of users, plus one for padding."""
        return len(self.field2id_token[self.uid_field])

    @property
    def item_num(self) -> int:
        """The number of articles, plus one for padding."""
        return self.log.news_count

    def token2id(self, field: str, tokens: Any) -> Any:
        """Return the number of one token of ``field``, or an array of numbers for a sequence of tokens."""
        if np.ndim(tokens):
            return np.array([self.token2id(field, token) for token in tokens])
        self._check_field(field)
        number = self.field2token_id[field].get(str(tokens))
        if number is None:
            raise InputError(f"{self.log.name} has no {field} {excerpt(str(tokens))}.")
        return number

    def id2token(self, field: str, ids: Any) -> Any:
        """Return the tokens of ``field`` for ``ids``, which is a number, or an array or tensor of numbers."""
        self._check_field(field)
        tokens = self.field2id_token[field]
        ids = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        if ((ids < 0) | (ids >= len(tokens))).any():
            raise InputError(f"The numbers of {field} go from 0 to {len(tokens) - 1}.")
        return tokens[ids]

    def _check_field(self, field: str) -> None:
        """Raise an error unless ``field`` is RecBole's user field or its item field."""
        if field not in self.field2id_token:
            raise InputError(
                f"A news dataset numbers {self.uid_field} and {self.iid_field}, not {excerpt(field)}."
            )
