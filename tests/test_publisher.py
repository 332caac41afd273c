"""A publisher's job on a site with a paywall: ``logged``, attributes, ``recommend``, the report, tuning, backtests."""

import re
from types import SimpleNamespace
from typing import ClassVar
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from paywall import ATTRIBUTES, NEWEST, REDESIGN_FACTOR, SLATE_SIZE, TEST_START, Newest, paywall_frames
from shorter_fit import WHOLE_FIT, WHOLE_FIT_OF_STATES, fitting_with

import recbole_mindsim as rm
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.simulator import fit_logging_policy
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.plan import _segmenting_values
from recbole_mindsim.studies.backtest.actual import Units
from recbole_mindsim.studies.backtest.past_test import PastTest
from recbole_mindsim.studies.backtest.replayed import replayed_gains
from recbole_mindsim.studies.backtest.report import notes, verdict
from recbole_mindsim.studies.compare.site import SiteSettings
from recbole_mindsim.studies.tune import recommender_search
from recbole_mindsim.studies.tune.bayesian import suggest_batch
from recbole_mindsim.studies.tune.recommender import _code_identity
from recbole_mindsim.studies.tune.space import draw

pytestmark = pytest.mark.xdist_group("publisher")
BRIEF = {"show_progress": False, "replications": 2, "days": 1, "slate_size": SLATE_SIZE}
SHORT = BRIEF | {"days": 0.25}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def frames():
    return paywall_frames()


@pytest.fixture(scope="module")
def training(quick_mindsim):
    settings = {key: value for key, value in quick_mindsim.items() if key != "text_model"}
    return settings | {"embedding_size": 4, "n_heads": 1, "epochs": 1}


@pytest.fixture(scope="module")
def log(frames):
    return rm.Log.from_frames(*frames, **ATTRIBUTES)


@pytest.fixture(scope="module")
def backtested(log, training, tmp_path_factory):
    """A backtest by replay. Its simulator, which never saw the treated arms, serves the other tests too."""
    with fitting_with(WHOLE_FIT_OF_STATES), pytest.MonkeyPatch.context() as patched:
        patched.setattr(fit_logging_policy, "_TRAINING_CASES", 400)
        patched.setattr(fit_logging_policy, "_STEPS", WHOLE_FIT[fit_logging_policy, "_STEPS"])
        return rm.backtest(
            log, "a", output=tmp_path_factory.mktemp("past") / "test", replications=4, **training
        )


@pytest.fixture(scope="module")
def run(backtested):
    return f"{backtested['output']}/simulator"


class Recorder:
    """Shows random articles, and keeps what it is given to learn from."""

    lessons: ClassVar[list] = []

    def score(self, candidates, history):
        return np.random.random(len(candidates))  # noqa: NPY002

    def learn(self, events, history):
        self.lessons.append((events, history))


def test_readers_respond_to_the_paywall_and_recommenders_see_the_attributes(run, frames, without_report):
    Recorder.lessons.clear()
    rm.compare(run, ["logged", Recorder], users=1500, retrain_hours=20, skip_checks="order", **BRIEF)
    events = pd.concat(events for events, _ in Recorder.lessons)
    rates = events.groupby(["subscriber", "premium"]).clicked.mean()
    assert rates[False, True] / rates[False, False] == pytest.approx(0.2, abs=0.12)
    assert rates[True, True] / rates[True, False] == pytest.approx(1.2, abs=0.35)

    items = frames[1].set_index("item")
    assert (events.words == events.item.map(items.words)).all()
    assert set(events.device) == {"phone", "desktop", ""}
    assert events.groupby("user").device.nunique().max() > 1
    assert events.groupby("user").subscriber.nunique().max() == 1

    # The history has each reader's clicks up to the lesson, and their articles' attributes.
    events, history = Recorder.lessons[0]
    clicked = events[events.clicked == 1].merge(history, on=["user", "item", "premium"])
    assert len(clicked) == events.clicked.sum() > 0


