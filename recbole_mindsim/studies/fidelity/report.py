"""The fidelity page."""

from pathlib import Path
from typing import Any

from recbole_mindsim.studies.fidelity.clicks import LIST_LENGTHS
from recbole_mindsim.studies.fidelity.days import STEPS
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Heading, Part, Plot, Verbatim, write_page
from recbole_mindsim.studies.report.tables import Table, conditions

_USERS = {
    "classifier_auc": "AUC of trees at telling them from held-out users (0.5 is best)",
    "coverage": "Share of held-out users with one of them nearby",
    "nearest_distance": "Distance to the nearest training user",
    "near_copies": "Share nearer to a training user than 95% of strangers are",
}
_HISTORIES = {
    "history_classifier_auc": "AUC of trees at telling their histories from held-out users' (0.5 is best)",
    "history_auc": "AUC at which the likeness to a history foretells its reader's clicks",
}
_FREE_RUN = {
    "visit_clicks": "Clicks a visit",
    "late_clicks": "Share of them in its second half",
    "click_runs": "Correlation of the clicks on one slate and the next",
}
_OUTCOMES = {
    "clicks": "A news's logit",
    "seconds": "The log of the seconds read",
    "staying": "The log-odds of staying",
    "returning": "The log of the rate of coming back",
}
_SLATES = {
    "clicks_per_slate": "Clicks a slate",
    "slates_without_click": "Share of slates without a click",
    "log_likelihood": "Log-likelihood of the real clicks, a slate",
    "log_likelihood_gain": "Its paired gain over the constant rate",
    "choice_gain": "Gain over chance at which news, nats a click",
}
_LISTS = {
    "clicks_per_impression": "Clicks an impression",
    **{f"click_rate_{name}": f"Click rate in lists of {name}" for name in LIST_LENGTHS},
    "popular_share": "Share of clicks on the hottest tenth of what was shown",
    "category_distance": "Distance of the category mix from the real one",
}
_DECISIONS = {
    "policy_tau": "Kendall's tau, all policies",
    "policy_tau_trained": "The trained models alone",
    "policy_tau_without_appeal": "All policies, with the simulator blind to popularity",
    "policy_slope": "Slope of real on simulated clicks (above 1, differences are shrunk)",
}
_VISITS = {
    "stay_auc": "AUC at who stays after a slate",
    "seconds_r2": "R² of the log of the seconds read",
    "visit_length": "Slates a visit",
    "impressions_per_user": "Slates a user",
    "clicks_per_step": "Clicks a slate",
    "log_seconds": "Log of one plus the seconds read on a slate",
    "return_hours_first_quartile": "Hours between visits: first quartile",
    "return_hours": "Hours between visits: median",
    "return_hours_third_quartile": "Hours between visits: third quartile",
    "episode_classifier_auc": "AUC of trees at telling a user's days from real ones (0.5 is best)",
}
_EXPLOITS = {
    "exploit_random": "Random news of the pool",
    "exploit_greedy": "The best of the pool",
    "exploit_one_topic": "The best of the pool in one topic",
    "exploit_near_duplicates": "The best news, and the nine most like it in the pool",
    "exploit_far_news": "The best of the news least like any that was ever shown",
    "gain_kept": "Share of the best slate's gain that survives with another seed",
}

_OPTIMISER = {
    "optimiser_gain": "Gain in an episode's clicks over the oracle",
    "optimiser_unfamiliar": "Share of its news more alike or more often repeated than 99% of logged news",
}


def verdict_table(summary: dict[str, Any]) -> Table:
    rows = [
        [name.replace("_", " "), own["outcome"], own["words"]] for name, own in summary["verdicts"].items()
    ]
    return Table(summary["verdict"], ["Check", "Outcome", "In plain words"], rows)


def write_report(path: Path, summary: dict[str, Any], found: Findings) -> None:
    parts: list[Part] = [
        verdict_table(summary),
        f"Held against the {summary['split']} days of {conditions(summary)}. Everything simulated is synthetic. "
        "The simulator knows each news's popularity: what other readers did with it in the hours before. "
        "Brackets hold 95% intervals. The log shows only what its own recommender chose, so no check here can "
        "vouch for slates very unlike those.",
    ]
    sections = {
        "Decisions": _decisions,
        "Users": _users,
        "Clicks": _clicks,
        "Simulated users on real lists (the paper's section 4.3)": _likeness,
        "Visits": _visits,
        "What the reader responds to": _slopes,
        "Exploits": _exploits,
        "Three simulated episodes": _samples,
    }
    for heading, section in sections.items():
        parts += [Heading(heading), *section(found)]
    write_page(path, "How far can this simulator be trusted?", parts)


