"""The site that ``compare`` plays: what recommenders see, what readers do, and the figures."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from worlds.visit_world import VisitWorldSettings, write_visit_world

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.traffic import STORED_SIGNALS, Traffic
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.model.evaluator.intervals import Cells, by_jackknife
from recbole_mindsim.rl.policy import open_policy
from recbole_mindsim.rl.served import Served
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.figures import SiteCounter
from recbole_mindsim.site.play import play_site
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.view import SiteView
from recbole_mindsim.studies.compare.live_test import live_tests, readers_needed
from recbole_mindsim.studies.compare.site import SiteSettings

pytestmark = pytest.mark.xdist_group("site")
QUIET = {"show_progress": False}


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


def opened(simulator, policy, readers=60, **given):
    site = Site(
        simulator, resolve(SiteSettings, defaults(), {"split": "test", "days": 1} | given), readers, 0
    )
    return site, rm.Policy(policy, SiteView(site), seed=0)


def played(simulator, policy, readers=60, hours=24, **given):
    site, policy = opened(simulator, policy, readers, **given)
    return site, Served.joined([served for served, _ in play_site(site, policy, hours)])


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


def spied(simulator, **given):
    Spy.seen.clear()
    return *played(simulator, Spy, **given), list(Spy.seen)


def test_a_recommender_sees_its_own_sites_earlier_traffic_and_nothing_else(simulator):
    site, served, calls = spied(simulator, readers=25, days=3, hours=12)
    ids = np.array(["", *simulator.catalogue.news["item_id"].to_pylist()], object)
    again = np.where(served.time >= site.begin + 2 * DAY, "~2", "").astype(object)
    log = pd.DataFrame(
        {"item": (ids[served.articles] + again[:, None]).ravel(), "clicked": served.clicks.ravel()}
    )
    log["user"] = SiteView(site).user_ids[served.reader].repeat(10)
    log["time"] = served.time.repeat(10)
    log["request"] = served.request.repeat(10)
    learned = []
    for number, (kind, table, history) in enumerate(calls):
        if kind == "learn":
            learned.append(table)
            assert table.time.max() < calls[number + 1][1].time.min()
        elif number % 5 == 0:
            assert " ".join(table) == (
                "request user time item title category age_hours "
                "showings_1h clicks_1h showings_24h clicks_24h times_shown"
            )
            tick = site.begin + (table.time.min().timestamp() + 0.001 - site.begin) // 600 * 600
            for name, seconds in (("1h", HOUR), ("24h", DAY)):
                recent = log[(tick - seconds <= log.time) & (log.time < tick)].groupby("item").clicked
                assert table[f"clicks_{name}"].tolist() == table.item.map(recent.sum()).fillna(0).tolist()
                assert table[f"showings_{name}"].tolist() == table.item.map(recent.size()).fillna(0).tolist()
            before = log[log.request < table.request.min()]
            showings = Counter(zip(before.user, before.item, strict=True))
            read = before[before.clicked == 1]
            assert table.times_shown.tolist() == [
                showings[pair] for pair in zip(table.user, table.item, strict=True)
            ]
            for user in set(table.user) & set(read.user):
                clicked = read.item[read.user == user].tolist()[-50:]
                assert history.item[history.user == user].tolist()[-len(clicked) :] == clicked
                assert not set(clicked) & set(table.item[table.user == user])
    events = pd.concat(learned)
    assert (
        np.mean(np.concatenate([table.age_hours for _, table, _ in calls]) == 0) < 0.001
    )  # none before it is out
    assert len(learned) == 5 and events.item.str.endswith("~2").any()
    assert (
        events[["item", "clicked"]].to_numpy().tolist()
        == log[["item", "clicked"]][: len(events)].to_numpy().tolist()
    )
    assert events.seconds.notna().tolist() == (events.clicked == 1).tolist()
    assert (
        len(rm.Log.from_frames(events, skip_checks="users", history_until="2024-01-01"))
        == events.impression.nunique()
    )


@pytest.mark.parametrize("kind", ["recommender", "agent", "popular", "oracle"])
def test_only_the_oracle_can_tell_when_appeal_changes(simulator, kind):
    """Until the first clicks are counted, other appeal and other real counts must change no slate."""
    period = simulator.period("test")
    rng = np.random.default_rng(0)
    other = replace(
        period, appeal=3 * rng.random(period.appeal.shape), signals=rng.permuted(period.signals, axis=1)
    )
    policy = {"recommender": Spy, "agent": rm.__path__[0] + "/../tests/release_2/stored/agent"}.get(
        kind, kind
    )
    slates = []
    for variant in (simulator, replace(simulator, periods={"test": other})):
        site, chooser = opened(variant, policy, 3000)
        next(site.ticks())
        slates.append(chooser(site.requests()))
    assert len(slates[0]) > 3 and np.array_equal(*slates) == (kind != "oracle")


def test_the_sites_signals_are_those_that_its_own_log_would_give(simulator):
    site, policy = opened(simulator, "popular", 200, days=1.5)
    served = Served.joined([served for served, _ in play_site(site, policy, 0)])
    slates = Ragged.from_padded(served.articles)
    nobody = Ragged.from_padded(np.zeros((200, 1), int))
    log = Log.generated(
        "site", simulator.catalogue.news, nobody, served.reader, served.time, slates, served.clicks.ravel()
    )
    plain = Traffic(log).appeal_signals(site.articles[None, 1:], np.array([site.end]), STORED_SIGNALS)[0]
    fast = site.traffic.signals(0 * site.articles)[1:]
    counted = [name != "age" for name in STORED_SIGNALS]
    np.testing.assert_allclose(fast[:, counted], plain[:, counted], atol=1e-4)


def test_a_policy_against_itself_differs_by_nothing_whoever_else_plays(living):
    restless = Restless()
    result = rm.compare(
        living,
        {"a": restless, "popular": "popular", "b": restless},
        80,
        days=1,
        retrain_hours=6,
        exploration=0.1,
        **QUIET,
    )
    for table in (result.table, result.by_day):
        assert not table.query("policy == 'b'")[["difference", "difference_low", "difference_high"]].any(
            axis=None
        )
        assert table.query("policy == 'popular'").difference.any()
    assert not restless.clicks and "b cannot be told from a: +0.0% [+0.0%, +0.0%]." in result["verdict"]


def test_learn_begins_with_the_real_logs_earlier_days_and_their_ids(living, tmp_path):
    Spy.seen.clear()
    rm.compare(living, ["random", Spy], days=0.2, skip_checks="order", **QUIET)
    (kind, earlier, _), *calls = Spy.seen
    split = living.training_split()
    asked = pd.concat([table for _, table, _ in calls])
    assert kind == "learn" and earlier.time.max() < asked.time.min()
    assert earlier.clicked.sum() == split.log.clicks.lengths[split.part < 2].sum()
    ids = split.log.user_ids.to_pylist()
    histories = next(history for _, _, history in calls if len(history))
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
            rm.compare(living.path, ["random", Spy], 50, days=0.4, **QUIET)["verdict"]
        )
        assert "without the real log" not in " ".join(
            rm.compare(living.path, ["random", Spy], 50, days=0.4, dataset=moved, **QUIET)["verdict"]
        )
    finally:
        shutil.move(moved, living.dataset)


def test_without_a_model_of_visits_readers_come_as_they_did_in_the_log(mindsim):
    simulator = load_simulator(mindsim)
    logged = simulator.period("test").requests
    site, served = played(simulator, "content", len(logged.times), days=2)
    real = mindsim.training_split()
    times = np.sort(real.log.time[real.rows("test")])
    assert logged.days == 1 and np.sort(served.time) == pytest.approx(np.r_[times, times + DAY], abs=1)
    assert np.bincount(served.reader).tolist() == (2 * logged.times.lengths[site.audience.user]).tolist()


def test_the_figures_are_what_a_plain_loop_finds(simulator):
    site, policy = opened(simulator, "content", 90, days=2)
    counter = SiteCounter(site)
    ticks = []
    for tick in play_site(site, policy, 0):
        counter.add(*tick)
        ticks.append(tick)
    outcome = counter.tally()
    served = Served.joined([served for served, _ in ticks])
    offered = np.unique(np.concatenate([pools for _, pools in ticks]))
    topics = simulator.catalogue.topics

    def plain(readers):
        is_counted = np.isin(served.reader, readers)
        read = [
            served.articles[served.reader == row][served.clicks[served.reader == row] > 0] for row in readers
        ]
        mixes = [np.bincount(topics[news], minlength=99) for news in read if len(news)]
        counts = np.array([np.count_nonzero(np.concatenate(read) == news) for news in offered])
        visits = [1 + np.count_nonzero(np.diff(served.time[served.reader == row]) >= 1800) for row in readers]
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

    heavy = site.audience.segments["heavy"]
    for segment, column, among in (
        ("all", 0, site.audience.group >= 0),
        ("heavy", 4, heavy & (site.audience.group != 3)),
    ):
        expected = plain(np.flatnonzero(among))
        assert {name: outcome.by_segment[segment][name][column] for name in expected} == pytest.approx(
            expected, rel=1e-4
        )
    assert sum(day["clicks"] for day in outcome.by_day) == pytest.approx(outcome.by_segment["all"]["clicks"])


@pytest.mark.parametrize("fit_error", [0, 0.5])
def test_the_jackknifes_interval_covers_the_truth(fit_error):
    """The responses' mean is as far from the truth as they are from each other."""
    rng = np.random.default_rng(0)
    responses = np.arange(40) % 5
    groups = rng.normal(size=(2000, 40)) + fit_error * (
        rng.normal(size=(2000, 5))[:, responses] + rng.normal(size=(2000, 1))
    )
    total = groups.sum(axis=1, keepdims=True)
    cells = Cells(np.ones(40), np.arange(40), responses)
    estimates = [by_jackknife(values, cells) for values in np.hstack([total / 40, (total - groups) / 39])]
    coverage = np.mean([estimate.low < 0 < estimate.high for estimate in estimates])
    assert (0.94 - 0.2 * fit_error) < coverage < 0.985


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any))
def test_the_gini_is_half_the_relative_mean_difference(counts):
    counts = np.array(counts)
    assert gini(counts) == pytest.approx(np.abs(counts[:, None] - counts).mean() / 2 / counts.mean())


