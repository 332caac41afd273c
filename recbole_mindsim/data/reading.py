"""The account of how a log was understood. A log is read right or refused, so the account holds no warning."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import defaults
from recbole_mindsim.core.settings import Check, Settings

_APPLIES_TO = {
    "date_order": "dates that could have the day or the month first",
    "columns": "a plain log, and to the headings of a news file",
    "items_file": "a plain log",
    "history_file": "a plain log",
    "history_until": "a plain log without a history file",
    "unclicked_news": "a plain log of clicks alone",
    "encoding": "text files that we did not write",
    "click_values": "a plain log with a column of labels or events; name it with --columns=clicked:HEADING",
    "list_gap": "a plain log without impression ids",
}
_REFUSED_IF_UNUSED = {"encoding", "click_values", "list_gap"}
"""Whoever gives one of these expects another reading than they would get."""

logger = logging.getLogger(__name__)


@dataclass
class Account:
    notes: list[str] = field(default_factory=list)
    used: list[str] = field(default_factory=list)  # the settings that had something to act on

    def tell(self, settings: Settings, given: Collection[str] | None, is_first_read: bool) -> None:
        """``given`` are the user's own settings, by default all that are set."""
        usual = defaults()
        for key, scope in _APPLIES_TO.items():
            is_given = getattr(settings, key) != usual[key] and (given is None or key in given)
            if is_given and key not in self.used:
                words = f"{key} has no effect on this log: it applies to {scope}."
                if key in _REFUSED_IF_UNUSED:
                    raise InputError(words)
                logger.info(words)
        for note in self.notes if is_first_read else ():
            logger.info(note)


class Reading:
    """What a reader is given: the settings, and the account to write in."""

    def __init__(self, settings: Settings, vectors: Any = None) -> None:
        self.settings, self.account = settings, Account()
        self.vectors = vectors  # those that came with DataFrames
        self.is_generated = False  # then it is as its writer meant it, however odd

    def use(self, key: str) -> Any:
        """The setting ``key``, which applies to this log."""
        _add(self.account.used, key)
        return getattr(self.settings, key)

    def note(self, text: str) -> None:
        _add(self.account.notes, text)

    def checks(self, check: Check) -> bool:
        return not self.is_generated and check not in self.settings.skip_checks

    def doubt(self, check: Check, problem: object) -> None:
        """Refuse a reading that is far likelier to be wrong than right, unless the user vouches for it."""
        if self.checks(check):
            raise InputError(f"{problem} If the log is right as it is, pass --skip_checks={check}.")


def _add(lines: list[str], line: str) -> None:
    if line not in lines:
        lines.append(line)