def test_a_ranker_with_context_learns_the_paywall(log, frames, training, run, without_report):
    settings = {key: training[key] for key in ("cache_dir", "show_progress", "embedding_size")}
    cuts = {"test_start": pd.Timestamp(TEST_START, unit="s")}
    ranker = rm.train(
        "FM", log, "fm", context=True, context_width=0, epochs=3, learning_rate=0.01, **settings, **cuts
    )
    events, items, *_ = frames
    tested = events[events.arm != ""].merge(items, on="item", how="left")
    means = (
        tested.assign(score=np.concatenate(ranker.score())).groupby(["subscriber", "premium"]).score.mean()
    )
    assert means[False, True] - means[False, False] < means[True, True] - means[True, False] - 0.5
    gains = rm.compare(run, ["random", ranker], retrain_hours=0, **BRIEF).table.set_index(
        ["policy", "segment", "figure"]
    )
    assert gains.gain["fm", "all", "clicks"] > 0.05


def test_logged_imitates_what_the_log_showed_and_in_which_order(run):
    imitation = load_simulator(run).imitation
    assert imitation.overlap.value > 0.9 * NEWEST / SLATE_SIZE > imitation.random_overlap.high
    assert imitation.order_agreement.low > 0.6  # by chance it would be a half


@pytest.fixture(scope="module")
def forecast(run, tmp_path_factory):
    policies = {"logged": "logged", "<b>mine": "paywall:Newest+paywall=50", "plain": Newest}
    output = tmp_path_factory.mktemp("forecast")
    return rm.compare(
        run, policies, segments="subscriber", output=output, **BRIEF | {"days": 2, "replications": 6}
    )


def test_a_forecast_puts_the_real_log_beside_logged(forecast, frames):
    events = frames[0]
    control = events[events.arm == "a"]
    level = forecast["simulators"][0]["level"]["figures"]["clicks"]
    assert level["real"] == pytest.approx(control.clicked.sum() / control.user.nunique(), rel=0.02)
    assert level["simulated"] == pytest.approx(level["real"], rel=0.2)
    assert level["simulated"] == pytest.approx(forecast.table.query("figure == 'clicks'")["mean"].iloc[0])


def test_the_level_is_checked_on_slates_as_long_as_the_logs(run, without_report):
    level = rm.compare(run, ["logged", "random"], **BRIEF | {"slate_size": 2})["simulators"][0]["level"]
    assert level["slate_size"] == SLATE_SIZE
    assert level["figures"]["clicks"]["simulated"] == pytest.approx(
        level["figures"]["clicks"]["real"], rel=0.3
    )


def test_slates_are_as_long_as_the_logs_lists_unless_the_pool_is_too_small(run, without_report):
    settings = {key: value for key, value in SHORT.items() if key != "slate_size"}
    result = rm.compare(run, ["logged", "random"], **settings)
    assert result["settings"]["slate_size"] == SLATE_SIZE != 10
    assert result["simulators"][0]["policies"]["logged"]["unfamiliar_slates"] < 0.5

    def slate_size(**given):
        return resolve(SiteSettings, defaults(), given).for_simulator(load_simulator(run)).slate_size

    assert slate_size(pool_size=SLATE_SIZE + 1) == SLATE_SIZE
    assert slate_size(slate_size=3) == 3
    with pytest.raises(rm.InputError, match="cannot be more than pool_size"):
        slate_size(pool_size=SLATE_SIZE - 1)
    too_few_candidates = resolve(SiteSettings, defaults(), {"slate_size": 2, "pool_size": SLATE_SIZE - 1})
    assert too_few_candidates.logged_slate_size(load_simulator(run)) == 2


def test_a_backtest_on_the_site_names_the_figures_that_it_could_not_check(backtested):
    assert "was not checked" not in " ".join(backtested["notes"])
    on_the_site = " ".join(notes(backtested | {"mode": "site"}))
    assert re.findall(r"gain in (\w+) was not checked", on_the_site) == ["seconds", "slates", "visits"]
    assert re.search(r"seconds was not checked\. [^.]*a log with reading times", on_the_site)


