import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import recbole_mindsim as rm
from recbole_mindsim import InputError
from recbole_mindsim.cli import main
from recbole_mindsim.model.evaluator.intervals import Estimate, by_jackknife, over_users_and_responses
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.site.audience import Audience
from recbole_mindsim.studies.compare.outcomes import Outcome, compare_outcomes
from recbole_mindsim.studies.compare.verdict import verdict


def width(estimate):
    return estimate["high"] - estimate["low"]


def test_it_finds_the_better_policy_pairs_the_draws_and_writes_its_files(
    mindsim, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.rl.rollout._MAX_RECORDED_CANDIDATES", 400_000)
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(mindsim.path, tmp_path / "runs" / "=<b>$x$")
    policies = "content,content,content+exploration=0.02,random,oracle"
    main(
        [
            "compare",
            f"--run={run}",
            f"--policies={policies}",
            "--users=500",
            "--env=MINDSim-v0",
            "--output=out",
            "--show_progress=false",
        ]
    )
    summary = json.loads((tmp_path / "out" / "compare.json").read_text())
    results, segments = (summary["simulators"][0][key] for key in ("policies", "segments"))
    assert [results[name]["outcome"] for name in ("content (2)", "random")] == ["cannot tell", "worse"]
    assert results["content (2)"]["all"]["return"]["difference"] == {"value": 0, "low": 0, "high": 0}
    near = results["content+exploration=0.02"]["all"]["return"]
    assert 0 < width(near["difference"]) < 0.5 * 2**0.5 * width(near["mean"])
    assert sum(segment["episodes"] for segment in segments.values()) == 2 * 500 and {"light", "heavy"} < set(
        segments
    )
    curves = results["oracle"]["by_step"]
    assert sum(point["value"] for point in curves["clicks"]) == pytest.approx(
        results["oracle"]["all"]["clicks"]["mean"]["value"]
    )
    printed = capsys.readouterr()
    assert "random earns less than content" in printed.out
    page = (tmp_path / "out" / "report.html").read_text()
    assert "no fidelity report" in page and "<b>" not in page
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


def test_episodes_of_one_user_count_as_one_draw(mindsim):
    env = MINDSimVectorEnv(300, mindsim.path, episode_length=3)
    once = {}
    for name in ("random", "oracle"):
        rollout = roll_out(env, rm.Policy(name, env, seed=0), 0)
        once[name] = Outcome.of(replace(rollout, response=np.zeros(300, int)), env.news_vectors)
    twice = {name: outcome.joined(outcome) for name, outcome in once.items()}
    summaries = [compare_outcomes(outcomes, env.episodes.simulator)[0] for outcomes in (once, twice)]
    widths = [width(summary["policies"]["oracle"]["all"]["return"]["difference"]) for summary in summaries]
    assert widths[0] > 0 and widths[0] == pytest.approx(widths[1])


def test_the_jackknife_of_a_mean_gives_the_interval_of_its_formula():
    rng = np.random.default_rng(0)
    groups, responses = np.divmod(rng.integers(200, size=900), 5)
    audience = Audience(groups, groups, responses, np.zeros(900, int))
    values = rng.normal(size=900) + rng.normal(size=40)[groups] + responses
    cell_sums = np.bincount(audience.cell, values)
    cells = audience.cells("all")
    expected, _ = over_users_and_responses(cell_sums, cells.users, cells.responses, cells.sizes)
    jackknife = by_jackknife(audience.means({"value": values}, "all")["value"], cells)
    assert jackknife.json() == pytest.approx(expected.json())


@pytest.mark.parametrize("numerator", [-2, 0, 2])
def test_a_ratio_of_any_sign_has_an_interval_around_it(numerator):
    ratio = Estimate(numerator, numerator - 3, numerator + 3).over(Estimate(1, -1, 3))
    margin = 5 if numerator else 3
    assert ratio == Estimate(numerator, numerator - margin, numerator + margin)


def test_the_verdict_quotes_fidelity_and_says_when_simulators_disagree(mindsim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, fingerprint in (("saved/own", mindsim.folder.fingerprint()), ("saved/other", "0")):
        (tmp_path / name).mkdir(parents=True)
        report = {"format": 1, "simulator": fingerprint, "verdict": f"Words of {name}."}
        (tmp_path / name / "fidelity.json").write_text(json.dumps(report))
    summary = rm.compare([mindsim.path] * 2, ["random", "oracle"], 300, "MINDSim-v0", show_progress=False)
    assert summary["verdict"][1].startswith("The simulators agree") and summary["verdict"][-1].endswith(
        "Words of saved/own."
    )
    gain = summary["simulators"][0]["policies"]["oracle"]["all"]["return"]["gain"]
    words = "earns more than" if gain["low"] > 0 else "cannot be told from"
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
    with pytest.raises(InputError, match="not a fidelity report of one of these"):
        rm.compare(mindsim.path, "random,oracle", reports="saved/other")


def test_exploration_for_all_shows_in_the_labels(mindsim, tmp_path):
    summary = rm.compare(mindsim.path, "popular,content+exploration=0", 2, output=tmp_path, exploration=0.3)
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
