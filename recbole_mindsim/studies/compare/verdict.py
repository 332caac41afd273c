"""Puts an A/B test into words.

``summary`` is the content of ``compare.json``, and a ``simulator`` is one entry of its list "simulators". A ``label``
names a policy, and a *figure* is a metric. The first policy is the baseline, and the others are the *challengers*.
The summary's "env" is None if the site was played.

A simulator's "run" is its name. A figure holds three estimates, each with a "value", a "low" and a "high": its
"mean", and its "difference" and relative "gain" against the baseline.
"""

import itertools
import math
from pathlib import Path
from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import env_in_words, in_words
from recbole_mindsim.studies.compare.figures import headline
from recbole_mindsim.studies.report.tables import UNCALIBRATED, log_in_words

_FEWEST_RELIABLE_REPLICATIONS = 6


def label_with_remark(summary: dict[str, Any], label: str) -> str:
    """Return a policy's label, with a remark if it has an advantage that no live recommender has."""
    # These policies read the simulator's hidden state, or are the very model that gives its readers their taste.
    if label in summary["see_what_is_hidden"]:
        return f"{label} (which sees what is hidden)"
    if label in summary["trained_on_these_days"]:
        return f"{label} (which was trained on these days or later ones)"
    return label


def simulator_title(simulator: dict[str, Any]) -> str:
    """Return the name of the simulator's log, with a remark if it is synthetic or holds clicks alone."""
    name = log_in_words(simulator["trained_on"])
    if simulator["log_is_synthetic"]:
        name += " (synthetic data)"
    # Such a log recorded no unclicked candidates, and ``UNCALIBRATED`` warns that its click rates are not real ones.
    return f"{name}, {UNCALIBRATED}" if simulator["clicks_only"] else name


def simulator_name(summary: dict[str, Any], simulator: dict[str, Any]) -> str:
    """Return what tells a simulator from the test's others: its folder's name or, if that does not, its number."""
    names = [Path(other["run"]).name for other in summary["simulators"]]
    number = next(number for number, other in enumerate(summary["simulators"]) if other is simulator)
    return names[number] if len(set(names)) == len(names) else f"simulator {number + 1}"


def main_figure(summary: dict[str, Any]) -> str:
    """Return the name of the figure that the verdict is on, such as "clicks per reader"."""
    reward = summary["settings"].get("reward", "clicks")
    unit = "per episode" if summary["env"] else "per reader"
    return f"{reward} {unit}"


