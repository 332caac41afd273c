"""Lay out the findings of the fidelity checks as an HTML page of tables and plots.

``Findings`` holds the checks' ``figures`` (estimates by name), their ``verdicts``, and ``extras`` for plots and lists.
A figure's name has no suffix for the simulator, ``_real`` for the real reference, and ``_trivial`` for a control
without skill. A ``Part`` of the page is a paragraph of text, a heading, a table, a plot or preformatted text.
"""

from pathlib import Path
from typing import Any

from recbole_mindsim.studies.fidelity.clicks import LIST_LENGTHS
from recbole_mindsim.studies.fidelity.days import STEP_RANGES
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Heading, Part, Plot, Verbatim, write_page
from recbole_mindsim.studies.report.tables import Table, conditions

# Each of these describes one table. It maps the names of figures to the labels of their rows.
_USER_ROWS = {
    "classifier_auc": "AUC of trees at telling them from held-out users (0.5 is best)",
    "coverage": "Share of held-out users with one of them nearby",
    "nearest_distance": "Distance to the nearest training user",
    "near_copies": "Share nearer to a training user than 95% of held-out users are",
}
_HISTORY_ROWS = {
    "history_classifier_auc": "AUC of trees at telling their histories from held-out users' (0.5 is best)",
    "history_auc": "AUC at which the likeness to a history predicts its reader's clicks",
}
_FREE_RUN_ROWS = {
    "visit_clicks": "Clicks a visit",
    "late_clicks": "Share of them in its second half",
    "click_runs": "Correlation of the clicks on one slate and the next",
}
_SLATE_ROWS = {
    "clicks_per_slate": "Clicks a slate",
    "slates_without_click": "Share of slates without a click",
    "log_likelihood": "Log-likelihood of the real clicks, a slate",
    "log_likelihood_gain": "Its paired gain over the constant rate",
    "choice_gain": "Gain over chance at which news, nats a click",
}
_LIST_ROWS = {
    "clicks_per_impression": "Clicks an impression",
    **{f"click_rate_{name}": f"Click rate in lists of {name}" for name in LIST_LENGTHS},
    "popular_share": "Share of clicks on the hottest tenth of what was shown",
    "category_distance": "Distance of the category mix from the real one",
}
_DECISION_ROWS = {
    "policy_tau": "Kendall's tau, all policies",
    "policy_tau_trained": "The trained models alone",
    "policy_tau_without_appeal": "All policies, with the simulator blind to popularity",
    "policy_slope": "Slope of real on simulated clicks (above 1, differences are shrunk)",
}
_VISIT_ROWS = {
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
_EXPLOIT_ROWS = {
    "exploit_random": "Random news of the pool",
    "exploit_greedy": "The best of the pool",
    "exploit_one_topic": "The best of the pool in one topic",
    "exploit_near_duplicates": "The best news, and the nine most like it in the pool",
    "exploit_far_news": "The best of the news least like any that was ever shown",
    "gain_kept": "Share of the best slate's gain that survives with another seed",
}
_OPTIMISER_ROWS = {
    "optimiser_gain": "Gain in an episode's clicks over the oracle",
    "optimiser_unfamiliar": "Share of its news more alike or more often repeated than 99% of logged news",
}

_OUTCOME_LABELS = {
    "clicks": "An article's logit",
    "seconds": "The log of the seconds read",
    "staying": "The log-odds of staying",
    "returning": "The log of the rate of coming back",
}
"""This says what each response network's output adds to."""


def verdict_table(summary: dict[str, Any]) -> Table:
    """Return the table of every check's outcome, from ``summary``, the content of ``fidelity.json``.

    Its ``verdict`` is the overall summary, which becomes the title. Each of its ``verdicts`` belongs to one check, and
    has the explanation under ``words``.
    """
    rows = []
    for check, verdict in summary["verdicts"].items():
        rows.append([check.replace("_", " "), verdict["outcome"], verdict["words"]])
    return Table(summary["verdict"], ["Check", "Outcome", "In plain words"], rows)


def write_report(path: Path, summary: dict[str, Any], findings: Findings) -> None:
    """Write the page to ``path``: first the verdicts in ``summary``, and then a section for each group of checks.

    ``summary`` is the content of ``fidelity.json``. Its "split" names the held-out days, "valid" or "test", and
    ``conditions`` words its dataset and how that was split.
    """
    parts: list[Part] = [
        verdict_table(summary),
        f"Held against the {summary['split']} days of {conditions(summary)}. Everything simulated is synthetic. "
        "The simulator knows each article's popularity: what other readers did with it in the hours before. "
        "Brackets hold 95% intervals. The log shows only what its own recommender chose, so no check here can "
        "vouch for slates very unlike those.",
    ]
    section_builders = {
        "Decisions": _decisions_section,
        "Users": _users_section,
        "Clicks": _clicks_section,
        "Simulated users on real lists (the paper's section 4.3)": _likeness_section,
        "Visits": _visits_section,
        "What the reader responds to": _slopes_section,
        "Exploits": _exploits_section,
        "Three simulated episodes": _samples_section,
    }
    for heading, build_section in section_builders.items():
        parts += [Heading(heading), *build_section(findings)]
    write_page(path, "How far can this simulator be trusted?", parts)


def _figure_table(
    findings: Findings, title: str, row_labels: dict[str, str], column_labels: dict[str, str], note: str = ""
) -> Part:
    """Return a table of figures, or a sentence that says there is too little data if none was measured.

    ``row_labels`` is keyed by figure name, and ``column_labels`` by suffix, such as "_real". A cell shows the figure
    with that name and suffix. A row is left out if the simulator's own figure, which has no suffix, is missing.
    """
    rows = []
    for name, label in row_labels.items():
        if name not in findings.figures:
            continue
        row = [label]
        for suffix in column_labels:
            estimate = findings.figures.get(name + suffix)
            row.append("" if estimate is None else f"{estimate:.3f}")
        rows.append(row)
    if not rows:
        return "Too little held-out data."
    return Table(title, ["", *column_labels.values()], rows, note)


def _comparison_columns(real_label: str, control_label: str) -> dict[str, str]:
    """Return column labels by figure suffix, with the simulator between its real reference and its control."""
    return {"_real": real_label, "": "Simulator", "_trivial": control_label}


def _decisions_section(findings: Findings) -> list[Part]:
    """Return the table and the plot on whether the simulator ranks policies as real readers do.

    The control ranks the policies by the cosine between the text vectors of their picks and the mean of the reader's
    history. The intervals come from a bootstrap over users. Each resample adds noise to both rankings, and noisier
    rankings agree less, so an interval tends to lie low around the tau of the whole sample.
    """
    columns = _comparison_columns("Half the real readers against the rest", "Cosine to the reader's history")
    note = (
        "Each policy picks up to ten articles of each held-out list. The intervals come from resampling users, which "
        "adds noise to the rankings and so lowers tau."
    )
    return [
        _figure_table(findings, "Agreement with the real ranking of policies", _DECISION_ROWS, columns, note),
        *_policies_plot(findings),
    ]


def _users_section(findings: Findings) -> list[Part]:
    """Return the tables on generated users and their histories, or a sentence if the simulator generates none."""
    if "realism" not in findings.verdicts:  # that check runs only on generated users
        return ["Its users are the logged ones, so none is judged."]
    new_users_label = "Real users who are new after training"
    user_columns = {
        "_real": "Other real users",
        "": "Simulator",
        "_mixture": "Its Gaussian mixture alone",
        "_trivial": "Independent Gaussians",
        "_new": new_users_label,
    }
    history_columns = _comparison_columns("Real users", "Sampled by the GAN's vector alone")
    history_columns["_new"] = new_users_label
    note = (
        "Held-out users are the training users who were hidden from the generator or, if none were, new ones."
    )
    return [
        _figure_table(findings, "Generated users", _USER_ROWS, user_columns, note),
        _figure_table(findings, "Their histories", _HISTORY_ROWS, history_columns),
    ]


def _clicks_section(findings: Findings) -> list[Part]:
    """Return the parts on clicks: on random slates, on whole impressions, in the worst slices and in whole visits."""
    slate_columns = _comparison_columns("Real readers", "Constant rate")
    list_columns = _comparison_columns("Real readers", "No skill")
    list_note = "No skill is a constant rate, and in the last two rows the real number of clicks at random."
    free_run_title = "Held-out visits, played with the simulator's own clicks"
    free_run_columns = {"_real": "Real readers", "": "Simulator"}
    return [
        _figure_table(findings, "Random slates from held-out lists", _SLATE_ROWS, slate_columns),
        _figure_table(findings, "Whole held-out lists", _LIST_ROWS, list_columns, list_note),
        *_calibration_plot(findings),
        *_slices_table(findings),
        _figure_table(findings, free_run_title, _FREE_RUN_ROWS, free_run_columns),
    ]


def _slices_table(findings: Findings) -> list[Part]:
    """Return the table of the slices of the log in which the simulator is most wrong, or nothing if there are none.

    A slice is the set of candidates that meet one or two conditions, such as "the position is at most 3". The extra
    "slices" maps each one's description to its shares of all clicks: ``simulated``, ``real``, and their difference.
    """
    rows = []
    for description, shares in findings.extras.get("slices", {}).items():
        rows.append([description, f"{shares.error:.1%}", f"{shares.simulated:.1%}", f"{shares.real:.1%}"])
    if not rows:
        return []
    header = ["Where", "Simulated less real", "Share of simulated clicks", "Of real ones"]
    note = "One half of the readers found these, and the other half gave the figures. Recent clicks fade by the slate."
    return [Table("The slices where the simulator is most wrong", header, rows, note)]


def _slopes_section(findings: Findings) -> list[Part]:
    """Return the table of the inputs that move each outcome of the response model most.

    The extra "slopes" is keyed by outcome and then by input. A slope is the change of the network's output when the
    input rises by one standard deviation. Only slopes whose interval excludes zero are there, so there may be none.
    """
    rows = []
    for outcome, slopes in findings.extras.get("slopes", {}).items():
        outcome_label = _OUTCOME_LABELS[outcome]
        if not slopes:
            rows.append([outcome_label, "nothing clear", ""])
        for input_name, slope in slopes.items():
            rows.append([outcome_label, input_name, f"{slope:+.2f}"])
    header = ["Outcome", "Input", "One deviation more adds"]
    note = "Inputs go together, so each figure is only a part of what its cause does. Intervals are over the responses."
    return [Table("The strongest inputs of the response model", header, rows, note)]


def _visits_section(findings: Findings) -> list[Part]:
    """Return the tables and the plot on visits, or a sentence if the simulator has no model of visits."""
    if "staying" not in findings.verdicts:  # that check runs only with a model of visits
        return ["Too few users of this log come back to learn visits."]
    rows_by_activity = {}
    for group in ("light", "heavy"):
        for name, label in _VISIT_ROWS.items():
            if "quartile" not in name:
                rows_by_activity[f"{group}_{name}"] = f"{group.title()} users: {label.lower()}"
    title = "Held-out days, and simulated ones under random slates"
    columns = _comparison_columns("Real readers", "No skill")
    control_note = "No skill is the place in the visit, the training mean, and below those one habit for all."
    activity_note = "Heavy users, real or simulated, have more slates in these days than the median real one."
    return [
        _figure_table(findings, title, _VISIT_ROWS, columns, control_note),
        _figure_table(findings, "The same by activity", rows_by_activity, columns, activity_note),
        *_clicks_by_step_plot(findings),
    ]


def _exploits_section(findings: Findings) -> list[Part]:
    """Return the tables on what an agent could exploit, with a single slate and over whole episodes."""
    note = "The log has no real figure for these slates."
    optimiser_title = "An optimiser's best policy over whole episodes"
    optimiser_columns = {"": "The optimiser", "_trivial": "The oracle"}
    return [
        _figure_table(findings, "Clicks on a first slate of ten", _EXPLOIT_ROWS, {"": "Simulator"}, note),
        _figure_table(findings, optimiser_title, _OPTIMISER_ROWS, optimiser_columns),
    ]


def _samples_section(findings: Findings) -> list[Part]:
    """Return the sample episodes as blocks of preformatted text, after a sentence that introduces them."""
    episodes = [Verbatim(text) for text in findings.extras["samples"]]
    return ["Simulated users, shown news like what they have read.", *episodes]


def _policies_plot(findings: Findings) -> list[Part]:
    """Return a plot of each policy's real and simulated clicks side by side, or nothing if they were not measured.

    Both panels have the same scale, and list the policies by their real clicks, with the best first.

    The extra "policies" maps each policy's name to the estimates of its real and its simulated clicks per slate.
    """
    if "policies" not in findings.extras:
        return []
    real_clicks = {}
    simulated_clicks = {}
    for policy, (real, simulated) in findings.extras["policies"].items():
        real_clicks[policy] = real
        simulated_clicks[policy] = simulated
    best_first = sorted(real_clicks, key=lambda policy: -real_clicks[policy].value)

    height = 1 + 0.26 * len(best_first)  # inches, with a line for each policy
    figure, (left, right) = figures.panels(count=2, width=10, height=height)
    figures.dots(left, {policy: real_clicks[policy] for policy in best_first}, "real clicks on its picks")
    figures.dots(right, {policy: simulated_clicks[policy] for policy in best_first}, "simulated clicks")
    right.set_yticklabels([])
    limits = [*left.get_xlim(), *right.get_xlim()]
    for axes in (left, right):
        axes.set_xlim(min(limits), max(limits))
    return [Plot(figure, "The policies in their real order. With full agreement, both sides fall together.")]


def _clicks_by_step_plot(findings: Findings) -> list[Part]:
    """Return a plot of the clicks on a user's first, second and later slates, or nothing if they were not measured.

    It has one panel each for all, light and heavy users, on the same scale. Heavy users have more slates than the
    median real one. ``STEP_RANGES`` names ranges of a user's slates, such as "3-4" for their third and fourth.
    """
    title_by_prefix = {"": "All users", "light_": "Light", "heavy_": "Heavy"}
    figure, panels = figures.panels(count=len(title_by_prefix), width=10, height=3.2)
    for axes, (prefix, title) in zip(panels, title_by_prefix.items(), strict=True):
        step_ranges = []
        real_clicks = []
        simulated_clicks = []
        for step_range in STEP_RANGES:
            name = f"{prefix}clicks_at_step_{step_range}"
            if name in findings.figures and f"{name}_real" in findings.figures:
                step_ranges.append(step_range)
                real_clicks.append(findings.figures[f"{name}_real"])
                simulated_clicks.append(findings.figures[name])
        if step_ranges:
            series = {"real": real_clicks, "simulated": simulated_clicks}
            figures.curves(axes, step_ranges, series, "the user's slate", "clicks")
        axes.set_title(title)

    limits: list[float] = []
    for axes in panels:
        if axes.has_data():
            limits += axes.get_ylim()
    if not limits:
        return []
    for axes in panels:
        axes.set_ylim(min(limits), max(limits))
    return [Plot(figure, "Clicks by step, in logs that are cut alike.")]


def _calibration_plot(findings: Findings) -> list[Part]:
    """Return a plot of the real click rate against the simulated click probability, or nothing without the data.

    The extra "calibration" has a pair for each bin of candidates: its mean probability, and its real click rate.
    """
    if not findings.extras.get("calibration"):
        return []
    probabilities, real_rates = zip(*findings.extras["calibration"], strict=True)
    figure, (axes,) = figures.panels(count=1, width=5, height=3.6)
    axes.plot(probabilities, probabilities, color="grey", linewidth=1, label="perfect")
    figures.curves(
        axes, probabilities, {"real readers": real_rates}, "simulated chance of a click", "real click rate"
    )
    return [Plot(figure, "Calibration on whole held-out lists.")]


def _likeness_section(findings: Findings) -> list[Part]:
    """Return the MINDSim paper's two plots: t-SNE maps, and the Sinkhorn divergence by sample size.

    The extra "maps" holds the real and the simulated points [points, 2] of each map, by title. "sinkhorn" holds the
    sample sizes and, for each source of clicks, how far its clicked articles are from really clicked ones at each size.
    """
    if "sinkhorn" not in findings.extras:
        return ["Too little held-out data."]
    tsne_figure, panels = figures.panels(count=2, width=9, height=4)
    for axes, (title, point_clouds) in zip(panels, findings.extras["maps"].items(), strict=True):
        for label, points in zip(("real", "simulated"), point_clouds, strict=True):
            axes.scatter(points[:, 0], points[:, 1], s=8, alpha=0.6, label=label)
        axes.set(title=title, xticks=[], yticks=[])
    panels[0].legend(frameon=False)

    sinkhorn_figure, (axes,) = figures.panels()
    sample_sizes, divergences_by_source = findings.extras["sinkhorn"]
    figures.curves(axes, sample_sizes, divergences_by_source, "clicked news sampled", "Sinkhorn divergence")
    return [
        Plot(tsne_figure, "t-SNE, as in the paper's figure 4. Overlap here is weak evidence."),
        Plot(
            sinkhorn_figure,
            "From the real clicks of half the users, as in the paper's figure 5; lower is nearer. Random clicks on "
            "the same lists show how much the lists alone explain. Bars span 95% of random halvings of the users.",
        ),
    ]
