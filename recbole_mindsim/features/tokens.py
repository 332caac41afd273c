"""RecBole's maps between a log's ids, which it calls tokens, and numbers."""

from functools import cached_property
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import Log
from recbole_mindsim.features.fitted import Fitted


class Tokens:
    """Numbers are those of a ``Batch``. The users who have none there come after the training users."""

    log: Log
    fitted: Fitted
    uid_field: str
    iid_field: str

    @cached_property
    def field2id_token(self) -> dict[str, np.ndarray]:
        users = dict.fromkeys([*self.fitted.vocabularies["user"], *self.log.user_ids.to_pylist()])
        tokens = {self.uid_field: users, self.iid_field: self.log.news["item_id"].to_pylist()}
        return {field: np.array(["[PAD]", *own]) for field, own in tokens.items()}

    @cached_property
    def field2token_id(self) -> dict[str, dict[str, int]]:
        return {
            field: {token: number for number, token in enumerate(tokens.tolist())}
            for field, tokens in self.field2id_token.items()
        }

    @property
    def user_num(self) -> int:
        return len(self.field2id_token[self.uid_field])

    @property
    def item_num(self) -> int:
        return self.log.news_count

    def token2id(self, field: str, tokens: Any) -> Any:
        if np.ndim(tokens):
            return np.array([self.token2id(field, token) for token in tokens])
        if (number := self.field2token_id[self._known(field)].get(str(tokens))) is None:
            raise InputError(f"{self.log.name} has no {field} {excerpt(str(tokens))}.")
        return number

    def id2token(self, field: str, ids: Any) -> Any:
        tokens = self.field2id_token[self._known(field)]
        ids = np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids)
        if ((ids < 0) | (ids >= len(tokens))).any():
            raise InputError(f"The numbers of {field} go from 0 to {len(tokens) - 1}.")
        return tokens[ids]

    def _known(self, field: str) -> str:
        if field not in self.field2id_token:
            raise InputError(
                f"A news dataset numbers {self.uid_field} and {self.iid_field}, not {excerpt(field)}."
            )
        return field