def test_the_verdict_on_one_arm_gives_its_forecast_and_what_happened(backtested):
    row = backtested["rows"][0] | {"forecast": {"value": 0.68}, "adjusted": {"value": 0.612}}
    words = verdict(backtested | {"rows": [row]})
    assert "forecast at +68.0%, and the test's adjusted gain was +61.2%" in words


def test_an_attribute_makes_segments_and_any_two_policies_can_be_compared(forecast):
    table = forecast.against("plain").query("figure == 'clicks'").set_index(["policy", "segment"])
    assert table.gain["<b>mine", "subscriber=false"] > 0.15
    assert table.gain["<b>mine", "subscriber=true"] == 0
    assert (table.gain["plain"] == 0).all()
    (pair,) = forecast["simulators"][0]["pairs"]
    assert (1 + pair["gain"]["value"]) * (1 + table.gain["<b>mine", "all"]) == pytest.approx(1)
    assert forecast["spelled_out"]["<b>mine"] == "paywall:Newest+paywall=50"


def test_the_first_screen_answers_in_plain_words_and_quotes_the_backtest(forecast, backtested, run):
    with open(f"{forecast['output']}/report.html", encoding="utf-8") as file:  # noqa: PTH123
        page = file.read()
    first_screen = page[page.index("<h1>") : page.index("<h2>Method")]
    assert "Would &lt;b&gt;mine or plain get more clicks per reader than logged?" in first_screen
    assert re.search(
        r"&lt;b&gt;mine gets \d+% more clicks per reader than logged \(95% interval: ", first_screen
    )
    assert re.search(
        r"Next step: test &lt;b&gt;mine against logged live for .* [\d,]+ readers in each", first_screen
    )
    assert "Clicks per reader: subscriber=false" in first_screen
    assert "clearly off for the clicks of the arm redesign" in first_screen
    assert forecast["simulators"][0]["backtest"] == backtested["verdict"]
    assert "<b>mine" not in page and run not in page and "://" not in page


@pytest.mark.usefixtures("rough_fit")
def test_readers_have_their_logged_ids_in_memory_alone(log, training, frames, tmp_path):
    run = rm.train("MINDSim", log, "run", **training)
    result = rm.compare(run, ["logged", "random"], segments="subscriber", output="forecast", **SHORT)
    subscribes = frames[0].groupby("user").subscriber.first().map({True: "true", False: "false"})
    assert (result.readers.user.map(subscribes) == result.readers.subscriber).all()
    for path in (tmp_path / "forecast").iterdir():
        assert path.suffix in (".png", ".pdf") or not re.search(
            r'["> ,]u\d+["< ,]', path.read_text(encoding="utf-8")
        )


def newest_lists(requests, items, history):
    return [items.sort_values("age_hours").item.tolist()] * len(requests)


def test_recommend_shows_what_score_would(run, without_report):
    result = rm.compare(run, [Newest, newest_lists], **BRIEF)
    assert (result.table.difference.dropna() == 0).all()
    faults = result["simulators"][0]["policies"]["newest_lists"]["faults"]
    assert [name for name, count in faults.items() if count] == [
        "ids that the reader had read, or that a pool left out"
    ]


class Sloppy:
    def recommend(self, requests, items, history):
        read = history.groupby("user").item.agg(set)
        lists = {}
        for request, user in zip(requests.request, requests.user, strict=True):
            first, second, *_ = (item for item in items.item if item not in read[user])
            lists[request] = ["nonsense", first, first, "n0", second]
        return dict(reversed(lists.items()))


def test_each_fault_of_a_list_is_counted_and_reported(run, without_report):
    result = rm.compare(run, ["logged", Sloppy], **SHORT)
    policy = result["simulators"][0]["policies"]["Sloppy"]
    lists = policy["lists"]
    assert list(policy["faults"].values()) == [lists, lists, lists, 0, (SLATE_SIZE - 2) * lists]
    assert f"The {lists:,} lists of Sloppy had {lists:,} unknown ids; " in repr(result)


