"""The figures of an A/B test, from rollouts of several policies with the same users and luck."""

from typing import Any

import numpy as np

from recbole_mindsim.data.ragged import positions
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.rollout import Rollout, pair_cosines
from recbole_mindsim.simulator.assumptions import unfamiliar_share
from recbole_mindsim.simulator.simulator import Simulator

STEPS = 40
"""Curves end here."""
Outcome = dict[str, np.ndarray]
"""Arrays with a row for each episode, and two with a row for each step."""
TOTALS = ("return", "clicks", "seconds", "slates")


def outcome_of(rollout: Rollout, news_vectors: np.ndarray) -> Outcome:
    steps, users = rollout.steps, len(rollout.user)
    user, slate = steps["user"], steps["slate"]
    step, sizes = positions(np.bincount(user)), np.count_nonzero(slate, axis=1)
    early, pairs = step < STEPS, sizes * (sizes - 1)

    def by_step(values: np.ndarray) -> np.ndarray:
        table = np.full((users, STEPS), np.nan, np.float32)
        table[user[early], step[early]] = values[early]
        return table

    def distinct_so_far(news: np.ndarray) -> np.ndarray:
        cells = np.broadcast_to((user * STEPS + step)[early, None], news[early].shape)[news[early] > 0]
        first = np.unique(
            cells // STEPS * len(news_vectors) + news[early][news[early] > 0], return_index=True
        )[1]
        return np.bincount(cells[first], minlength=users * STEPS).reshape(users, STEPS).cumsum(axis=1)

    def counts(news: np.ndarray) -> np.ndarray:
        cells = (step[early, None] * len(news_vectors) + news[early])[news[early] > 0]
        return np.bincount(cells, minlength=STEPS * len(news_vectors)).reshape(STEPS, -1).astype(np.int32)

    values = {"return": steps["reward"], "clicks": steps["clicks"].sum(axis=1), "slates": np.ones(len(user))}
    values |= {"seconds": steps["seconds"]} if "seconds" in steps else {}
    coverage = distinct_so_far(slate) / np.maximum(distinct_so_far(steps["pool"]), 1)
    curves = {name: by_step(values[name]) for name in ("clicks", "seconds") if name in values} | {
        "diversity": by_step(1 - pair_cosines(news_vectors, slate) / np.where(pairs, pairs, np.nan)),
        "coverage": coverage * by_step(values["slates"]),
    }
    return (
        {name: np.bincount(user, own) for name, own in values.items()}
        | {f"{name} by step": own for name, own in curves.items()}
        | {
            "user": rollout.user,
            "response": rollout.response,
            "unfamiliar": rollout.unfamiliar,
            "activity": rollout.activity,
            "history": rollout.population.histories.lengths,
        }
        | {"showings": counts(slate), "offers": counts(steps["pool"])}
    )


def joined(first: Outcome, second: Outcome) -> Outcome:
    """Of two groups of users under one policy."""
    summed = ("showings", "offers")
    return {
        key: own + second[key] if key in summed else np.concatenate([own, second[key]])
        for key, own in first.items()
    }


def segments_of(outcome: Outcome) -> dict[str, np.ndarray]:
    """By what is settled before any policy acts. Empty ones are left out."""
    known = outcome["history"] > 0
    heavy = known & (outcome["activity"] > (np.median(outcome["activity"][known]) if known.any() else 0))
    everyone = {"all": np.ones(len(known), bool), "new": ~known, "light": known & ~heavy, "heavy": heavy}
    return {name: own for name, own in everyone.items() if own.any()}


def compared(outcomes: dict[str, Outcome], simulator: Simulator) -> dict[str, Any]:
    """Each policy against the first. All episodes of one user count as one draw, since users are drawn again."""
    baseline = next(iter(outcomes.values()))
    user, segments = baseline["user"], segments_of(baseline)
    names = [name for name in TOTALS if name in baseline and (name != "seconds" or baseline[name].any())]

    def figures(own: Outcome, name: str, among: np.ndarray) -> dict[str, Any]:
        ours, theirs, who = (
            own[name][among],
            baseline[name][among],
            (user[among], baseline["response"][among]),
        )
        found = {
            "mean": intervals.over_users_and_responses(ours, *who),
            "difference": intervals.over_users_and_responses(ours - theirs, *who),
            "gain": intervals.over_users_and_responses(ours - theirs, *who, theirs),
        }
        return {key: estimate.json() for key, (estimate, _) in found.items()}

    policies = {
        label: {
            "outcome": "baseline"
            if own is baseline
            else outcome_in_words(figures(own, "return", segments["all"])),
            "unfamiliar_slates": unfamiliar_share(simulator, own["unfamiliar"], own["slates"]),
            **{part: {name: figures(own, name, among) for name in names} for part, among in segments.items()},
            "by_step": _curves(own, "seconds" in names),
        }
        for label, own in outcomes.items()
    }
    sizes = {
        name: {"episodes": int(own.sum()), "users": len(np.unique(user[own]))}
        for name, own in segments.items()
    }
    return {"segments": sizes, "policies": policies}


def outcome_in_words(figure: dict[str, Any]) -> str:
    """By the very interval that is shown with it."""
    shown = headline(figure)
    return "better" if shown.low > 0 else "worse" if shown.high < 0 else "cannot tell"


def headline(figure: dict[str, Any]) -> Estimate:
    """The relative gain, or the difference where the baseline has nothing."""
    return Estimate.read(figure["difference" if figure["gain"]["low"] is None else "gain"])


def _curves(outcome: Outcome, has_seconds: bool) -> dict[str, list[dict[str, float | None]]]:
    """Among the users who reach each step. Concentration is the share of showings of the top 1% of the news offered."""
    reached, curves = np.flatnonzero(outcome["offers"].any(axis=1)), {}
    for name in ("clicks", *["seconds"] * has_seconds, "diversity", "coverage"):
        columns = ((own, np.isfinite(own)) for own in outcome[f"{name} by step"].T[reached])
        curves[name] = [intervals.by_user(own[kept], outcome["user"][kept]) for own, kept in columns]
    curves["concentration"] = [
        Estimate(np.sort(shown)[-max(1, int(np.count_nonzero(offers)) // 100) :].sum() / shown.sum())
        for shown, offers in zip(outcome["showings"][reached], outcome["offers"][reached], strict=True)
    ]
    return {name: [estimate.json() for estimate in own] for name, own in curves.items()}