def _table(
    found: Findings, title: str, names: dict[str, str], columns: dict[str, str], note: str = ""
) -> Part:
    """A row for each of the figures ``names`` that was found, and a column for each suffix of ``columns``."""

    def cell(key: str) -> str:
        return f"{found.figures[key]:.3f}" if key in found.figures else ""

    rows = [
        [words, *(cell(name + suffix) for suffix in columns)] for name, words in names.items() if cell(name)
    ]
    return Table(title, ["", *columns.values()], rows, note) if rows else "Too little held-out data."


def _between(real: str, trivial: str) -> dict[str, str]:
    return {"_real": real, "": "Simulator", "_trivial": trivial}


def _decisions(found: Findings) -> list[Part]:
    columns = _between("Half the real readers against the rest", "Plain cosine as the judge")
    note = "Each policy picks up to ten news of each held-out list. Resampling adds noise, so these intervals lean low."
    return [
        _table(found, "Agreement with the real ranking of policies", _DECISIONS, columns, note),
        *_policies(found),
    ]


def _users(found: Findings) -> list[Part]:
    if "realism" not in found.verdicts:
        return ["Its users are the logged ones, so none is judged."]
    columns = {"_real": "Other real users", "": "Simulator", "_mixture": "Its Gaussian mixture alone"}
    new = {"_new": "Real users who are new after training"}
    note = (
        "Held-out users are the training users who were hidden from the generator or, if none were, new ones."
    )
    return [
        _table(found, "Generated users", _USERS, columns | {"_trivial": "Independent Gaussians"} | new, note),
        _table(
            found,
            "Their histories",
            _HISTORIES,
            _between("Real users", "Sampled by the GAN's vector alone") | new,
        ),
    ]


def _clicks(found: Findings) -> list[Part]:
    no_skill = "No skill is a constant rate, and in the last two rows the real number of clicks at random."
    return [
        _table(
            found,
            "Random slates from held-out lists",
            _SLATES,
            _between("Real readers", "Constant rate"),
        ),
        _table(found, "Whole held-out lists", _LISTS, _between("Real readers", "No skill"), no_skill),
        *_calibration(found),
        *_slices(found),
        _table(
            found,
            "Held-out visits, played with the simulator's own clicks",
            _FREE_RUN,
            {"_real": "Real readers", "": "Simulator"},
        ),
    ]


def _slices(found: Findings) -> list[Part]:
    rows = [
        [name, *(f"{own:.1%}" for own in figures)] for name, figures in found.extras.get("slices", {}).items()
    ]
    header = ["Where", "Simulated less real", "Share of simulated clicks", "Of real ones"]
    note = "One half of the readers found these, and the other half gave the figures. Recent clicks fade by the slate."
    return [Table("The slices where the simulator is most wrong", header, rows, note)] if rows else []


def _slopes(found: Findings) -> list[Part]:
    rows = []
    for outcome, slopes in found.extras.get("slopes", {}).items():
        rows += [[_OUTCOMES[outcome], name, f"{own:+.2f}"] for name, own in slopes.items()] or [
            [_OUTCOMES[outcome], "nothing clear", ""]
        ]
    note = "Inputs go together, so each figure is only a part of what its cause does. Intervals are over the responses."
    return [
        Table(
            "The strongest inputs of the response model",
            ["Outcome", "Input", "One deviation more adds"],
            rows,
            note,
        )
    ]


def _visits(found: Findings) -> list[Part]:
    if "staying" not in found.verdicts:
        return ["Too few users of this log come back to learn visits."]
    by_activity = {
        f"{kind}_{name}": f"{kind.title()} users: {words.lower()}"
        for kind in ("light", "heavy")
        for name, words in _VISITS.items()
        if "quartile" not in name
    }
    columns = _between("Real readers", "No skill")
    no_skill = "No skill is the place in the visit, the training mean, and below those one habit for all."
    heavy = "Heavy users, real or simulated, have more slates in these days than the median real one."
    return [
        _table(found, "Held-out days, and simulated ones under random slates", _VISITS, columns, no_skill),
        _table(found, "The same by activity", by_activity, columns, heavy),
        *_clicks_by_step(found),
    ]


