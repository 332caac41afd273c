"""Do simulated readers click as often as the real ones, and on the same news?"""

import itertools
from dataclasses import replace

import numpy as np
import torch
from scipy.special import gammaln
from scipy.stats import binom, hypergeom

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.subslates import SubSlates, draw_subslates
from recbole_mindsim.features.traffic import WINDOWS
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.logged import decisions_on
from recbole_mindsim.simulator.replay import click_shares, fewest_clicks
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import SLATE, Study

LIST_LENGTHS = {"1-5": 1, "6-10": 6, "11-20": 11, "21-50": 21, "51-100": 51, "over 100": 101}
_SLATES = 30_000


def check_slates(study: Study, rng: np.random.Generator) -> Findings:
    """On random slates from held-out lists, with stop told only what the environment tells it."""
    size = SLATE if study.has_lists_of(SLATE) else study.usual_length
    log, lists = study.data.log, study.lists_of(size, _SLATES, rng)
    if study.user_count(lists) < ENOUGH:
        return too_little(
            study.user_count(lists), f"held-out users with a list of {size}", "click_rate", "click_choice"
        )
    slates = draw_subslates(log, np.repeat(lists, min(40, _SLATES // len(lists))), size, rng)
    users, length = log.user[slates.rows], study.period.typical_list_length(size)
    simulated = click_shares(study.simulator, study.data, study.readers, slates, 1, rng, length).sums()
    train = study.data.split.rows("train")
    train = train[log.candidates.lengths[train] >= min(size, log.candidates.lengths[train].max())]
    rate = np.mean(log.clicks.lengths[train] / log.candidates.lengths[train])
    lengths, clicks = log.candidates.lengths[lists], log.clicks.lengths[lists]

    count = slates.labels.sums()
    whole, choice = _log_likelihoods(study, slates, length)
    constant = binom.logpmf(count, size, rate) - _log_orders(size, count) + gammaln(count + 1)
    figures = {
        "clicks_per_slate": intervals.by_user(simulated, users),
        "clicks_per_slate_real": intervals.by_user(size * clicks / lengths, log.user[lists]),
        "clicks_per_slate_trivial": intervals.Estimate(size * rate),
        "slates_without_click": intervals.by_user(simulated == 0, users).as_share(),
        "slates_without_click_real": intervals.by_user(
            hypergeom.pmf(0, lengths, clicks, size), log.user[lists]
        ).as_share(),
        "slates_without_click_trivial": intervals.Estimate((1 - rate) ** size),
        "log_likelihood": intervals.by_user(whole, users),
        "log_likelihood_trivial": intervals.by_user(constant, users),
        "log_likelihood_gain": intervals.by_user(whole - constant, users),
        "choice_gain": intervals.by_user(choice + _log_orders(size, count), users, count),
    }
    figures |= {f"{name}_trivial": intervals.Estimate(0.0) for name in ("log_likelihood_gain", "choice_gain")}
    ours, real, gain = (
        figures[name] for name in ("clicks_per_slate", "clicks_per_slate_real", "choice_gain")
    )
    rates = f"{ours:.2f} clicks on a slate of {size}, where real readers make {real:.2f}."
    paired = intervals.by_user(
        simulated, users, size * (log.clicks.lengths / log.candidates.lengths)[slates.rows]
    )
    verdicts = {
        "click_rate": judge(
            [within(paired, 0.9, 1.1)], "It clicks about as often", "Its rate is over 10% off", rates
        ),
        "click_choice": judge(
            [within(gain, 1e-6)],
            "It beats chance at which news is clicked",
            "It does not beat chance at which news is clicked",
            f"it gains {gain:.3f} nats a click.",
        ),
    }
    return Findings(figures, verdicts)


def _log_orders(size: int, count: np.ndarray) -> np.ndarray:
    """The log of the number of ways to pick ``count`` of ``size`` in order."""
    return np.asarray(gammaln(size + 1) - gammaln(size - count + 1))


@torch.no_grad()
def _log_likelihoods(study: Study, slates: SubSlates, list_length: float) -> tuple[np.ndarray, np.ndarray]:
    """For each slate: of its set of real clicks, and of the news picked given that something was.

    One random order stands for all of a set's orders. That is exact up to one click, and beyond it errs
    against the simulator.
    """
    decisions = decisions_on(study.simulator.user_model, study.data, slates, list_length)
    model = study.simulator.choice
    added = study.simulator.response.clicks(decisions.reader, decisions.inputs, decisions.owner).mean(dim=0)
    done = model.log_chances(decisions, added)
    stopping = model.log_chances(replace(decisions, chosen=torch.zeros_like(decisions.chosen)), added)
    clicked = torch.zeros_like(done).index_add(0, decisions.step, decisions.chosen.float()) > 0
    choice = torch.where(clicked, done - (-stopping.expm1()).log(), 0)
    whole, picked = (np.bincount(decisions.slate.cpu(), each.cpu()) for each in (done, choice))
    return whole + gammaln(slates.labels.sums() + 1), picked


def check_lists(study: Study, rng: np.random.Generator) -> Findings:
    """On whole held-out lists, replayed for their own readers. These figures have no verdict of their own."""
    log, rows = study.data.log, study.lists_of(1, 4000, rng)
    if study.user_count(rows) < ENOUGH:
        return Findings()
    lists = draw_subslates(log, rows, 10**6, rng)
    lengths, owners, users = lists.news.lengths, lists.news.owners(), log.user[rows]
    shares, once = (
        click_shares(
            study.simulator, study.data, study.readers, lists, draws, rng, fewest=fewest_clicks(study.data)
        )
        for draws in (100, 1)
    )
    train = study.data.split.rows("train")
    rate = log.clicks.lengths[train].sum() / log.candidates.lengths[train].sum()
    sources = {"": shares, "_real": lists.labels, "_trivial": shares.like(np.full(len(owners), rate))}
    figures = {
        f"clicks_per_impression{suffix}": intervals.by_user(own.sums(), users)
        for suffix, own in sources.items()
    }

    bucket = np.digitize(lengths, list(LIST_LENGTHS.values())) - 1
    for (number, name), (suffix, own) in itertools.product(enumerate(LIST_LENGTHS), sources.items()):
        if (among := bucket == number).sum() >= 10:
            figures[f"click_rate_{name}{suffix}"] = intervals.by_user(
                own.sums()[among], users[among], lengths[among]
            ).as_share()
    band = np.digitize(shares.values, [0.015, 0.025, 0.045, 0.075, 0.125, 0.205, 0.355])
    calibration = [
        (
            shares.values[among].mean(),
            intervals.by_user(lists.labels.values[among], users[owners[among]]).as_share(),
        )
        for among in (band == number for number in range(8))
        if among.sum() >= 50
    ]

    drawn = {"": once, "_real": lists.labels, "_trivial": lists.labels.sorted_by(rng.random(len(owners)))}
    news = lists.news.padded(np.arange(len(rows)))
    lift = study.data.traffic.appeal_signals(news, log.time[rows])[news > 0][:, len(WINDOWS) - 1]
    is_popular = lift > np.quantile(lift, 0.9)
    for suffix, own in drawn.items():
        figures[f"popular_share{suffix}"] = intervals.by_user(
            own.like(own.values * is_popular).sums(), users, own.sums()
        ).as_share()
    return Findings(
        figures | _category_distances(study, lists, drawn, rng), extras={"calibration": calibration}
    )


def _category_distances(
    study: Study, lists: SubSlates, drawn: dict[str, Ragged], rng: np.random.Generator
) -> dict[str, intervals.Estimate]:
    """Total variation from the real clicks of half the users to each source's on the other half's lists."""
    topics, owners = study.simulator.catalogue.topics[lists.news.values], lists.news.owners()

    def mix(labels: Ragged, among: np.ndarray) -> np.ndarray:
        counts = np.bincount(topics, labels.values * among)
        return np.asarray(counts / max(counts.sum(), 1))

    halves = [study.halves(lists.rows, rng)[owners] for _ in range(200)]
    distances = {
        suffix: [np.abs(mix(lists.labels, half) - mix(own, ~half)).sum() / 2 for half in halves]
        for suffix, own in drawn.items()
    }
    return {
        f"category_distance{suffix}": intervals.from_draws(np.mean(own), own)
        for suffix, own in distances.items()
    }