def describe_setup(summary: dict[str, Any]) -> str:
    """Return a paragraph that describes how the test was set up."""
    sentences = [_describe_episodes(summary) if summary["env"] else _describe_site(summary)]
    # "spelled_out" gives each policy's name with all its options, such as "popular+exploration=0.1".
    for label, policy_name in summary["spelled_out"].items():
        if not label.lower().startswith(policy_name.lower()):
            sentences.append(f"{label} is the policy {policy_name}.")
    sentences.append(
        f"The verdict is on {main_figure(summary)}, with 95% intervals. All figures are simulated."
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
        f"{count_of(simulator['days'], 'day')} from {simulator['first_day']} (UTC)"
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
    if any(simulator["user_source"] == "generated" for simulator in summary["simulators"]):
        description += " The users are generated, and not taken from the log."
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
        return (
            count_of(settings["days"], "day")
            if settings["days"]
            else "as many whole days as the split has, but at most 7"
        )
    if settings["episode_length"] == "log":
        return "as many slates as a logged user had"
    return count_of(settings["episode_length"], "slate")


def verdict(summary: dict[str, Any]) -> list[str]:
    """Return a sentence for each policy but the baseline, followed by the ``caveats``."""
    _, *challengers = summary["policies"]
    return [*(policy_sentence(summary, label) for label in challengers), *caveats(summary)]


def caveats(summary: dict[str, Any]) -> list[str]:
    """Return a sentence on the simulators' agreement, and sentences on how far each can be trusted."""
    simulators = summary["simulators"]
    sentences = [_agreement_sentence(simulators, summary["policies"][1:])]
    if summary["settings"]["replications"] < _FEWEST_RELIABLE_REPLICATIONS:
        sentences.append(
            f"With fewer than {_FEWEST_RELIABLE_REPLICATIONS} replications, the intervals are unreliable and "
            "often very wide. Raise replications before you decide."
        )
    for simulator in simulators:
        prefix = f"{simulator_name(summary, simulator)}: " if len(simulators) > 1 else ""
        sentences += [prefix + sentence for sentence in _simulator_caveats(simulator)]
    return sentences


def policy_sentence(summary: dict[str, Any], label: str) -> str:
    """Say how the policy ``label`` compares with the baseline, and what it gains in each simulator."""
    name = label_with_remark(summary, label)
    baseline = label_with_remark(summary, summary["policies"][0])
    simulators = summary["simulators"]
    figure = main_figure(summary)
    outcomes = _outcomes(simulators, label)
    if len(simulators) > 1:
        gains = "; ".join(
            f"{_headline_in_words(summary, simulator, label)} in {simulator_name(summary, simulator)}"
            for simulator in simulators
        )
        if _are_opposed(outcomes):
            return f"Whether {name} beats {baseline} depends on the simulator: {gains}."
        if outcomes == {"cannot tell"}:
            return f"{name} is not clearly better or worse than {baseline}: {gains}."
        where = " where a simulator can tell" if "cannot tell" in outcomes else ""
        return f"{name} gets {'more' if 'better' in outcomes else 'fewer'} {figure} than {baseline}{where}: {gains}."

    (simulator,) = simulators
    gain = Estimate.read(_verdict_figure(simulator, label)["gain"])
    if math.isnan(gain.low):
        comparison = {
            "better": "gets more than",
            "worse": "gets less than",
            "cannot tell": "is not clearly better or worse than",
        }
        return f"{name} {comparison[outcomes.pop()]} {baseline}: {_headline_in_words(summary, simulator, label)}."
    # Small gains get a decimal, and so does any whose interval would otherwise seem to end at zero.
    digits = 0 if abs(gain.value) >= 0.1 and min(abs(gain.low), abs(gain.high)) >= 0.01 else 1
    if outcomes == {"cannot tell"}:
        return (
            f"{name} is not clearly better or worse than {baseline}: {gain.value:+.{digits}%} {figure} "
            f"(95% interval: {gain.low:+.{digits}%} to {gain.high:+.{digits}%})."
        )
    least, most = sorted([abs(gain.low), abs(gain.high)])
    return (
        f"{name} gets {abs(gain.value):.{digits}%} {'more' if gain.value > 0 else 'fewer'} {figure} than {baseline} "
        f"(95% interval: {least:.{digits}%} to {most:.{digits}%})."
    )


def _headline_in_words(summary: dict[str, Any], simulator: dict[str, Any], label: str) -> str:
    """Format the policy's relative gain with its interval, or its difference where the gain has no interval."""
    figure = _verdict_figure(simulator, label)
    if figure["gain"]["low"] is None:
        return f"{headline(figure):+.3f} {main_figure(summary)}"
    return f"{headline(figure):+.1%}"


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


def _simulator_caveats(simulator: dict[str, Any]) -> list[str]:
    """Return sentences on what the simulator assumed, on the policies' slates, and on what it has been checked by."""
    policies = simulator["policies"]
    sentences = in_words(simulator["assumed"])
    unfamiliar_shares = {label: policy["unfamiliar_slates"] for label, policy in policies.items()}
    # The shares are None if the simulator has not stored what its log's slates were like.
    if None not in unfamiliar_shares.values():
        listed = ", ".join(f"{share:.0%} for {label}" for label, share in unfamiliar_shares.items())
        sentences.append(f"Slates unlike any in the log were {listed}.")
    if logged_length := simulator.get("other_logged_length"):
        sentences.append(
            f"Most of the log's lists have {logged_length} articles, unlike these slates. slate_size sets their length."
        )
    sentences += [fault_sentence(label, policy) for label, policy in policies.items()]
    sentences += [level_sentence(simulator), _imitation_sentence(simulator), simulator["backtest"]]
    sentences.append(
        f"Fidelity: {simulator['fidelity'] or 'no report was found. The command fidelity makes one.'}"
    )
    return [sentence for sentence in sentences if sentence]


def fault_sentence(label: str, policy: dict[str, Any]) -> str:
    """Count what was wrong with the lists that a policy's ``recommend`` returned. It is "" if nothing was."""
    faults = [f"{count:,} {name}" for name, count in policy.get("faults", {}).items() if count]
    return f"The {policy['lists']:,} lists of {label} had {'; '.join(faults)}." if faults else ""


def level_sentence(simulator: dict[str, Any]) -> str:
    """Put the real log's figures beside the simulated ones under "logged". It is "" if episodes were played."""
    if "level" not in simulator:
        return ""
    figures = simulator["level"]["figures"]
    start = f"In {count_of(round(simulator['level']['days'], 2), 'day')}, a real reader had"
    real = ", ".join(f"{_rounded(figure['real'])} {name}" for name, figure in figures.items())
    if not simulator["level"]["replications"]:
        return f"{start} {real}. This simulator cannot play logged, to compare with that."
    simulated = ", ".join(f"{_rounded(figure['simulated'])} {name}" for name, figure in figures.items())
    return (
        f"{start} {real}. A simulated reader had {simulated}, when an imitation of the real recommender "
        f"showed lists of {simulator['level']['slate_size']}."
    )


def _rounded(value: float) -> str:
    """Format a mean with about three digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _imitation_sentence(simulator: dict[str, Any]) -> str:
    """Say how well the policy "logged" imitates the slates of the test days. It is "" without that policy."""
    imitation = simulator.get("level", {}).get("imitation")
    if not imitation or imitation["overlap"]["value"] is None:
        return ""
    shares = {name: Estimate.read(share) for name, share in imitation.items()}
    sentence = (
        f"On held-out days, logged picks {shares['overlap']:.0%} of the articles that were really shown. The last "
        f"hour's most shown articles get {shares['most_shown_overlap']:.0%}, "
        f"and random ones {shares['random_overlap']:.0%}."
    )
    if not math.isnan(shares["order_agreement"].value):
        sentence += (
            f" Of the pairs of articles on a real slate, logged puts {shares['order_agreement']:.0%} in the real "
            "order, where chance gives 50%."
        )
    return sentence
