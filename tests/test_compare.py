import csv
import json
import re
import shutil

import numpy as np
import pytest

import recbole_mindsim as rm
from recbole_mindsim import InputError
from recbole_mindsim.cli import main
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.audience import Audience, Tally
from recbole_mindsim.studies.compare.figures import CANNOT_FORECAST, Tallies
from recbole_mindsim.studies.compare.first_screen import first_screen
from recbole_mindsim.studies.compare.outcomes import Outcome
from recbole_mindsim.studies.compare.uncertainty import gain_errors, margins, slate_distance
from recbole_mindsim.studies.compare.verdict import verdict


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_it_finds_the_better_policy_pairs_the_draws_and_writes_its_files(
    mindsim, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.rl.rollout._MAX_RECORDED_CANDIDATES", 100_000)
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(mindsim.path, tmp_path / "runs" / "=<b>$x$")
    policies = "content,content,content+exploration=0.02,random,oracle"
    main(
        [
            "compare",
            f"--run={run}",
            f"--policies={policies}",
            "--users=400",
            "--replications=6",
            "--env=MINDSim-v0",
            "--output=out",
            "--show_progress=false",
        ]
    )
    summary = json.loads((tmp_path / "out" / "compare.json").read_text())
    results, segments = (summary["simulators"][0][key] for key in ("policies", "segments"))
    assert [results[name]["outcome"] for name in ("content (2)", "random")] == ["cannot tell", "worse"]
    for segment in segments:
        for figure in results["content (2)"][segment].values():
            assert figure["difference"] == figure["gain"] == {"value": 0, "low": 0, "high": 0}
    near = results["content+exploration=0.02"]["all"]["return"]
    assert 0 < width(near["difference"]) < 0.5 * 2**0.5 * width(near["mean"])
    assert sum(segment["episodes"] for segment in segments.values()) == 2 * 400 and {"light", "heavy"} < set(
        segments
    )
    curves = results["oracle"]["by_step"]
    assert sum(point["value"] for point in curves["clicks"]) == pytest.approx(
        results["oracle"]["all"]["clicks"]["mean"]["value"]
    )
    printed = capsys.readouterr()
    assert re.search(r"random gets \d+% fewer clicks per episode than content", printed.out)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Fidelity: no report was found" in page
    assert page.index("have not been compared with real ones") < page.index("<h2>Method")
    assert "<b>" not in re.sub(r"<b>[+-][\d.]+%</b>", "", page)  # only the chart's values are bold
    with (tmp_path / "out" / "compare.csv").open() as file:
        rows = {(row["policy"], row["segment"], row["figure"]): row for row in csv.DictReader(file)}
    assert (
        float(rows["random", "heavy", "return"]["gain_low"])
        == results["random"]["heavy"]["return"]["gain"]["low"]
    )


def test_the_curves_are_what_a_plain_loop_finds(mindsim):
    env = MINDSimVectorEnv(6, mindsim.path, episode_length=4)
    rollout = roll_out(env, rm.Policy("popular", env), 0)
    vectors = unit(env.news_vectors)
    curves = Outcome.of(rollout, env.news_vectors).curves_by_step(env.episodes.simulator)
    slates, pools = (rollout.steps[key].reshape(6, 4, -1) for key in ("slate", "pool"))
    for step in range(4):
        cosines = vectors[slates[:, step]] @ vectors[slates[:, step]].mT
        top = np.sort(np.bincount(slates[:, step].ravel()))[::-1][: len(np.unique(pools[:, step])) // 100]
        plain = {
            "diversity": 1 - cosines[:, ~np.eye(10, dtype=bool)].mean(),
            "coverage": np.mean(
                [
                    len(np.unique(slates[row, : step + 1])) / len(np.unique(pools[row, : step + 1]))
                    for row in range(6)
                ]
            ),
            "concentration": top.sum() / 60,
        }
        assert {name: curves[name][step]["value"] for name in plain} == pytest.approx(plain, abs=1e-5)


def nested_experiments(replication_count, luck, unknown, model_error=0.0):
    """Return the errors of 4,000 forecasts whose truth is one more draw of the unknowns, and their margins."""
    rng = np.random.default_rng(0)
    draws = np.array([replication.draw for replication in plan_replications(replication_count, 0)])
    truth, *by_draw = unknown * rng.normal(size=(draws.max() + 2, 4000))
    values = np.array(by_draw)[draws] + luck * rng.normal(size=(replication_count, 4000))
    errors = values.mean(axis=0) - truth + model_error * rng.normal(size=4000)
    return errors, margins(values, draws, np.full(4000, model_error))


@pytest.mark.parametrize("replication_count", [2, 10, 11, 40])
@pytest.mark.parametrize("spreads", [(1, 0), (1, 1), (0.1, 1), (1, 0.3, 2)], ids=str)
def test_the_margins_cover_a_truth_with_luck_unknowns_and_the_models_error(replication_count, spreads):
    errors, widths = nested_experiments(replication_count, *spreads)
    assert 0.88 < np.mean(np.abs(errors) < widths) <= (0.97 if spreads == (0.1, 1) else 1)


def test_the_models_error_is_a_larger_share_of_a_larger_gain_but_never_hides_its_sign():
    gains = np.array([-1, -0.5, 0.05, 1, 2, 50])
    shares = gain_errors(gains, distance=0) / np.abs(gains)
    assert shares == pytest.approx([0, 0.05, 0.105, 0.2, 0.2, 0.2])


def test_more_replications_shrink_only_the_luck():
    def shrinkage(*spreads):
        few, many = (np.median(nested_experiments(count, *spreads)[1]) for count in (20, 320))
        return many / few

    assert shrinkage(1, 0) < 0.55
    assert shrinkage(0.1, 1) > 0.85 and shrinkage(0.1, 0, 1) > 0.85


def test_the_distance_between_slates_is_the_attention_that_has_to_move():
    slate = np.array([[1, 2], [0, 0]])  # The second request is left out, since one policy did not get it.
    others = ([1, 2], [2, 1], [1, 3], [3, 2], [3, 4])
    distances = [slate_distance(slate, np.array([other, [5, 6]])) for other in others]
    assert distances == pytest.approx([0, 1 / 3, 1 / 3, 2 / 3, 1])


def test_a_policy_that_differs_only_after_its_first_slates_is_not_taken_for_the_baseline(mindsim):
    def tallies(clicks):
        totals = {"clicks": np.array([clicks]), "slates": np.array([9])}
        by_segment = {segment: {"clicks": clicks, "visits": 2} for segment in ["all", "new"]}
        return [Tally(totals, by_segment, [], 0, np.ones((1, 5, 1), int))] * 2

    audience = Audience(user=np.zeros(1), segment=np.zeros(1))
    arms = {"baseline": tallies(3), "same": tallies(3), "later": tallies(4)}
    summary = Tallies(
        arms, plan_replications(2, 0), audience, load_simulator(mindsim), "clicks", {"visits"}
    ).summary()
    notes = [policy["all"]["visits"].get("note") for policy in summary["policies"].values()]
    assert notes == [None, None, CANNOT_FORECAST]


def test_a_segment_of_under_ten_users_has_a_mean_but_no_gain_that_would_look_certain(mindsim):
    nine_users_twice = np.tile(np.arange(9), 2)
    audience = Audience(np.r_[nine_users_twice, 10:20], segment=np.repeat([0, 1], [18, 10]))

    def tallies(clicks):
        totals = {"clicks": np.full(28, clicks), "slates": np.full(28, 9)}
        by_segment = {segment: {"clicks": clicks} for segment in ["all", "new", "light"]}
        return [Tally(totals, by_segment, [], 0, np.ones((1, 5, 1), int))] * 2

    arms = {"baseline": tallies(2), "better": tallies(3)}
    summary = Tallies(arms, plan_replications(2, 0), audience, load_simulator(mindsim), "clicks").summary()
    better = summary["policies"]["better"]
    assert better["light"]["clicks"]["gain"]["value"] == 0.5
    assert better["new"]["clicks"]["mean"] == {"value": 3, "low": None, "high": None}
    assert better["new"]["clicks"]["gain"]["value"] is None


@pytest.mark.parametrize("replications, is_warned", [(5, True), (6, False)])
def test_the_verdict_says_when_the_replications_are_too_few(
    mindsim, tmp_path, without_report, replications, is_warned
):
    settings = {"env": "MINDSim-v0", "pool_size": 20, "episode_length": 2, "show_progress": False}
    result = rm.compare(
        mindsim.path, "random,popular", 12, output=tmp_path, replications=replications, **settings
    )
    assert ("Raise replications" in str(result)) == is_warned


@pytest.mark.parametrize("numerator", [-2, 0, 2])
def test_a_ratio_of_any_sign_has_an_interval_around_it(numerator):
    ratio = Estimate(numerator, numerator - 3, numerator + 3).over(Estimate(1, -1, 3))
    margin = 5 if numerator else 3
    assert ratio == Estimate(numerator, numerator - margin, numerator + margin)


def test_the_verdict_quotes_fidelity_and_says_when_simulators_disagree(
    mindsim, tmp_path, monkeypatch, without_report
):
    monkeypatch.chdir(tmp_path)
    for name, fingerprint in (("saved/own", mindsim.folder.fingerprint()), ("saved/other", "0")):
        (tmp_path / name).mkdir(parents=True)
        report = {"format": 1, "simulator": fingerprint, "verdict": f"Words of {name}."}
        (tmp_path / name / "fidelity.json").write_text(json.dumps(report))
    summary = rm.compare(
        [mindsim.path] * 2, ["random", "oracle"], 100, "MINDSim-v0", replications=2, show_progress=False
    )
    assert summary["verdict"][1].startswith("The simulators agree") and summary["verdict"][-1].endswith(
        "Words of saved/own."
    )
    assert first_screen(summary)[-1].points[0].endswith("Words of saved/own.")
    gain = summary["simulators"][0]["policies"]["oracle"]["all"]["return"]["gain"]
    words = "gets more clicks per episode than" if gain["low"] > 0 else "is not clearly better or worse than"
    assert summary["verdict"][0].startswith(
        f"oracle (which sees what is hidden) {words} random: {gain['value']:+.1%}"
    )
    for simulator, ends in zip(summary["simulators"], [(0.28, 0.27, 0.3), (0.16, 0.15, 0.18)], strict=True):
        simulator["policies"]["oracle"]["outcome"] = "better"
        simulator["policies"]["oracle"]["all"]["return"]["gain"] = dict(
            zip(("value", "low", "high"), ends, strict=True)
        )
    assert verdict(summary)[1] == "The simulators differ on the size of the gain of oracle."
    summary["simulators"][1]["policies"]["oracle"]["outcome"] = "worse"
    assert verdict(summary)[1] == "The simulators disagree on oracle."
    with pytest.raises(InputError, match="a fidelity report of one of these"):
        rm.compare(mindsim.path, "random,oracle", reports="saved/other")


def test_exploration_for_all_shows_in_the_labels(mindsim, tmp_path, without_report):
    summary = rm.compare(
        mindsim.path,
        "popular,content+exploration=0",
        2,
        output=tmp_path,
        exploration=0.3,
        days=0.2,
        replications=2,
    )
    assert summary["policies"] == ["popular+exploration=0.3", "content+exploration=0"]


@pytest.mark.parametrize(
    ("policies", "settings", "words"),
    [
        ("random", {}, "at least 2"),
        ("random,orakle", {}, "oracle"),
        ("random,content+exploration=2", {}, "exploration"),
        ("random,content+seed=2", {}, "only exploration"),
        ("random,content", {"env": "MINDSimVisits-v0"}, "no model of visits"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(mindsim, tmp_path, policies, settings, words):
    with pytest.raises(InputError, match=words):
        rm.compare(mindsim.path, policies, output=tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())
