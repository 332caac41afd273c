"""Puts an A/B test into words.

``summary`` is the content of ``compare.json``, and a ``simulator`` is one entry of its list "simulators". A ``label``
names a policy, and a *figure* is a metric. The first policy is the baseline, and the others are the *challengers*.
The summary's "env" is None if the site was played.

A simulator's "run" is its name. A figure holds three estimates, each with a "value", a "low" and a "high": its
"mean", and its "difference" and relative "gain" against the baseline.
"""

import itertools
import math
from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.simulator.assumptions import env_in_words, in_words
from recbole_mindsim.studies.compare.figures import headline

_OUTCOME_WORDS = {
    "better": "earns more than",
    "worse": "earns less than",
    "cannot tell": "cannot be told from",
}


def label_with_remark(summary: dict[str, Any], label: str) -> str:
    """Return a policy's label, with a remark if it has an advantage that no live recommender has."""
    # These policies read the simulator's hidden state, or are the very model that gives its readers their taste.
    if label in summary["see_what_is_hidden"]:
        return f"{label} (which sees what is hidden)"
    if label in summary["trained_on_these_days"]:
        return f"{label} (which was trained on these days or later ones)"
    return label


def main_figure(summary: dict[str, Any]) -> str:
    """Return the name of the figure that the verdict is on, such as "clicks a reader"."""
    reward = summary["settings"].get("reward", "clicks")
    unit = "an episode" if summary["env"] else "a reader"
    return f"{reward} {unit}"


def describe_setup(summary: dict[str, Any]) -> str:
    """Return a paragraph that describes how the test was set up."""
    sentences = [_describe_episodes(summary) if summary["env"] else _describe_site(summary)]
    # "spelled_out" gives each policy's name with all its options, such as "popular+exploration=0.1".
    for label, policy_name in summary["spelled_out"].items():
        if not label.startswith(policy_name):
            sentences.append(f"The name {label} stands for {policy_name}.")
    sentences.append(
        f"The verdict is on {main_figure(summary)}, with 95% intervals. All figures are synthetic."
    )
    return " ".join(sentences)


def _describe_site(summary: dict[str, Any]) -> str:
    """Return sentences on the site's days, readers, slates and retraining."""
    settings = summary["settings"]
    # On the site, a segment's "episodes" is its number of readers.
    reader_counts = [f"{simulator['segments']['all']['episodes']:,}" for simulator in summary["simulators"]]
    distinct_counts = " or ".join(dict.fromkeys(reader_counts))
    retrain_hours = settings["retrain_hours"]
    retraining = f"retrained every {count_of(retrain_hours, 'hour')}" if retrain_hours else "not retrained"
    spans = [
        f"{count_of(simulator['days'], 'day')} from {simulator['first_day']}"
        for simulator in summary["simulators"]
    ]
    return (
        f"In each of {settings['replications']} replications, each policy served its own simulated site for "
        f"{' or '.join(dict.fromkeys(spans))}: the same {distinct_counts} readers and the same articles, "
        f"{_describe_slates(settings)}. Recommenders that learn were {retraining}."
    )


def _describe_episodes(summary: dict[str, Any]) -> str:
    """Return sentences on the episodes that were played and, unless the user named ``env``, why the site was not."""
    settings = summary["settings"]
    description = (
        f"Each policy played {summary['users']:,} separate episodes of {env_in_words(summary['env'])}, "
        f"on the log's {settings['split']} days, {_describe_slates(settings)}. "
        f"An episode lasts {_describe_episode_length(settings)}."
    )
    if summary["why_not_the_site"]:
        description += f" It is not the site, since {summary['why_not_the_site']}."
    return description


def _describe_slates(settings: dict[str, Any]) -> str:
    candidates = (
        f"pools of {settings['pool_size']}" if settings["pool_size"] else "all that were live and unread"
    )
    return f"with slates of {settings['slate_size']} from {candidates}"


def _describe_episode_length(settings: dict[str, Any]) -> str:
    """Return a phrase for how long an episode lasts, in slates or, if it has no ``episode_length``, in days."""
    if "episode_length" not in settings:
        return count_of(settings["days"], "day") if settings["days"] else "the split's whole days, up to 7"
    if settings["episode_length"] == "log":
        return "as many slates as a logged user had"
    return count_of(settings["episode_length"], "slate")


def verdict(summary: dict[str, Any]) -> list[str]:
    """Return a sentence for each policy but the baseline, one on the simulators' agreement, and their caveats."""
    _, *challengers = summary["policies"]
    sentences = [_policy_sentence(summary, label) for label in challengers]
    sentences.append(_agreement_sentence(summary["simulators"], challengers))
    for simulator in summary["simulators"]:
        sentences += _caveats(simulator)
    return sentences


