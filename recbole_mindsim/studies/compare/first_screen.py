"""Builds the top of a forecast's page, which is for an editor: the answer, one chart, its limits, and the next step.

``summary`` is the content of ``compare.json``, and a ``simulator`` is one entry of its list "simulators". The first
policy is the baseline, and the others are the *challengers*. A *figure* is a metric, whose "gain" is relative to the
baseline's. In a policy's results, "all" is the segment of all readers, and "return" is the main figure.
"""

from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.policy import LOGGED
from recbole_mindsim.studies.compare.tables import SITE_FIGURES
from recbole_mindsim.studies.compare.verdict import (
    fault_sentence,
    label_with_remark,
    level_sentence,
    main_figure,
    policy_sentence,
    simulator_title,
)
from recbole_mindsim.studies.report.page import Bullets, GainChart, Heading, Part


def question(summary: dict[str, Any]) -> str:
    """Return the question that the forecast answers."""
    baseline, *challengers = summary["policies"]
    who = (
        " or ".join(challengers) if len(challengers) <= 2 else f"any of these {len(challengers)} recommenders"
    )
    return f"Would {who} get more {main_figure(summary)} than {baseline}?"


def first_screen(summary: dict[str, Any]) -> list[Part]:
    """Return the parts of the page that come before the method and the tables. They rest on the first simulator."""
    simulator = summary["simulators"][0]
    _, *challengers = summary["policies"]
    parts: list[Part] = [
        _what_this_is(summary, simulator),
        Bullets([policy_sentence(summary, label) for label in challengers], is_prominent=True),
        f"Next step: {_next_step(summary, simulator)}",
        _chart(summary, simulator),
    ]
    if limits := _limits(summary, simulator):
        parts += [Heading("What this forecast cannot tell you"), Bullets(limits)]
    trust = [level_sentence(simulator), _fidelity_sentence(simulator), _backtest_sentence(simulator)]
    return [*parts, Heading("Has it been checked?"), Bullets([sentence for sentence in trust if sentence])]


def _what_this_is(summary: dict[str, Any], simulator: dict[str, Any]) -> str:
    """Say that the figures are simulated, and from which log."""
    size = simulator["segments"]["all"]["episodes"]
    played = count_of(size, "episode")
    if not summary["env"]:
        played = f"{count_of(size, 'reader')} over {count_of(simulator['days'], 'day')}"
    sentence = (
        f"This is a simulated A/B test of {played}, learned from the clicks in {simulator_title(simulator)}."
    )
    baseline = summary["policies"][0]
    if summary["spelled_out"][baseline] == LOGGED:
        sentence += f" The baseline, {baseline}, imitates the recommender that the site had then."
    return sentence


def _chart(summary: dict[str, Any], simulator: dict[str, Any]) -> GainChart:
    """Chart each challenger's gain in every figure that could be forecast, and in the main one by attribute."""
    baseline, *challengers = summary["policies"]
    policies = simulator["policies"]
    reward = summary["settings"].get("reward", "clicks")
    main_title = main_figure(summary).capitalize()
    # A panel has a title, a segment and a figure. The segments by attribute are those with "=" in their names.
    panels = [(main_title, "all", reward)]
    panels += [
        (f"{main_title}: {segment}", segment, reward) for segment in simulator["segments"] if "=" in segment
    ]
    for name in SITE_FIGURES:
        if name != reward and name in policies[baseline]["all"]:
            title = f"{name.capitalize()} per episode" if summary["env"] else SITE_FIGURES[name].title
            panels.append((title, "all", name))

    groups = {}
    for title, segment, name in panels:
        gains = {label: policies[label][segment][name]["gain"] for label in challengers}
        if rows := {label: Estimate.read(gain) for label, gain in gains.items() if gain["value"] is not None}:
            groups[title] = rows
    caption = (
        f"Each dot is a change from {baseline}, and the upright line means no change. A bar is the 95% interval, or "
        "the likely range. Blue marks a clear change, good or bad, and grey one that could go either way. Each panel "
        "has its own scale."
    )
    return GainChart(groups, caption)