@pytest.mark.parametrize("lists", [None, [], ["n1"] * 99, {"u1": ["n1"]}])
def test_recommend_has_to_return_a_list_for_each_request(run, lists):
    with pytest.raises(rm.InputError, match=r"recommend .*(should return a list|keys are not)"):
        rm.compare(run, ["logged", lambda requests, items, history: lists], **SHORT)


def test_a_backtest_finds_no_gain_in_an_equal_arm_and_reports_a_redesign_as_a_miss(backtested, frames):
    table = backtested.table.set_index("arm")
    assert table.miss.to_dict() == {"redesign": True, "same": False}
    assert table.gain.abs().max() < 0.1
    assert table.adjusted_low["redesign"] < REDESIGN_FACTOR - 1 < table.adjusted_high["redesign"]
    rates = frames[0].groupby("arm").clicked.mean()
    assert table.actual["redesign"] == pytest.approx(rates["redesign"] / rates["a"] - 1, abs=0.01)
    assert "checks clicks alone" in backtested["verdict"]
    assert not backtested["has_unequal_arms"]


def test_no_click_of_a_treated_arm_changes_the_fit_or_the_forecast(frames, training):
    events, *tables = frames
    is_treated = events.arm.isin(["same", "redesign"])
    flipped = events.assign(clicked=events.clicked.where(~is_treated, events.position % 2))
    policies = {"same": "logged", "redesign": "paywall:Newest+paywall=50"}
    first, second = (
        rm.backtest(rm.Log.from_frames(log, *tables, **ATTRIBUTES), "a", policies, replications=2, **training)
        for log in (events, flipped)
    )
    assert first["simulator"] == second["simulator"]  # this is a digest of all its files
    assert first.table.gain.tolist() == second.table.gain.tolist()
    assert first.table.actual.tolist() != second.table.actual.tolist()
    gains = first.table.query("figure == 'clicks'").set_index("arm").gain
    assert gains["same"] == 0 < gains["redesign"]


def test_no_click_of_a_treated_arm_changes_a_replay(frames, log, run):
    events, *tables = frames
    flipped = events.assign(
        clicked=events.clicked.where(~events.arm.isin(["same", "redesign"]), events.position % 2)
    )
    first, second = (
        replayed_gains(PastTest.of(tested_log, "a", None), rm.load(run), plan_replications(2, seed=0))[0]
        for tested_log in (log, rm.Log.from_frames(flipped, *tables, **ATTRIBUTES))
    )
    assert first == second


def test_a_value_that_few_readers_have_is_in_no_segment():
    requests = SimpleNamespace(attributes=pa.table({"town": ["Big"] * 5 + ["Tinyville"]}))
    values = _segmenting_values(
        None, requests, ["town"], np.array([*range(5), *[5] * 9])
    )  # with copies of the last
    assert values["town"].tolist() == ["Big"] * 5 + ["(rare)"] * 9


def test_a_search_tells_two_versions_of_a_notebooks_class_apart():
    def identity(weight):
        session = {}
        exec(
            f"class Mine:\n def score(self, candidates, history): return {weight} * candidates.age_hours",
            session,
        )
        return _code_identity(session["Mine"])

    assert identity(1) == identity(1) != identity(2)


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (lambda events: events.drop(columns="arm"), {}, "has no column arm"),
        (lambda events: events, {"single_click": True}, "single_click applies only with policies"),
        (lambda events: events, {"control": "A"}, 'Did you mean "a"'),
        (lambda events: events, {"policies": {"same": "random"}}, "redesign.*no recommender"),
        (lambda events: events.assign(arm=events.groupby("user").arm.transform("last")), {}, "--test_start"),
        (
            lambda events: events.assign(user=events.user.replace("u10", "u0")),
            {},
            '1 reader .* "u0" in "a" and "same"',
        ),
    ],
)
def test_a_test_that_cannot_be_read_is_refused_before_training(frames, change, arguments, words, tmp_path):
    log = rm.Log.from_frames(change(frames[0]), *frames[1:])
    with pytest.raises(rm.InputError, match=words):
        rm.backtest(log, **{"control": "a"} | arguments)
    assert not list(tmp_path.iterdir())