def _policy_sentence(summary: dict[str, Any], label: str) -> str:
    """Say how the policy ``label`` compares with the baseline, and what it gains in each simulator."""
    name = label_with_remark(summary, label)
    baseline = label_with_remark(summary, summary["policies"][0])
    gains = _describe_gains(summary, label)
    outcomes = _outcomes(summary["simulators"], label)
    if _are_opposed(outcomes):
        return f"Whether {name} beats {baseline} depends on the simulator: {gains}."
    if len(outcomes) == 1:
        (outcome,) = outcomes
        return f"{name} {_OUTCOME_WORDS[outcome]} {baseline}: {gains}."
    (outcome,) = outcomes - {"cannot tell"}
    return f"{name} {_OUTCOME_WORDS[outcome]} {baseline} where a simulator can tell: {gains}."


def _describe_gains(summary: dict[str, Any], label: str) -> str:
    """List the policy's relative gain in each simulator, or its difference where the gain has no interval."""
    simulators = summary["simulators"]
    descriptions = []
    for simulator in simulators:
        figure = _verdict_figure(simulator, label)
        # ``headline`` gives the difference in this case, and the relative gain in the other.
        if figure["gain"]["low"] is None:
            description = f"{headline(figure):+.3f} {main_figure(summary)}"
        else:
            description = f"{headline(figure):+.1%}"
        if len(simulators) > 1:
            description += f" in {simulator['run']}"
        descriptions.append(description)
    return "; ".join(descriptions)


def _agreement_sentence(simulators: list[dict[str, Any]], challengers: list[str]) -> str:
    """Say whether the simulators agree on the direction and on the size of the ``challengers``' gains."""
    if len(simulators) == 1:
        return (
            "This is one simulator's answer. Pass a second run, of another model, to see whether they agree."
        )
    if disputed := [label for label in challengers if _are_opposed(_outcomes(simulators, label))]:
        return f"The simulators disagree on {', '.join(disputed)}."
    if unequal := [label for label in challengers if _gains_differ(simulators, label)]:
        return f"The simulators differ on the size of the gain of {', '.join(unequal)}."
    return "The simulators agree: their gains differ by no more than the intervals allow."


def _outcomes(simulators: list[dict[str, Any]], label: str) -> set[str]:
    """Return the policy's distinct outcomes against the baseline: "better", "worse" or "cannot tell"."""
    return {simulator["policies"][label]["outcome"] for simulator in simulators}


def _are_opposed(outcomes: set[str]) -> bool:
    """Return whether one simulator finds the policy better than the baseline, and another finds it worse."""
    return outcomes >= {"better", "worse"}


def _gains_differ(simulators: list[dict[str, Any]], label: str) -> bool:
    """Return whether the policy's gains in any two simulators are further apart than their intervals allow."""
    # ``headline`` gives the relative gain, or the difference where the gain has no interval.
    gains = [headline(_verdict_figure(simulator, label)) for simulator in simulators]
    for first, second in itertools.combinations(gains, 2):
        # The margins of independent estimates add up in squares.
        margin = math.hypot(first.high - first.value, second.high - second.value)
        if abs(first.value - second.value) > margin:
            return True
    return False


def _verdict_figure(simulator: dict[str, Any], label: str) -> dict[str, Any]:
    """Return the mean, the difference and the gain of the policy's main figure, over the whole audience."""
    # "all" is the segment of all readers, and "return" is the key of the main figure.
    return simulator["policies"][label]["all"]["return"]


def _caveats(simulator: dict[str, Any]) -> list[str]:
    """Return sentences on what the simulator assumed, on slates unlike those of its log, and on its fidelity."""
    run = simulator["run"]
    sentences = [f"{run}: {assumption}" for assumption in in_words(simulator["assumed"])]
    unfamiliar_shares = {
        label: policy["unfamiliar_slates"] for label, policy in simulator["policies"].items()
    }
    # The shares are None if the simulator has not stored what its log's slates were like.
    if None not in unfamiliar_shares.values():
        listed = ", ".join(f"{share:.0%} for {label}" for label, share in unfamiliar_shares.items())
        sentences.append(f"{run}: Slates unlike any in the log were {listed}.")
    no_report = f"no fidelity report was found. recbole-mindsim fidelity --run={run} makes one."
    sentences.append(f"Fidelity of {run}: {simulator['fidelity'] or no_report}")
    return sentences