def test_the_advised_size_has_four_chances_in_five():
    rng = np.random.default_rng(0)
    size = readers_needed(rng.gamma(1.5, 4, 50_000), 0.2)
    first, second = rng.gamma(1.5, 4, (2, 2000, size))
    assert np.mean(stats.ttest_ind(first, 1.2 * second, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("policy", ["content", "random", Restless, "tests/release_2/stored/agent"])
def test_an_editor_pins_news_and_caps_a_section(simulator, policy):
    policy = rm.__path__[0] + "/../" + policy if "agent" in str(policy) else policy
    catalogue = simulator.catalogue
    period = simulator.period("test")
    chosen = next(
        news
        for news in period.news[0, ::-1]
        if news
        and period.published[news] < period.times[0] - DAY
        and (period.news == news).any(axis=1)[:10].all()
    )
    section = Counter(np.array(catalogue.categories)[period.news[0, :100]].tolist()).most_common(1)[0][0]
    item = catalogue.news["item_id"][chosen - 1].as_py()
    _, plain = played(simulator, policy, 200, days=0.1)
    _, served = played(simulator, rm.Edited(policy, {3: item, 1: "fresh"}, {section: 0}), 200, days=0.1)
    first = served.begins_visit
    counts = [
        (np.array(catalogue.categories)[slates.articles[:, 3:]] == section).sum(axis=1)
        for slates in (plain, served)
    ]
    assert np.mean(served.articles[first, 2] == chosen) > 0.9 and counts[0].max() > 0 == counts[1].max()
    assert (served.age_hours[first, 0] <= served.age_hours[first].min(axis=1) + 0.17).mean() > 0.9
    assert all(len(set(slate)) == 10 for slate in served.articles)


def test_a_cap_keeps_a_sections_best_and_one_that_is_never_reached_changes_nothing(simulator):
    topics = simulator.catalogue.topics
    plain = played(simulator, "content", days=0.3)[1].articles
    news = plain[0, 0]
    capped = played(simulator, rm.Edited("content", cap={simulator.catalogue.categories[news]: 2}), days=0.3)[
        1
    ].articles
    first, second = (slates[0][topics[slates[0]] == topics[news]].tolist() for slates in (plain, capped))
    assert len(first) > 2 and second == first[:2] and (topics[capped] == topics[news]).sum(axis=1).max() == 2
    section = simulator.catalogue.categories[1]
    assert np.array_equal(
        *(
            played(simulator, policy, days=0.3)[1].articles
            for policy in ("content", rm.Edited("content", cap={section: 10}))
        )
    )


def test_a_run_folder_plays_the_site_and_is_retrained_on_its_traffic(living, simulator, quick, tmp_path):
    run = rm.train("LSTUR", living.dataset, "lstur", popularity=True, **quick | {"epochs": 1})
    policy = open_policy(run.path, **QUIET, cache_dir=quick["cache_dir"])
    (site, fixed), (_, retrained) = (played(simulator, policy, 400, hours, days=0.75) for hours in (0, 12))
    early = np.count_nonzero(fixed.time < site.begin + 12 * HOUR)
    assert np.array_equal(fixed.articles[:early], retrained.articles[:early])
    assert not np.array_equal(fixed.articles[early : early + 5], retrained.articles[early : early + 5])


def test_a_ranker_as_the_reader_plays_the_site(world, quick):
    run = rm.train("FM", world, "fm", build_simulator=True, **quick)
    table = rm.compare(run, "random,oracle", 1000, days=1, **QUIET).table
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
            "--output=out",
            "--show_progress=false",
        ]
    )
    printed = capsys.readouterr().out
    summary = json.loads((tmp_path / "out/compare.json").read_text())
    assert printed.startswith("Each policy served its own simulated site for 2 days")
    # Five fitted responses of so small a log can leave the interval open, so only its value is held against 0.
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
    result = rm.compare(living, {"<b>a</b>": "random", "=b_$": "content"}, 50, days=1, output="out", **QUIET)
    row = result.table.query("policy == '=b_$' and figure == 'clicks' and segment == 'all'").iloc[0]
    means = result.readers.groupby("policy").clicks.mean()
    assert row["mean"] == pytest.approx(means["=b_$"]) and row.gain == pytest.approx(
        means["=b_$"] / means["<b>a</b>"] - 1
    )
    assert (
        json.loads(json.dumps(result))["policies"] == ["<b>a</b>", "=b_$"]
        and "=b_$ stands for content." in result["played"]
        and "<b>" not in result._repr_html_()
    )
    assert "'=b_$" in set(pd.read_csv("out/compare.csv").policy)