def test_arms_of_unequal_size_are_noticed(log):
    is_lost = (np.array(log.arms.to_pylist()) == "same") & (log.user % 3 > 0)
    assert PastTest.of(log.take(np.flatnonzero(~is_lost)), "a", None).has_unequal_arms


def test_adjusting_takes_out_the_luck_of_the_arms_readers():
    rng = np.random.default_rng(0)
    earlier = rng.lognormal(0, 1, 400)
    units = Units.of(np.split(np.arange(400), 2), earlier[:, None])
    values = earlier * np.repeat([1, 1.1], 200)
    (raw,), (adjusted,) = units.gains(values), units.gains(units.adjusted(values))
    assert adjusted.value == pytest.approx(0.1, abs=0.02) != raw.value
    assert adjusted.margin < raw.margin / 5


@pytest.mark.usefixtures("without_ray")
def test_tuning_keeps_a_constraint_resumes_and_tests_its_winner_afresh(run, monkeypatch, capsys, tmp_path):
    space = {"paywall": [0, 50], "sport": [0, 50]}
    arguments = {
        "run": run,
        "policy": Newest,
        "search_space": space,
        "baseline": Newest,
        "trials": 18,
        "output": "tuned",
    }
    settings = SHORT | {"users": 2000}
    # A search that is interrupted before its first play can be resumed too.
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(recommender_search.Player, "play", Mock(side_effect=KeyboardInterrupt))
        rm.tune(**arguments, **settings)
    result = rm.tune(
        constraints={"breadth": -0.2, "share of showings: sport": (None, 0.5)}, **arguments, **settings
    )
    assert result.best == {"paywall": 50, "sport": 0}
    table = result.table
    assert table.loc[0, ["paywall", "sport", "clicks_gain"]].tolist() == [0, 0, 0]
    assert not table.query("sport == 50").keeps_constraints.any()
    assert 0 < result["winner"]["gains"]["clicks"]["value"] != table.clicks_gain[result["winner"]["trial"]]
    assert (tmp_path / "tuned" / "trade-off.png").exists()

    # The saved plays serve another goal. Only the later rounds may need more.
    monkeypatch.setattr(recommender_search, "_first_play", None)
    assert rm.tune(constraints={"clicks": 5}, **arguments, **settings).best is None
    with pytest.raises(rm.InputError, match="other settings"):
        rm.tune(**arguments, **settings | {"seed": 5})
    with pytest.raises(rm.InputError, match='no argument "paywal"'):
        rm.tune(**arguments | {"search_space": {"paywal": [1]}}, **settings)


def test_bayesian_batches_find_the_best_settings_under_a_constraint_where_random_ones_do_not():
    space = {
        "a": {"uniform": [0, 1]},
        "b": {"loguniform": [0.01, 100]},
        "c": {"uniform": [0, 1]},
        "d": [0, 1],
    }

    def figures_of(settings):
        gain = settings["a"] - np.log10(settings["b"]) ** 2 - (settings["c"] - 0.3) ** 2 + 0.1 * settings["d"]
        return {"gain": gain, "cost": settings["a"]}

    def score(figures):
        return figures["gain"] - 3 * max(0, figures["cost"] - 0.2)

    regrets = {"bayesian": [], "random": []}
    for seed in range(3):
        drawn = [draw(space, seed, number) for number in range(40)]
        tried = [*drawn[:15], drawn[15] | {"a": 5}]  # The untuned trial may lie outside the space.
        rng = np.random.default_rng(seed)
        for _ in range(3):
            tried += suggest_batch(
                space, [(settings, figures_of(settings)) for settings in tried], score, 8, rng
            )
        assert len({str(settings) for settings in tried}) == 40
        for name, trials in {"bayesian": tried, "random": drawn}.items():
            regrets[name].append(0.3 - max(score(figures_of(settings)) for settings in trials))
    assert max(regrets["bayesian"]) < 0.06
    assert np.mean(regrets["random"]) > 0.12
