"""An A/B test in words, from its summary."""

import itertools
import math
from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.simulator.assumptions import env_in_words, in_words
from recbole_mindsim.studies.compare.figures import headline

_WORDS = {"better": "earns more than", "worse": "earns less than", "cannot tell": "cannot be told from"}


def marked(summary: dict[str, Any], label: str) -> str:
    """Return a policy's label, with a remark if it has an advantage that no live recommender has."""
    if label in summary["see_what_is_hidden"]:
        return f"{label} (which sees what is hidden)"
    if label in summary["trained_on_these_days"]:
        return f"{label} (which was trained on these days or later ones)"
    return label


def main_figure(summary: dict[str, Any]) -> str:
    return f"{summary['settings'].get('reward', 'clicks')} {'an episode' if summary['env'] else 'a reader'}"


def what_was_played(summary: dict[str, Any]) -> str:
    settings, env = summary["settings"], summary["env"]
    slates = f"with slates of {settings['slate_size']} from pools of {settings['pool_size']}"
    if not env:
        sizes = " or ".join(
            dict.fromkeys(f"{own['segments']['all']['episodes']:,}" for own in summary["simulators"])
        )
        hours = settings["retrain_hours"]
        played = (
            f"Each policy served its own simulated site for {count_of(settings['days'], 'day')}: "
            f"the same {sizes} readers and the news of the log's {settings['split']} days, {slates}. "
            "Recommenders that learn were "
            + (f"retrained every {count_of(hours, 'hour')}." if hours else "not retrained.")
        )
    else:
        if "episode_length" not in settings:
            length = (
                count_of(settings["days"], "day") if settings["days"] else "the split's whole days, up to 7"
            )
        else:
            count = settings["episode_length"]
            length = "as many slates as a logged user had" if count == "log" else count_of(count, "slate")
        played = (
            f"Each policy played {summary['users']:,} separate episodes of {env_in_words(env)}, on the log's "
            f"{settings['split']} days, {slates}. An episode lasts {length}."
        )
        played += f" It is not the site, since {summary['why_not_the_site']}." * bool(
            summary["why_not_the_site"]
        )
    for label, policy in summary["spelled_out"].items():
        played += f" The name {label} stands for {policy}." * (not label.startswith(policy))
    return (
        f"{played} The verdict is on {main_figure(summary)}, with 95% intervals. All figures are synthetic."
    )


def verdict(summary: dict[str, Any]) -> list[str]:
    """A sentence for each policy, one on agreement, and each simulator's limits."""
    simulators, (first, *others) = summary["simulators"], summary["policies"]
    lines, disputed, unlike = [], [], []
    for label in others:
        found = [own["policies"][label] for own in simulators]
        figures, places = (
            [own["all"]["return"] for own in found],
            [f" in {own['run']}" * (len(found) > 1) for own in simulators],
        )
        gains = "; ".join(
            (
                f"{headline(own):+.3f} {main_figure(summary)}"
                if own["gain"]["low"] is None
                else f"{headline(own):+.1%}"
            )
            + place
            for own, place in zip(figures, places, strict=True)
        )
        name, baseline, clear = (
            marked(summary, label),
            marked(summary, first),
            {own["outcome"] for own in found} - {"cannot tell"},
        )
        if len(clear) > 1:
            disputed.append(label)
            lines.append(f"Whether {name} beats {baseline} depends on the simulator: {gains}.")
        else:
            where = " where a simulator can tell" * any(
                clear and own["outcome"] not in clear for own in found
            )
            lines.append(f"{name} {_WORDS[min(clear, default='cannot tell')]} {baseline}{where}: {gains}.")
        for one, other in itertools.combinations(map(headline, figures), 2):
            if abs(one.value - other.value) > math.hypot(one.high - one.value, other.high - other.value):
                unlike.append(label)
    if len(simulators) == 1:
        lines.append(
            "This is one simulator's answer. Pass a second run, of another model, to see whether they agree."
        )
    elif disputed:
        lines.append(f"The simulators disagree on {', '.join(disputed)}.")
    elif unlike:
        lines.append(f"The simulators differ on the size of the gain of {', '.join(dict.fromkeys(unlike))}.")
    else:
        lines.append("The simulators agree: their gains differ by no more than the intervals allow.")
    return lines + [line for own in simulators for line in _limits(own)]


def _limits(simulator: dict[str, Any]) -> list[str]:
    run, shares = (
        simulator["run"],
        {label: own["unfamiliar_slates"] for label, own in simulator["policies"].items()},
    )
    lines = [f"{run}: {line}" for line in in_words(simulator["assumed"])]
    if None not in shares.values():
        listed = ", ".join(f"{share:.0%} for {label}" for label, share in shares.items())
        lines.append(f"{run}: Slates unlike any in the log were {listed}.")
    missing = f"no fidelity report was found. recbole-mindsim fidelity --run={run} makes one."
    return [*lines, f"Fidelity of {run}: {simulator['fidelity'] or missing}"]
