"""The site that ``compare`` plays: what recommenders see, what readers do, and the figures."""

import copy
import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import combinations, permutations
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse import csr_array
from worlds.visit_world import VisitWorldSettings, write_visit_world

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.traffic import STORED_SIGNALS, Traffic
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.rl.agent import Agent, AgentChooser
from recbole_mindsim.rl.features import CANDIDATE_FEATURES
from recbole_mindsim.rl.policy import OpenedPolicy, open_policy
from recbole_mindsim.rl.served import Served
from recbole_mindsim.simulator.kernel.layout import CLICKED
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.simulator import LAST_DAYS
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.articles import LiveArticles
from recbole_mindsim.site.days import choose_days
from recbole_mindsim.site.figures import SiteCounter
from recbole_mindsim.site.plan import SitePlan
from recbole_mindsim.site.play import play_site
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.traffic import SiteTraffic
from recbole_mindsim.site.view import SiteView
from recbole_mindsim.studies.compare.figures import CANNOT_FORECAST, unsupported_figures
from recbole_mindsim.studies.compare.live_test import readers_needed
from recbole_mindsim.studies.compare.site import RealLog, SiteSettings
from recbole_mindsim.studies.compare.tables import site_tables

pytestmark = pytest.mark.xdist_group("site")
QUIET = {"show_progress": False}
BRIEF = QUIET | {"replications": 2}
AGENT = str(Path(__file__).with_name("release_2") / "stored" / "agent")
REPLICATIONS = plan_replications(4, seed=0)


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def living(quick_mindsim, tmp_path_factory):
    """A simulator with visits, whose test days are two."""
    folder = tmp_path_factory.mktemp("site")
    world = VisitWorldSettings(users=350, days=11, news=2500, history=8, valid_days=1, test_days=2)
    write_visit_world(folder / "log", world)
    return rm.train("MINDSim", folder / "log", folder / "run", **quick_mindsim)


@pytest.fixture(scope="module")
def simulator(living):
    return load_simulator(living)


@pytest.fixture(scope="module")
def log(living):
    return living.training_split().log


@pytest.fixture(scope="module")
def item_ids(log):
    """The id of each article, by its number."""
    return np.array(["", *log.news["item_id"].to_pylist()], object)


@pytest.fixture(scope="module")
def showings(log, item_ids):
    """A row for each article of each of the real log's impressions."""
    rows = log.candidates.owners()
    columns = {
        "user": np.array(log.user_ids.to_pylist(), object)[log.user[rows]],
        "item": item_ids[log.candidates.values],
        "time": log.time[rows],
        "clicked": log.labels.values.astype(int),
    }
    return pd.DataFrame(columns)


def planned(simulator, readers=60, **given):
    settings = resolve(SiteSettings, defaults(), {"days": 1, "slate_size": 10} | given)
    return SitePlan.of(simulator, settings, choose_days(simulator, settings.split, settings.days), readers, 0)


def opened(plan, policy, user_ids=None):
    site = Site(plan, REPLICATIONS[0])
    return site, rm.Policy(policy, SiteView(site, user_ids), seed=0)


def played(plan, policy, hours=24, user_ids=None):
    site, policy = opened(plan, policy, user_ids)
    return Served.joined(list(play_site(site, policy, hours)))


class Spy:
    """It shows the newest news, and keeps all that it is given."""

    seen: ClassVar[list] = []

    def score(self, candidates, history):
        self.seen.append(("score", candidates.copy(), history))
        return -candidates.age_hours

    def learn(self, events):
        self.seen.append(("learn", events, None))


class Restless:
    def __init__(self):
        self.clicks = Counter()

    def score(self, candidates, history):
        return [self.clicks[item] for item in candidates.item] + np.random.random(len(candidates))  # noqa: NPY002

    def learn(self, events):
        self.clicks.update(events.item[events.clicked == 1])


def spied(living, plan, item_ids, hours=24):
    """Return a row for each article that the site showed, and the calls that its recommender got."""
    Spy.seen.clear()
    user_ids = RealLog.of(living.folder, None, plan).user_ids
    served = played(plan, Spy, hours, user_ids)
    laps, articles = np.divmod(served.items.ravel(), len(item_ids))
    columns = {
        "user": np.array(user_ids, object)[plan.audience.user[served.reader]].repeat(10),
        "item": item_ids[articles] + np.where(laps, "~2", "").astype(object),
        "time": served.time.repeat(10),
        "clicked": served.clicks.ravel(),
        "request": served.request.repeat(10),
    }
    return pd.DataFrame(columns), list(Spy.seen)


def tick_of(candidates, plan):
    begin = plan.days.begin
    return begin + (candidates.time.min().timestamp() + 0.001 - begin) // 600 * 600