def test_what_cannot_play_the_site_plays_episodes_and_says_so(living, tmp_path):
    shared = shutil.copytree(living.path, tmp_path / "shared", ignore=shutil.ignore_patterns("users.*"))
    for run, policy, settings, words in (
        (living, lambda seen: np.argsort(seen["shown"])[:, :10], {}, "is a function of observations"),
        (living, "content", {"episode_length": 3}, "An episode lasts 3 slates"),
        (shared, "content", {}, "does not hold when its readers came"),
    ):
        result = rm.compare(run, ["random", policy], 4, **settings, **QUIET)
        assert (
            result["env"] == "MINDSim-v0" and words in result["played"] and "not the site" in result["played"]
        )
        assert result.by_day.empty and len(result.readers) == 8
    assert (
        "a hand-made task" in rm.compare(living, "random,content", 4, "MINDSimLongTerm-v0", **QUIET)["played"]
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
    first, *others = (played(simulator, scoring(way), days=0.1)[1].articles for way in ways)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("policy", "given", "words"),
    [
        (
            scoring(lambda rows: rows["clicks"]),
            {},
            r"Mine failed in score \(.*test_site.py, line \d+\), on day 1: KeyError",
        ),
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
        ("content", {"days": 1e-6}, "None of the 20 readers comes"),
        ("content+pin=nothing@1", {}, "cannot be pinned"),
        ("content+pin=fresh@11", {}, "position 11"),
        ("content+pin=fresh@0", {}, "greater than 0"),
        ("content+cap=nothing:1", {}, "No article has the category"),
        ("content+cap=3", {}, "cap=CATEGORY:MOST"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(living, tmp_path, policy, given, words):
    with pytest.raises(rm.InputError, match=words):
        rm.compare(living, [policy, "random"], 20, output="out", **given, **QUIET)
    assert not list(tmp_path.iterdir())


def test_a_bare_function_is_a_recommender_and_the_simulators_own_run_is_marked(living, quick):
    def newest(candidates, history):
        return -candidates.age_hours

    result = rm.compare(
        living, [Spy, newest, living], 30, days=0.3, output="out", cache_dir=quick["cache_dir"], **QUIET
    )
    assert not result.table.query("policy == 'newest'").difference.any()
    assert result["see_what_is_hidden"] == [str(living.path)] and not result["simulators"][0]["live_test"]
    assert "nan" not in Path("out/compare.md").read_text()


@pytest.mark.parametrize(("hours", "days"), [(12, []), (23.5, [1]), (36, [1]), (48, [1, 2])])
def test_a_live_test_is_sized_only_for_days_that_the_log_has_whole(hours, days):
    times = Ragged.from_lengths(np.linspace(0, hours * HOUR, 40), np.full(20, 2))
    logged = LoggedRequests(times, np.arange(40) % 3, np.zeros(40), times)
    assert [test["days"] for test in live_tests(logged, "clicks", {"a": [1] * 7, "b": [2] * 7}, 7)] == days
