"""Makes the arms of an A/B test from the policies as users give them.

An ``OpenedPolicy`` is a policy that has been found and loaded, but is not yet tied to an environment or a site.
``PlaySettings`` holds the environment's options, the exploration and the seed, and its ``machine`` holds the settings
that concern only this machine, such as the cache folder.
"""

import json
import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Check, by_commas
from recbole_mindsim.data.attributes import NUMBER
from recbole_mindsim.rl.policy import OpenedPolicy, imported, open_policy
from recbole_mindsim.rl.rollout import PlaySettings
from recbole_mindsim.site.levers import Edited

_LEVERS = ("exploration", "pin", "cap")
_LEVERS_HELP = (
    "after a + a policy takes only exploration=CHANCE, pin=ITEM@PLACE, pin=fresh@PLACE or cap=CATEGORY:MOST"
)


class CompareSettings(PlaySettings):
    """The settings of ``compare``, on the site and in episodes."""

    # "future" allows a policy that was trained on the days to be played, and "order" skips the check that a
    # recommender returns its scores in the order of its candidates.
    skip_checks: Annotated[list[Check], BeforeValidator(by_commas)]
    replications: Annotated[int, Field(ge=2, le=1000)] = 10


@dataclass(frozen=True)
class Arm:
    """One policy of an A/B test."""

    policy: OpenedPolicy
    exploration: float  # the probability that each position of a slate goes to a random candidate
    spelled_out: str  # its name with all its options, such as "popular+pin=fresh@1+exploration=0.1"


def open_arms(
    policies: list[Any] | dict[str, Any], settings: PlaySettings, model: str | type | None
) -> dict[str, Arm]:
    """Load the policies, and return them as arms by their labels, the baseline first.

    A label is the policy's key if ``policies`` is a dict, and otherwise its full name. If an earlier arm has the same
    label, the arm's number is appended. A policy without an exploration of its own takes that of ``settings``.
    ``model`` is the class of a run folder's model, or None if that model is bundled.
    """
    named_policies = (
        policies.items() if isinstance(policies, dict) else ((None, policy) for policy in policies)
    )
    arms: dict[str, Arm] = {}
    for name, given in named_policies:
        policy = open_policy(
            _with_levers(given) if isinstance(given, str) else given, model, **settings.machine
        )
        exploration = settings.exploration if policy.exploration is None else policy.exploration
        spelled_out = policy.name
        if policy.exploration is None and exploration:
            spelled_out += f"+exploration={exploration:g}"
        label = name or spelled_out
        if label in arms:
            label += f" ({len(arms) + 1})"
        arms[label] = Arm(policy, exploration, spelled_out)
    return arms


def arms_that_saw_the_days(
    arms: dict[str, Arm], start: float, settings: CompareSettings, cuts: dict[str, float]
) -> list[str]:
    """Return the labels of the policies that were trained on events after ``start``, when the played days begin.

    Such a policy knows which articles did well, as no live one could. On held-out days it is refused unless the user
    skips the check. If the training days are played, the overlap is expected and is allowed. ``cuts`` has the times at
    which the simulator's splits start, except for a split that was a file of its own.
    """
    # ``training_until`` is the time of the last impression that a policy learned from, or None if it has none.
    labels = [label for label, arm in arms.items() if (arm.policy.training_until or -math.inf) > start]
    if labels and settings.split != "train" and "future" not in settings.skip_checks:
        until = arms[labels[0]].policy.training_until or 0
        cut_flags = " ".join(
            f"--{part}_start={datetime.fromtimestamp(cuts[part], UTC).isoformat()}"
            for part in ("valid", "test")
            if part in cuts
        )
        cut_offs = f"these cut-offs: {cut_flags}" if cut_flags else "the simulator's cut-offs."
        raise InputError(
            f"{labels[0]} was trained on days until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M}, and the "
            f"days that are played begin at {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M}, so "
            "it may know how they went. If it learned from another site's log, pass --skip_checks=future. "
            f"Otherwise train it again (for an agent, its simulator too) with {cut_offs}"
        )
    return labels


def _with_levers(text: str) -> str | OpenedPolicy | Edited:
    """Parse a policy's name with an editor's levers after it, such as ``popular+pin=fresh@1``.

    A lever pins an article to a position, caps a category's articles on a slate, or sets the exploration. The result
    is the policy wrapped in ``Edited``, or just its name if there are no levers. After ``module:Class``, any other
    ``+key=value`` is an argument of that class.
    """
    policy, *options = re.split(r"\+(?=\w+=)", text)
    exploration = None
    item_by_position: dict[int, str] = {}
    limit_by_category: dict[str, int] = {}
    arguments: dict[str, Any] = {}
    for option in options:
        key, _, value = option.partition("=")
        if ":" in policy and key not in _LEVERS:
            arguments[key] = _argument_value(value)
        elif match := re.fullmatch(r"exploration=(.*)", option):
            exploration = resolve(PlaySettings, defaults(), {"exploration": match[1]}).exploration
        elif (match := re.fullmatch(r"pin=(.+)@(\d+)", option)) and int(match[2]) not in item_by_position:
            item_by_position[int(match[2])] = match[1]
        elif match := re.fullmatch(r"cap=(.+):(\d+)", option):
            limit_by_category[match[1]] = int(match[2])
        else:
            raise InputError(f"{text}: {_LEVERS_HELP}, with one pin for a place.")
    source: str | OpenedPolicy = policy
    if arguments:
        name = "+".join([policy, *(option for option in options if option.partition("=")[0] in arguments)])
        source = replace(open_policy(partial(imported(policy), **arguments)), name=name)
    has_levers = item_by_position or limit_by_category or exploration is not None
    return Edited(source, item_by_position, limit_by_category, exploration) if has_levers else source


def _argument_value(text: str) -> Any:
    """Return the number, the truth value or the None that ``text`` spells, or else the text itself."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return float(text) if re.fullmatch(NUMBER, text) else text