def _next_step(summary: dict[str, Any], simulator: dict[str, Any]) -> str:
    """Say which live test to run: that of the challenger with the highest forecast, unless all are clearly worse."""
    baseline, *challengers = summary["policies"]
    policies = simulator["policies"]
    # A label gets a remark if its policy has an advantage that no live recommender has.
    deployable = [label for label in challengers if label_with_remark(summary, label) == label]
    hopeful = [label for label in deployable if policies[label]["outcome"] != "worse"]
    if not hopeful:
        return f"keep {baseline}. No recommender here that could go live is forecast to beat it."
    best = max(hopeful, key=lambda label: policies[label]["all"]["return"]["mean"]["value"] or 0)
    if policies[best]["slate_distance"] == 0 and not policies[best]["all"]["return"]["difference"]["value"]:
        return f"keep {baseline}. {best} showed the very same slates."
    if not simulator.get("live_test"):
        return f"try {best} against {baseline} on live readers. This forecast cannot say how many that needs."

    test = simulator["live_test"][-1]  # the longest of the tests that were sized
    reader_count = test["policies"][best] if policies[best]["outcome"] == "better" else None
    aim = "That is enough to confirm this gain."
    if not reader_count:
        reader_count = test["gains"]["0.05"]
        aim = "The simulation cannot settle the question, but that test would detect a gain of 5%."
    if not reader_count:
        return (
            f"try {best} against {baseline} on live readers. The log has too few to say how many that needs."
        )
    return (
        f"test {best} against {baseline} live for {count_of(test['days'], 'day')}, with {reader_count:,} readers in "
        f"each group. {aim}"
    )


def _limits(summary: dict[str, Any], simulator: dict[str, Any]) -> list[str]:
    """Return a sentence for each kind of thing that the forecast leaves open."""
    policies = simulator["policies"]
    limits = []
    unsupported = [
        SITE_FIGURES[name].title.lower()
        for name in SITE_FIGURES
        if any("note" in policy["all"].get(name, ()) for policy in policies.values())
    ]
    if unsupported:
        limits.append(
            f"Some figures cannot be forecast from this log: {'; '.join(unsupported)}. "
            "The log does not show how a recommender changes them."
        )
    figure_names = next(iter(policies.values()))["all"]
    if "seconds" not in figure_names:
        limits.append("Reading time is not forecast here.")
    if not summary["env"] and "visits" not in figure_names:
        limits.append("Too few of the log's readers come back to forecast visits.")
    if any(assumption.startswith(("position_bias", "the place on")) for assumption in simulator["assumed"]):
        limits.append("We had to assume how much a higher position on the list raises clicks.")
    if any(assumption.startswith("no_click_leaving") for assumption in simulator["assumed"]):
        limits.append("We had to assume how often readers leave when they find nothing to click.")
    for label, policy in policies.items():
        if (policy["unfamiliar_slates"] or 0) >= 0.1:
            limits.append(
                f"With {label}, {policy['unfamiliar_slates']:.0%} of the lists were unlike any in the log, "
                "so the readers' response to them is less certain."
            )
        if sentence := fault_sentence(label, policy):
            limits.append(sentence)
    return limits


def _fidelity_sentence(simulator: dict[str, Any]) -> str:
    """Quote the simulator's fidelity report, or say that there is none."""
    if simulator["fidelity"]:
        return f"The command fidelity compares simulated readers with real ones. {simulator['fidelity']}"
    return "The simulated readers have not been compared with real ones in detail. The command fidelity does that."


def _backtest_sentence(simulator: dict[str, Any]) -> str:
    """Quote the simulator's backtest, or say that there is none."""
    return (
        simulator["backtest"]
        or "The simulator has not been checked against a past A/B test. The command backtest does that."
    )
