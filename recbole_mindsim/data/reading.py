"""The account of how a log was understood. A log is read right or refused, so the account holds no warning.

A *plain log* is a user's own table, with a row for each article shown or for each click. A ``Check`` is the name of
a test of plausibility, such as "users" or "lists", that the setting ``skip_checks`` can turn off.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import defaults, preset_values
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
    "shown_values": "a plain log whose clicks are named in --click_values",
    "list_gap": "a plain log without impression ids",
    "user_attributes": "a plain log, EB-NeRD's files and converted ones",
    "item_attributes": "a plain log, EB-NeRD's files and converted ones",
}
_REFUSED_IF_UNUSED = {
    "encoding",
    "click_values",
    "shown_values",
    "list_gap",
    "user_attributes",
    "item_attributes",
}
"""If one of these settings is given and has no effect, the log is not read as the user expects, so it is refused."""

logger = logging.getLogger(__name__)


def has_preset_attributes(settings: Settings) -> bool:
    """Return whether the attributes are those of the preset ``ebnerd``, which a log need not have.

    That preset also serves extracts of EB-NeRD, and other logs that need its multilingual text model.
    """
    preset = preset_values("ebnerd")
    return all(getattr(settings, key) == preset[key] for key in ("user_attributes", "item_attributes"))


@dataclass
class Account:
    """What the user is told about the reading of a log. The cache stores it beside the log."""

    notes: list[str] = field(default_factory=list)
    used_settings: list[str] = field(default_factory=list)

    def report(self, settings: Settings, given: Collection[str] | None, is_first_read: bool) -> None:
        """Log the notes of a first read, and report each setting that was given but had nothing to act on.

        ``given`` names the settings that the user meant for this log. None stands for all of them. ``is_first_read`` is
        false if the log came from the cache. An unused setting of ``_REFUSED_IF_UNUSED`` raises an error.
        """
        default_values = defaults()
        for key, scope in _APPLIES_TO.items():
            is_given = getattr(settings, key) != default_values[key] and (given is None or key in given)
            if is_given and key not in self.used_settings:
                message = f"{key} has no effect on this log: it applies to {scope}."
                if key in _REFUSED_IF_UNUSED and not (
                    key.endswith("attributes") and has_preset_attributes(settings)
                ):
                    raise InputError(message)
                logger.info(message)
        if is_first_read:
            for note in self.notes:
                logger.info(note)


class Reading:
    """The state of reading one log: the settings to follow, and the account to write in."""

    def __init__(self, settings: Settings, vectors: Any = None) -> None:
        self.settings = settings
        self.account = Account()
        self.vectors = vectors
        """The ``ItemVectors`` that were passed together with DataFrames, if any."""
        self.is_generated = False
        """Whether the log is marked as synthetic. Such a log skips every check that ``skip_checks`` can name."""

    def use(self, key: str) -> Any:
        """Return the value of the setting ``key``, and record that it applies to this log."""
        if key not in self.account.used_settings:
            self.account.used_settings.append(key)
        return getattr(self.settings, key)

    def note(self, text: str) -> None:
        """Add a line to the account, unless it is there already."""
        if text not in self.account.notes:
            self.account.notes.append(text)

    def is_checked(self, check: Check) -> bool:
        """Return whether the check of this name applies, which it does unless ``skip_checks`` names it."""
        return not self.is_generated and check not in self.settings.skip_checks

    def refuse_unless_skipped(self, check: Check, problem: object) -> None:
        """Raise an ``InputError`` that states ``problem``, unless ``check`` is turned off for this log.

        Callers use this where the log has probably been misread, but could be right.
        """
        if self.is_checked(check):
            raise InputError(f"{problem} If the log is right as it is, pass --skip_checks={check}.")