def test_a_recommender_sees_the_logs_earlier_traffic_then_its_own_sites_and_nothing_else(
    living, simulator, showings, item_ids
):
    plan = planned(simulator, 25, split="test", days=2.5)
    begin = plan.days.begin
    shown, calls = spied(living, plan, item_ids, hours=11)
    logged = showings[showings.time < begin]
    audience_share = 25 / showings.user[showings.time >= begin].nunique()
    hour_ends = begin + HOUR * (1 + (logged.time - begin) // HOUR)
    learned = []
    for number, (kind, table, history) in enumerate(calls):
        if kind == "learn":
            learned.append(table)
            assert table.time.max() < calls[number + 1][1].time.min()
        elif number % 12 == 0:
            assert " ".join(table) == (
                "request user time item title category age_hours "
                "showings_1h clicks_1h showings_24h clicks_24h times_shown"
            )
            tick = tick_of(table, plan)
            for name, seconds in (("1h", HOUR), ("24h", DAY)):
                # A logged showing is spread evenly over its hour.
                weights = audience_share * ((hour_ends - (tick - seconds)) / HOUR).clip(0, 1)
                on_site = shown[(tick - seconds <= shown.time) & (shown.time < tick)]
                recent = pd.concat([logged.assign(showings=weights)[weights > 0], on_site.assign(showings=1)])
                recent["clicks"] = recent.showings * recent.clicked
                for count in ("showings", "clicks"):
                    expected = table.item.map(recent.groupby("item")[count].sum()).fillna(0)
                    np.testing.assert_allclose(table[f"{count}_{name}"], expected, atol=0.501)
            before = shown[shown.request < table.request.min()]
            before = pd.concat([logged[logged.user.isin(table.user)].sort_values("time"), before])
            counts = Counter(zip(before.user, before.item, strict=True))
            assert table.times_shown.tolist() == [
                counts[pair] for pair in zip(table.user, table.item, strict=True)
            ]
            read = before[(before.clicked == 1) & (before.time >= begin)]
            for user in set(table.user) & set(read.user):
                clicked = read.item[read.user == user].tolist()[-50:]
                assert history.item[history.user == user].tolist()[-len(clicked) :] == clicked
    first_candidates = calls[0][1]
    assert first_candidates.showings_24h.any() and first_candidates.clicks_24h.any()
    events = pd.concat(learned)
    assert all(table.age_hours.min() > 0 for _, table, _ in calls[1:])  # none comes before it is out
    assert len(learned) == 5 and events.item.str.endswith("~2").any()
    assert (
        events[["item", "clicked"]].to_numpy().tolist()
        == shown[["item", "clicked"]][: len(events)].to_numpy().tolist()
    )
    assert events.seconds.notna().tolist() == (events.clicked == 1).tolist()
    assert (
        len(rm.Log.from_frames(events, skip_checks="users", history_until="2024-01-01"))
        == events.impression.nunique()
    )


@pytest.mark.parametrize("pool_size", [None, 30])
def test_a_pool_is_the_live_articles_that_its_reader_has_not_read_or_a_sample_of_them(
    living, simulator, log, showings, item_ids, pool_size
):
    settings = {}
    if pool_size:  # The sample goes by how much the log was showing each article, so even ones are left out.
        period = simulator.period("valid")
        period = replace(period, weights=np.where(period.news % 2, period.weights, 1e-8))
        simulator = replace(simulator, periods={"valid": period})
        settings = {"split": "valid", "pool_size": pool_size}
    plan = planned(simulator, 20, days=0.4, **settings)
    assert plan.days.begin == pytest.approx(log.time.max() - (3 if pool_size else 1) * DAY, abs=HOUR)
    shown, calls = spied(living, plan, item_ids)
    logged_clicks = showings[(showings.time < plan.days.begin) & (showings.clicked == 1)]
    histories = dict(zip(log.user_ids.take(log.reader_user).to_pylist(), log.histories, strict=False))
    lives = simulator.lives
    read_live_count = 0
    for _, table, _ in calls:
        tick = tick_of(table, plan)
        live = set(item_ids[(lives.start <= tick) & (tick <= lives.end)])
        for (request, user), pool in table.groupby(["request", "user"]).item:
            read = {*item_ids[histories[user]], *logged_clicks.item[logged_clicks.user == user]}
            read |= set(shown.item[(shown.user == user) & (shown.request < request) & (shown.clicked == 1)])
            read_live_count += len(live & read)
            if pool_size:
                assert len(set(pool)) == pool_size and set(pool) <= (live - read) & set(item_ids[1::2])
            else:
                assert sorted(pool) == sorted(live - read)
    assert read_live_count > 10


@pytest.mark.parametrize("readers", [60, 4000])
def test_few_requests_wait_for_the_next_tick_since_that_flatters_a_recommender_of_counts(simulator, readers):
    site, policy = opened(planned(simulator, readers, days=0.5), "random")
    waited = 0
    for _ in site.ticks():
        while observation := site.requests():
            site.serve(policy(observation))
        waited += len(site.rows)  # these requests are due, and are left for the next tick
        site.close_tick()
    assert waited < 0.1 * site.slates_served
    assert waited > 0 or readers < 100


def test_a_site_with_too_few_live_articles_adds_expired_ones_and_none_that_is_not_out(simulator):
    lives = simulator.lives
    short_lived = replace(simulator, lives=replace(lives, end=lives.start + 600))
    served = played(planned(short_lived, 20, days=0.3), "random")
    assert (lives.start[served.articles] <= served.time[:, None]).all()
    assert served.age_hours.max() < 12


@pytest.fixture(scope="module")
def well_read(simulator):
    """A site whose readers have each read all but a few dozen of the articles, and been shown some of those."""
    plan = planned(simulator, 40, days=0.05)
    rng = np.random.default_rng(0)
    shape = plan.past.showings.shape
    times_shown = np.where(rng.random(shape) < 0.85, CLICKED, rng.integers(6, size=shape))
    return replace(plan, past=replace(plan.past, showings=csr_array(times_shown.astype(np.uint8))))


def agent_that_repeats():
    """It prefers what has been shown most, and so padding above all."""
    agent = Agent("linucb", 10)
    agent.learner.weights.data[CANDIDATE_FEATURES.index("showings to this user")] = 1
    return OpenedPolicy("repeats", partial(AgentChooser, agent))


def test_a_long_site_starts_with_room_for_its_clicks_so_that_it_need_not_copy_its_caches(simulator):
    site, _ = opened(planned(simulator, readers=8, days=70), "random")
    _, _, token_capacity, _ = site.readers.users.state.encoder.cache.shape
    assert token_capacity > 3 * 70


def test_no_policy_shows_padding_or_what_was_read(living, quick, simulator, well_read):
    levers = {"pin": {2: "fresh"}, "cap": dict.fromkeys(set(simulator.catalogue.categories[1:]), 0)}
    policies = ["random", "popular", "content", "oracle", "lookahead", AGENT, agent_that_repeats()]
    policies += [open_policy(living.path, **QUIET, cache_dir=quick["cache_dir"])]
    policies += [scoring(lambda rows: np.full(len(rows), -np.inf)), rm.Edited("content", exploration=0.5)]
    policies += [rm.Edited(policy, **levers) for policy in ("random", "popular", agent_that_repeats())]
    for policy in policies:
        served = played(well_read, policy)
        assert served.articles.min() > 0 and served.times_shown.max() < CLICKED, policy
        assert all(len(set(slate)) == 10 for slate in served.articles), policy


def test_an_agent_that_prefers_padding_gets_its_next_best_candidates(well_read):
    site, policy = opened(well_read, agent_that_repeats())
    observation = next(observation for _ in site.ticks() if (observation := site.requests()))
    times_shown = np.where(observation["pool"] > 0, observation["shown"], -1)
    chosen = np.take_along_axis(times_shown, policy(observation), axis=1)
    assert np.array_equal(chosen, -np.sort(-times_shown)[:, :10])


@pytest.mark.parametrize(
    "policy", [Spy, AGENT, "popular", "oracle"], ids=["spy", "agent", "popular", "oracle"]
)
def test_only_the_oracle_can_tell_when_appeal_changes(simulator, policy):
    """Until the first clicks are counted, other hidden states and other counts on the played days change no slate."""
    period = simulator.period(LAST_DAYS)
    rng = np.random.default_rng(0)
    period = replace(
        period, appeal=3 * rng.random(period.appeal.shape), signals=rng.permuted(period.signals, axis=1)
    )
    other = replace(simulator, periods=simulator.periods | {LAST_DAYS: period}, article_states=None)
    slates = []
    for variant in (simulator, other):
        site, chooser = opened(planned(variant, 200, days=0.05), policy)
        slates.append(chooser(next(observation for _ in site.ticks() if (observation := site.requests()))))
    assert len(slates[0]) > 3 and np.array_equal(*slates) == (policy != "oracle")


def test_the_sites_signals_are_those_that_its_own_log_would_give(simulator):
    plan = planned(simulator, 100, days=1.2)
    site, policy = opened(plan, "popular")
    served = Served.joined(list(play_site(site, policy, 0)))
    slates = Ragged.from_padded(served.articles)
    nobody = Ragged.from_padded(np.zeros((100, 1), int))
    log = Log.generated(
        "site", simulator.catalogue.news, nobody, served.reader, served.time, slates, served.clicks.ravel()
    )
    articles = plan.slots.articles
    last_tick_end = np.array([site.now + 600])
    plain = Traffic(log).appeal_signals(articles[None, 1:], last_tick_end, STORED_SIGNALS)[0]
    fast = site.traffic.signals(0 * articles)[1:]
    counted = [name != "age" for name in STORED_SIGNALS]
    np.testing.assert_allclose(fast[:, counted], plain[:, counted], atol=1e-4)


def test_the_signals_start_as_the_real_logs(simulator, log):
    plan = planned(simulator, None)
    traffic = SiteTraffic(simulator.catalogue.topics[plan.slots.articles])
    traffic.start_from(simulator.hourly_traffic, plan.slots, plan.days.begin, plan.traffic_share)
    names = [name for name in STORED_SIGNALS if name.endswith(("hour", "hours", "last day"))]
    plain = Traffic(log).appeal_signals(plan.slots.articles[None, 1:], np.array([plan.days.begin]), names)[0]
    fast = traffic.signals(0 * plan.slots.articles)[1:, [STORED_SIGNALS.index(name) for name in names]]
    np.testing.assert_allclose(fast, plain, atol=1e-3)


def test_an_article_from_the_archive_is_old_to_an_editor_and_new_in_the_signals_that_models_learned(
    simulator,
):
    lives = simulator.lives
    is_from_archive = np.arange(len(lives.start)) % 4 > 0
    lives = replace(lives, published=lives.published - 365 * DAY * is_from_archive)
    site, policy = opened(
        planned(replace(simulator, lives=lives), days=0.05), rm.Edited("random", {1: "fresh"})
    )
    observation = next(observation for _ in site.ticks() if (observation := site.requests()))
    pools = observation["pool"]
    assert not is_from_archive[np.take_along_axis(pools, policy(observation), axis=1)[:, 0]].any()
    ages = np.expm1(policy.chooser.view.signals()[..., STORED_SIGNALS.index("age")])
    assert ages[pools > 0] == pytest.approx((site.now - lives.start[pools[pools > 0]]) / HOUR, abs=0.01)


def test_after_the_logs_end_new_articles_have_new_ids_and_appeals_of_their_own(simulator):
    hidden = copy.deepcopy(simulator.hidden)
    hidden.article_scales[0] = 1
    simulator = replace(simulator, hidden=hidden)
    plan = planned(simulator, split="test", days=6)
    slots = plan.slots
    renewed = np.flatnonzero(slots.is_renewed)
    topics = simulator.catalogue.topics
    states = np.random.default_rng(0).standard_normal((len(topics), 2)) * [1, 0]
    articles = LiveArticles(simulator, slots, states, seed=0, begin=0)
    item_numbers = []
    appeals = []
    appeals_by_text = []
    live_counts = []
    for lap in range(3):
        now = plan.requests.end + lap * slots.lap_seconds
        assert len(articles.renew(now)) == (len(renewed) if lap else 0)
        texts = articles.articles[renewed]
        assert np.array_equal(topics[texts], topics[slots.articles[renewed]])
        assert lap == 0 or np.mean(texts == slots.articles[renewed]) < 0.02
        assert articles.age_hours(renewed, now).max() < 48
        item_numbers += articles.item_numbers(renewed).tolist()
        appeals.append(articles.appeals(now)[renewed])
        appeals_by_text.append(appeals[-1][np.argsort(texts)])
        live_counts.append(len(articles.live_slots(now, 20)))
    assert len(set(item_numbers)) == 3 * len(renewed) > 400
    assert live_counts == pytest.approx([live_counts[0]] * 3, rel=0.1)
    assert np.std(appeals, axis=1).min() > 0.8
    for by_lap in (appeals, appeals_by_text):
        assert np.abs(np.corrcoef(by_lap) - np.eye(3)).max() < 0.3
    # A site that ends soon after its log needs few new articles.
    assert 0 < planned(simulator, split="test", days=2.2).slots.is_renewed.sum() < len(renewed) / 4


def test_a_pin_does_not_pass_to_a_new_article_with_the_same_text(simulator, item_ids):
    plan = planned(simulator, split="test", days=2.5)
    article = plan.slots.articles[plan.slots.is_renewed][0]
    site, policy = opened(plan, rm.Edited("random", {1: item_ids[article]}))
    next(True for _ in site.ticks() if site.now >= site.end - 600)
    observation = site.requests()
    assert (observation["pool"] == article).any(axis=1).all()
    assert (
        np.mean(np.take_along_axis(observation["pool"], policy(observation), axis=1)[:, 0] == article) < 0.2
    )


def test_one_person_with_two_histories_is_on_the_site_once(simulator):
    plan = planned(simulator, None)
    first, second = sorted(plan.audience.user[:2], key=lambda user: plan.request_times[user][0])
    period = simulator.period(LAST_DAYS)
    users = period.requests.users.copy()
    users[second] = users[first]
    period = replace(period, requests=replace(period.requests, users=users))
    merged = planned(replace(simulator, periods=simulator.periods | {LAST_DAYS: period}), None)
    assert sorted(merged.audience.user) == sorted(set(plan.audience.user) - {second})
    assert merged.request_times[first].tolist() == sorted(
        [*plan.request_times[first], *plan.request_times[second]]
    )


def test_a_constant_that_the_log_lacks_is_drawn_for_each_pair_of_replications_unless_it_is_given(simulator):
    response = copy.deepcopy(simulator.response)
    response.has_empty_slates.fill_(False)
    unknowing = replace(simulator, response=response)
    assert not unknowing.knows_position_bias

    def constants(plan):
        tables = [Site(plan, replication).readers.tables for replication in REPLICATIONS]
        odds = np.exp([table.choice.position_bias for table in tables])
        return [table.visits.no_click_leaving for table in tables], odds

    leavings, odds = constants(planned(unknowing, 5))
    assert leavings[0] == leavings[1] != leavings[2] == leavings[3] and min(leavings) > 0
    assert odds[0, 0] == odds[1, 0] != odds[2, 0] and odds.mean(axis=1) == pytest.approx(1)
    leavings, odds = constants(planned(unknowing, 5, no_click_leaving=0.3, position_bias=1))
    assert leavings == [0.3] * 4 and odds == pytest.approx(np.tile(1 / np.arange(1, 11), (4, 1)))
    assert constants(planned(simulator, 5))[0] == [0] * 4  # This log has slates without a click.


def test_a_figure_that_the_log_shows_no_effect_on_cannot_be_forecast(simulator, mindsim, without_report):
    options = planned(simulator).options
    response = type(simulator.response)()
    response.has_empty_slates.fill_(True)
    unmoved = replace(simulator, response=response)
    assert unsupported_figures(unmoved, options) == {"visits", "came_back", "slates"}
    assert "slates" not in unsupported_figures(unmoved, options.model_copy(update={"no_click_leaving": 0.3}))
    response.returning.last.data += 1
    assert not unsupported_figures(unmoved, options)

    result = rm.compare(mindsim, "random,content,random", 30, days=0.2, **BRIEF)
    slates = result.table.query("figure == 'slates' and segment == 'all'")
    notes = [policy["all"]["slates"].get("note") for policy in result["simulators"][0]["policies"].values()]
    assert notes == [None, CANNOT_FORECAST, None]
    assert slates.gain_low.isna().tolist() == [False, True, False]
    assert any(CANNOT_FORECAST in table.html() for table in site_tables(result, result["simulators"][0]))
    assert "position_bias lies between 0 and 1" in " ".join(result["verdict"])


def test_a_policy_against_itself_differs_by_nothing_whoever_else_plays(living, without_report):
    restless = Restless()
    result = rm.compare(
        living,
        {"a": restless, "popular": "popular", "b": restless},
        40,
        days=0.4,
        retrain_hours=3,
        exploration=0.1,
        **BRIEF,
    )
    for table in (result.table, result.by_day):
        assert not table.query("policy == 'b'")[["difference", "difference_low", "difference_high"]].any(
            axis=None
        )
        assert table.query("policy == 'popular'").difference.any()
    assert not restless.clicks
    assert (
        "b is not clearly better or worse than a: +0.0% clicks per reader (95% interval: +0.0% to +0.0%)."
        in result["verdict"]
    )


def test_learn_begins_with_the_real_logs_earlier_days_and_their_ids(living, tmp_path, without_report):
    Spy.seen.clear()
    rm.compare(living, ["random", Spy], days=0.1, split="test", skip_checks="order", **BRIEF)
    (kind, earlier, _), *calls = Spy.seen
    split = living.training_split()
    asked = pd.concat([table for kind, table, _ in calls if kind == "score"])
    assert kind == "learn" and earlier.time.max() < asked.time.min()
    assert earlier.clicked.sum() == split.log.clicks.lengths[split.part < 2].sum()
    ids = split.log.user_ids.to_pylist()
    histories = next(history for _, _, history in calls[:20] if len(history))
    user = ids.index(histories.user[0])
    read = np.r_[
        split.log.histories[user],
        split.log.clicks.take(np.flatnonzero((split.log.user == user) & (split.part < 2))).values,
    ][-50:]
    assert len(read) > len(split.log.histories[user])
    assert (
        histories.item[histories.user == histories.user[0]].tolist()
        == split.log.news["item_id"].take(read - 1).to_pylist()
    )
    moved = shutil.move(living.dataset, tmp_path / "moved")
    try:
        assert "start without the real log" in " ".join(
            rm.compare(living.path, ["random", Spy], 5, days=0.1, **BRIEF)["verdict"]
        )
        assert "without the real log" not in " ".join(
            rm.compare(living.path, ["random", Spy], 5, days=0.1, dataset=moved, **BRIEF)["verdict"]
        )
    finally:
        shutil.move(moved, living.dataset)


def test_without_a_model_of_visits_readers_come_as_they_did_in_the_log(mindsim):
    simulator = load_simulator(mindsim)
    plan = planned(simulator, None, split="test", days=2)
    site, policy = opened(plan, "random")
    ticks = list(play_site(site, policy, 0))
    served = Served.joined(ticks)
    real = mindsim.training_split()
    assert len(plan.audience) == len(np.unique(real.log.user[real.rows("test")]))
    assert len(served.time) == 2 * len(real.rows("test"))
    for reader, user in enumerate(plan.audience.user):
        logged = plan.requests.times[user]
        delays = served.time[served.reader == reader] - np.r_[logged, logged + DAY]
        # A reader's second request of a tick may wait for the next.
        assert delays[0] == pytest.approx(0, abs=1) and delays.min() > -1 and delays.max() < HOUR / 2


def test_the_figures_are_what_a_plain_loop_finds(simulator):
    site, policy = opened(planned(simulator, 50, days=1.5), "content")
    counter = SiteCounter(site)
    ticks = []
    offered = set()
    for tick in play_site(site, policy, 0):
        counter.add(tick)
        ticks.append(tick)
        offered.update(site.plan.slots.articles[site.live_slots])
    outcome = counter.tally()
    served = Served.joined(ticks)
    topics = simulator.catalogue.topics

    def plain(readers):
        is_counted = np.isin(served.reader, readers)
        read = [
            served.articles[served.reader == row][served.clicks[served.reader == row] > 0] for row in readers
        ]
        mixes = [np.bincount(topics[news], minlength=99) for news in read if len(news)]
        counts = np.array([np.count_nonzero(np.concatenate(read) == news) for news in offered])
        visits = [served.begins_visit[served.reader == row].sum() for row in readers]
        section = simulator.catalogue.categories[served.articles[0, 0]]
        return {
            "clicks": served.clicks[is_counted].sum() / len(readers),
            "seconds": served.seconds[is_counted].sum() / len(readers),
            "visits": np.mean(visits),
            "came_back": np.mean(np.array(visits) > 1),
            "breadth": np.mean(
                [
                    np.mean([a != b for a, b in permutations(topics[news], 2)])
                    for news in read
                    if len(news) > 1
                ]
            ),
            "likeness": np.mean([a @ b / np.sqrt((a @ a) * (b @ b)) for a, b in combinations(mixes, 2)]),
            "gini": np.abs(counts[:, None] - counts).mean() / 2 / counts.mean(),
            "age_hours": served.age_hours[is_counted].mean(),
            f"share of showings: {section}": np.mean(
                topics[served.articles[is_counted]] == topics[served.articles[0, 0]]
            ),
        }

    for segment in ("all", "heavy"):
        expected = plain(np.flatnonzero(site.audience.segments[segment]))
        assert {name: outcome.by_segment[segment][name] for name in expected} == pytest.approx(
            expected, rel=1e-4
        )
    assert sum(day["clicks"] for day in outcome.by_day) == pytest.approx(outcome.by_segment["all"]["clicks"])
    for reader, first_slates in enumerate(outcome.first_slates):
        times = served.time[served.reader == reader]
        # Within a visit the site may be some ticks behind a reader, and so a gap may look shorter or longer.
        gaps = np.diff(times, prepend=-np.inf)
        begins_visit = served.begins_visit[served.reader == reader]
        assert begins_visit[gaps > HOUR].all() and np.median(gaps[begins_visit]) > HOUR
        assert np.array_equal(
            first_slates[first_slates.any(axis=1)], served.items[served.reader == reader][:5]
        )


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any))
def test_the_gini_is_half_the_relative_mean_difference(counts):
    counts = np.array(counts)
    assert gini(counts) == pytest.approx(np.abs(counts[:, None] - counts).mean() / 2 / counts.mean())


