"""The arms of an A/B test, from the policies as users give them."""

import re
from dataclasses import dataclass
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.rl.levers import Edited
from recbole_mindsim.rl.policy import OpenedPolicy, open_policy
from recbole_mindsim.rl.rollout import PlaySettings

_OPTIONS = (
    "after a + a policy takes only exploration=CHANCE, pin=ITEM@PLACE, pin=fresh@PLACE or cap=CATEGORY:MOST"
)


@dataclass(frozen=True)
class Arm:
    policy: OpenedPolicy
    exploration: float
    spelled_out: str  # with its levers and its exploration


def open_arms(
    policies: list[Any] | dict[str, Any], settings: PlaySettings, model: str | type | None
) -> dict[str, Arm]:
    """By label, the baseline first."""
    arms: dict[str, Arm] = {}
    for name, given in policies.items() if isinstance(policies, dict) else ((None, own) for own in policies):
        policy, own = _with_options(given) if isinstance(given, str) else (given, None)
        opened, exploration = (
            open_policy(policy, model, **settings.machine),
            settings.exploration if own is None else own,
        )
        spelled_out = opened.name + f"+exploration={exploration:g}" * bool(exploration or own is not None)
        label = name or spelled_out
        arms[label + f" ({len(arms) + 1})" * (label in arms)] = Arm(opened, exploration, spelled_out)
    return arms


def _with_options(text: str) -> tuple[str | Edited, float | None]:
    """The policy with its levers, and its own exploration."""
    policy, *options = re.split(r"\+(?=\w+=)", text)
    exploration, pin, cap = None, {}, {}
    for option in options:
        if match := re.fullmatch(r"exploration=(.*)", option):
            exploration = resolve(PlaySettings, defaults(), {"exploration": match[1]}).exploration
        elif (match := re.fullmatch(r"pin=(.+)@(\d+)", option)) and int(match[2]) not in pin:
            pin[int(match[2])] = match[1]
        elif match := re.fullmatch(r"cap=(.+):(\d+)", option):
            cap[match[1]] = int(match[2])
        else:
            raise InputError(f"{text}: {_OPTIONS}, with one pin for a place.")
    return Edited(policy, pin, cap) if pin or cap else policy, exploration