def _exploits(found: Findings) -> list[Part]:
    note, columns = (
        "The log has no real figure for these slates.",
        {"": "The optimiser", "_trivial": "The oracle"},
    )
    return [
        _table(found, "Clicks on a first slate of ten", _EXPLOITS, {"": "Simulator"}, note),
        _table(found, "An optimiser's best policy over whole episodes", _OPTIMISER, columns),
    ]


def _samples(found: Findings) -> list[Part]:
    return ["Simulated users, shown news like what they have read.", *map(Verbatim, found.extras["samples"])]


def _policies(found: Findings) -> list[Part]:
    if "policies" not in found.extras:
        return []
    policies = dict(sorted(found.extras["policies"].items(), key=lambda each: -each[1][0].value))
    figure, (left, right) = figures.panels(2, 10, 1 + 0.26 * len(policies))
    figures.dots(left, {name: own[0] for name, own in policies.items()}, "real clicks on its picks")
    figures.dots(right, {name: own[1] for name, own in policies.items()}, "simulated clicks")
    right.set_yticklabels([])
    limits = [*left.get_xlim(), *right.get_xlim()]
    for axes in (left, right):
        axes.set_xlim(min(limits), max(limits))
    return [Plot(figure, "The policies in their real order. With full agreement, both sides fall together.")]


def _clicks_by_step(found: Findings) -> list[Part]:
    figure, panels = figures.panels(3, 10, 3.2)
    for axes, (kind, title) in zip(
        panels, {"": "All users", "light_": "Light", "heavy_": "Heavy"}.items(), strict=True
    ):
        key = f"{kind}clicks_at_step_{{}}{{}}".format
        steps = [step for step in STEPS if {key(step, ""), key(step, "_real")} <= found.figures.keys()]
        if steps:
            series = {
                name: [found.figures[key(step, suffix)] for step in steps]
                for name, suffix in (("real", "_real"), ("simulated", ""))
            }
            figures.curves(axes, steps, series, "the user's slate", "clicks")
        axes.set_title(title)
    limits = [limit for axes in panels if axes.has_data() for limit in axes.get_ylim()]
    for axes in panels if limits else ():
        axes.set_ylim(min(limits), max(limits))
    return [Plot(figure, "Clicks by step, in logs that are cut alike.")] if limits else []


def _calibration(found: Findings) -> list[Part]:
    if not found.extras.get("calibration"):
        return []
    simulated, real = zip(*found.extras["calibration"], strict=True)
    figure, (axes,) = figures.panels(1, 5, 3.6)
    axes.plot(simulated, simulated, color="grey", linewidth=1, label="perfect")
    figures.curves(axes, simulated, {"real readers": real}, "simulated chance of a click", "real click rate")
    return [Plot(figure, "Calibration on whole held-out lists.")]


def _likeness(found: Findings) -> list[Part]:
    if "sinkhorn" not in found.extras:
        return ["Too little held-out data."]
    maps, panels = figures.panels(2, 9, 4)
    for axes, (title, clouds) in zip(panels, found.extras["maps"].items(), strict=True):
        for name, points in zip(("real", "simulated"), clouds, strict=True):
            axes.scatter(points[:, 0], points[:, 1], s=8, alpha=0.6, label=name)
        axes.set(title=title, xticks=[], yticks=[])
    panels[0].legend(frameon=False)
    divergences, (axes,) = figures.panels()
    sizes, series = found.extras["sinkhorn"]
    figures.curves(axes, sizes, series, "clicked news sampled", "Sinkhorn divergence")
    return [
        Plot(maps, "t-SNE, as in the paper's figure 4. Overlap here is weak evidence."),
        Plot(
            divergences,
            "From the real clicks of half the users, as in the paper's figure 5; lower is nearer. Random clicks on "
            "the same lists show how much the lists alone explain. Bars span 95% of random halvings of the users.",
        ),
    ]