def test_the_advised_size_has_four_chances_in_five():
    rng = np.random.default_rng(0)
    size = readers_needed(rng.gamma(1.5, 4, 50_000), 0.2)
    first, second = rng.gamma(1.5, 4, (2, 2000, size))
    assert np.mean(stats.ttest_ind(first, 1.2 * second, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("policy", "pool_size"),
    [("content", None), ("random", 40), (Restless, None), (AGENT, None)],
    ids=["content", "random", "recommender", "agent"],
)
def test_an_editor_pins_news_and_caps_a_section(simulator, item_ids, policy, pool_size):
    catalogue = simulator.catalogue
    plan = planned(simulator, 60, days=0.1, pool_size=pool_size)
    slots = plan.slots
    is_unread = ~(plan.past.showings[plan.audience.user].toarray() == CLICKED).any(axis=0)
    chosen = slots.articles[is_unread & (slots.start < plan.days.begin - DAY) & (slots.end > plan.days.end)][
        0
    ]
    plain = played(plan, policy)
    section = Counter(np.array(catalogue.categories)[plain.articles.ravel()].tolist()).most_common(1)[0][0]
    served = played(plan, rm.Edited(policy, {3: item_ids[chosen], 1: "fresh"}, {section: 0}))
    first = served.begins_visit
    counts = [
        (np.array(catalogue.categories)[slates.articles[:, 3:]] == section).sum(axis=1)
        for slates in (plain, served)
    ]
    assert np.mean(served.articles[first, 2] == chosen) > 0.9 and counts[0].max() > 0 == counts[1].max()
    unshown_ages = np.where(served.times_shown[first] > 0, np.inf, served.age_hours[first])
    assert np.array_equal(unshown_ages[:, 0], unshown_ages.min(axis=1))
    assert all(len(set(slate)) == 10 for slate in served.articles)


def test_a_cap_keeps_a_sections_best_and_one_that_is_never_reached_changes_nothing(simulator):
    topics = simulator.catalogue.topics
    categories = simulator.catalogue.categories
    plan = planned(simulator, 20, days=0.2)
    plain = played(plan, "content").articles
    news = plain[0, 0]
    capped = played(plan, rm.Edited("content", cap={categories[news]: 2})).articles
    first, second = (slates[0][topics[slates[0]] == topics[news]].tolist() for slates in (plain, capped))
    assert len(first) > 2 and second == first[:2] and (topics[capped] == topics[news]).sum(axis=1).max() == 2
    assert np.array_equal(plain, played(plan, rm.Edited("content", cap={categories[1]: 10})).articles)


def test_a_run_folder_plays_the_site_and_is_retrained_on_its_traffic(living, simulator, quick):
    run = rm.train("LSTUR", living.dataset, "lstur", popularity=True, **quick | {"epochs": 1})
    policy = open_policy(run.path, **QUIET, cache_dir=quick["cache_dir"])
    plan = planned(simulator, 300, days=0.5)
    fixed, retrained = (played(plan, policy, hours) for hours in (0, 10))
    early = np.count_nonzero(fixed.time < plan.days.begin + 10 * HOUR)
    assert np.array_equal(fixed.articles[:early], retrained.articles[:early])
    assert not np.array_equal(fixed.articles[early : early + 5], retrained.articles[early : early + 5])


def test_the_days_begin_after_the_last_one_that_a_policy_was_trained_on(living, quick, without_report):
    def days_of(policy, **settings):
        result = rm.compare(living, ["random", policy], 2, cache_dir=quick["cache_dir"], **settings, **BRIEF)
        (simulator,) = result["simulators"]
        return simulator["first_day"], simulator["days"], result["trained_on_these_days"]

    assert days_of("content", days=None, split=None, pool_size=None) == ("2024-01-05", 7, [])
    assert days_of(living) == ("2024-01-09", 3, [])
    assert days_of(living, days=3.1, skip_checks="future") == ("2024-01-08", 3.1, [str(living.path)])


def test_a_ranker_as_the_reader_plays_the_site(world, quick, without_report):
    run = rm.train("FM", world, "fm", build_simulator=True, **quick)
    table = rm.compare(run, "random,oracle", 200, days=0.2, **BRIEF).table
    assert table.query("policy == 'oracle' and figure == 'clicks' and segment == 'all'").gain.item() > 0.1


def test_the_command_writes_a_page_tables_and_figures(living, tmp_path, capsys):
    (tmp_path / "my_ranker.py").write_text(
        "class Newest:\n    def score(self, c, h):\n        return -c.age_hours\n"
    )
    main(
        [
            "compare",
            f"--run={living.path}",
            "--policies=random,my_ranker:Newest+pin=fresh@2,oracle",
            "--days=2",
            "--users=20",
            "--replications=2",
            "--output=out",
            "--show_progress=false",
        ]
    )
    printed = capsys.readouterr().out
    summary = json.loads((tmp_path / "out/compare.json").read_text())
    assert printed.startswith(
        "In each of 2 replications, each policy served its own simulated site for 2 days"
    )
    # Two replications can leave the interval open, so only its value is held against 0.
    assert "\noracle (which sees what is hidden) " in printed
    assert summary["simulators"][0]["policies"]["oracle"]["all"]["return"]["gain"]["value"] > 0.1
    names = (
        "compare.csv by_day.csv compare.tex compare.md gains.pdf gains.png curves.pdf curves.png report.html"
    )
    assert all((tmp_path / "out" / name).stat().st_size for name in names.split())
    tests = summary["simulators"][0]["live_test"]
    assert [test["days"] for test in tests] == [1, 2] and tests[0]["gains"]["0.01"] > 20 * tests[0]["gains"][
        "0.05"
    ]
    assert set(pd.read_csv("out/by_day.csv").day) == {1, 2}


def test_the_result_is_a_dict_with_dataframes_and_names_stay_text(living):
    result = rm.compare(
        living, {"<b>a</b>": "random", "=b_$": "content"}, 20, days=0.3, output="out", **BRIEF
    )
    row = result.table.query("policy == '=b_$' and figure == 'clicks' and segment == 'all'").iloc[0]
    means = result.readers.groupby("policy").clicks.mean()
    assert row["mean"] == pytest.approx(means["=b_$"]) and row.gain == pytest.approx(
        means["=b_$"] / means["<b>a</b>"] - 1
    )
    assert (
        json.loads(json.dumps(result))["policies"] == ["<b>a</b>", "=b_$"]
        and "=b_$ is the policy content." in result["played"]
        and "<b>" not in result._repr_html_()
    )
    assert "'=b_$" in set(pd.read_csv("out/compare.csv").policy)


def test_what_cannot_play_the_site_plays_episodes_and_says_so(living, tmp_path, without_report):
    shared = shutil.copytree(living.path, tmp_path / "shared", ignore=shutil.ignore_patterns("users.*"))
    for run, policy, settings, words in (
        (living, lambda seen: np.argsort(seen["shown"])[:, :10], {}, "is a function of observations"),
        (living, "content", {"episode_length": 3}, "An episode lasts 3 slates"),
        (shared, "content", {}, "does not hold when its readers came"),
    ):
        result = rm.compare(run, ["random", policy], 4, **settings, **BRIEF)
        assert (
            result["env"] == "MINDSim-v0" and words in result["played"] and "not the site" in result["played"]
        )
        assert result.by_day.empty and len(result.readers) == 8
    assert (
        "a hand-made task" in rm.compare(living, "random,content", 4, "MINDSimLongTerm-v0", **BRIEF)["played"]
    )


def scoring(function):
    return type("Mine", (), {"score": lambda self, candidates, history: function(candidates)})


def test_scores_follow_their_rows_however_the_recommender_sorts_them(simulator):
    def in_place(candidates):
        candidates.sort_values("item", inplace=True)
        return candidates.age_hours.to_numpy()

    ways = (
        lambda rows: rows.age_hours.tolist(),
        lambda rows: rows.sort_values("item").age_hours,
        lambda rows: rows.age_hours[::-1],
        in_place,
    )
    plan = planned(simulator, 20, days=0.1)
    first, *others = (played(plan, scoring(way)).articles for way in ways)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("policy", "given", "words"),
    [
        (
            scoring(lambda rows: rows["clicks"]),
            {},
            r"Mine failed in score \(.*test_site.py, line \d+\), on day 1: KeyError.* columns request, .*clicks_24h",
        ),
        (
            scoring(lambda rows: rows.section),
            {},
            r"first DataFrame has the columns request, .*clicks_24h.* second DataFrame has the columns user, item",
        ),
        (scoring(lambda rows: rows.iloc[0].section), {}, "first DataFrame has the columns request"),
        (scoring(lambda rows: len(rows).weights), {}, "no attribute 'weights'$"),
        (
            scoring(lambda rows: np.zeros((len(rows), 2))),
            {},
            r"Mine.score \(.*test_site.py, line \d+\) returned the shape",
        ),
        (scoring(lambda rows: rows.clicks_1h / rows.showings_1h), {}, "returned NaN"),
        (scoring(lambda rows: None), {}, "returned None"),
        (scoring(lambda rows: rows.title), {}, "should return numbers"),
        (Counter, {}, "no method score"),
        (Spy, {"env": "MINDSim-v0"}, "Spy needs the site"),
        ("content", {"turnover": 0.1, "days": 2}, "days needs the site"),
        ("content", {"days": 1000}, "days"),
        ("content", {"days": 1e-6}, "No logged reader comes"),
        ("content", {"split": ["test"]}, "split"),
        ("content", {"slate_size": 5000}, "articles to show"),
        ("content", {"replications": 1}, "replications"),
        ("content+pin=nothing@1", {}, "cannot be pinned"),
        ("content+pin=fresh@11", {}, "position 11"),
        ("content+pin=fresh@0", {}, "greater than 0"),
        ("content+cap=nothing:1", {}, "No article has the category"),
        ("content+cap=3", {}, "cap=CATEGORY:MOST"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(living, tmp_path, policy, given, words):
    with pytest.raises(rm.InputError, match=words):
        rm.compare(living, [policy, "random"], 20, output="out", **BRIEF | given)
    assert not list(tmp_path.iterdir())


def test_a_bare_function_is_a_recommender_and_the_simulators_own_run_is_marked(living, quick):
    def newest(candidates, history):
        return -candidates.age_hours

    result = rm.compare(
        living, [Spy, newest, living], 10, days=0.1, output="out", cache_dir=quick["cache_dir"], **BRIEF
    )
    assert not result.table.query("policy == 'newest'").difference.any()
    assert result["see_what_is_hidden"] == [str(living.path)] and not result["simulators"][0]["live_test"]
    assert "nan" not in Path("out/compare.md").read_text()
