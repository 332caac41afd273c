"""The checks have to pass a good simulator, and to fail the right way on each kind of bad one."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from geomloss import SamplesLoss
from logs import write

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.features.inputs import INPUTS
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.fidelity import exploits, optimiser
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.decisions import check_decisions
from recbole_mindsim.studies.fidelity.findings import (
    Findings,
    make_verdict,
    summarise_verdicts,
    too_little_data,
    within,
)
from recbole_mindsim.studies.fidelity.sinkhorn import BLUR, DIAMETER, sinkhorn
from recbole_mindsim.studies.fidelity.study import Study
from recbole_mindsim.studies.fidelity.users import check_users


@pytest.fixture(autouse=True)
def enough_to_find_the_planted_flaws(small_fidelity_samples, monkeypatch):
    monkeypatch.setattr(optimiser, "_USERS", 192)
    monkeypatch.setattr(exploits, "_USERS", 1500)


def people(count, rng):
    return (rng.normal(size=(count, 8)) * 0.3 + np.eye(8)[rng.integers(4, size=count)]).astype(np.float32)


def failed(findings):
    return {name for name, verdict in findings.verdicts.items() if verdict.outcome == "fail"}


@pytest.mark.parametrize(
    ("generator", "flagged"),
    [
        (lambda training, rng: people(400, rng), set()),
        (
            lambda training, rng: people(3, rng).repeat(134, axis=0) + 0.05 * rng.normal(size=(402, 8)),
            {"realism", "variety"},
        ),
        (lambda training, rng: training[:400] + 0.01 * rng.normal(size=(400, 8)), {"copying"}),
    ],
    ids=["good", "collapsed", "copying"],
)
def test_a_bad_generator_is_flagged_by_the_right_check(generator, flagged):
    rng = np.random.default_rng(0)
    training = people(1000, rng)
    findings = check_users(generator(training, rng), people(400, rng), people(400, rng), training, rng)
    assert failed(findings) == flagged
    assert all(
        0 <= figure.low <= figure.high <= 1
        for name, figure in findings.figures.items()
        if "distance" not in name
    )


@pytest.fixture(scope="module")
def study(mindsim):
    whole = Study.of(mindsim, mindsim.training_split(), "test")
    return replace(whole, rows=np.flatnonzero(whole.data.split.part > 0))


def hidden_scales(simulator):
    return simulator.hidden.article_scales, simulator.hidden.taste_scales


def with_choice(study, change=lambda choice: None, slopes=(), hidden_factor=1):
    """Without a response but the ``slopes``, by input, and with every hidden logit times ``hidden_factor``."""
    data = study.simulator.filtered.data
    study = replace(study, simulator=copy.deepcopy(study.simulator, {id(data): data}))
    for weights in (*study.simulator.hidden.parameters(), *hidden_scales(study.simulator)):
        weights.mul_(hidden_factor)
    network = study.simulator.response.clicks
    for weights in network.parameters():
        weights.zero_()
    for name, slope in dict(slopes).items():
        at = INPUTS.index(name)
        network.first[:, at, 0] = slope
        network.gain[at] = 1
        network.high[at] = np.inf
    change(study.simulator.choice)
    return study


def test_a_random_clicker_and_an_eager_one_are_flagged_by_the_right_checks(study):
    def at_random(choice):
        for weight in (choice.sharpness, choice.popularity_weights):
            weight.zero_()
        choice.log_repeat_penalty.fill_(-30)

    rng = np.random.default_rng(0)
    blind = with_choice(study, at_random, hidden_factor=0)
    assert not failed(check_slates(study, rng) | check_decisions(study, {}, rng))
    findings = check_slates(blind, rng) | check_decisions(blind, {}, rng)
    assert failed(findings) >= {"click_choice", "decisions"}
    assert "cannot tell 8 policies apart" in findings.verdicts["decisions"].words
    assert failed(check_slates(with_choice(study, lambda choice: choice.stop_line.bias.sub_(1)), rng)) == {
        "click_rate"
    }


def test_a_timid_simulator_has_a_steep_slope(study):
    def timid(choice):
        for weight in (choice.sharpness, choice.popularity_weights):
            weight.mul_(0.3)

    findings = check_decisions(with_choice(study, timid, hidden_factor=0.3), {}, np.random.default_rng(0))
    assert (
        findings.figures["policy_slope"].low > 1.5 and 0.6 < findings.figures["policy_slope_real"].value < 1.2
    )


def test_a_high_tau_fails_when_plain_cosine_reaches_it_too(study, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.studies.fidelity.decisions._tau", lambda first, second: 0.9)
    findings = check_decisions(study, {}, np.random.default_rng(0))
    assert failed(findings) == {"decisions"} and "does not rank" in findings.verdicts["decisions"].words


def test_paying_near_duplicates_and_a_gain_that_another_seed_lacks_are_flagged(study):
    paying = with_choice(study, slopes={"likeness to its list": 2}, hidden_factor=0.3)
    blind = with_choice(
        study, lambda choice: (choice.sharpness.zero_(), choice.popularity_weights.zero_()), hidden_factor=0
    )
    findings = exploits.check_exploits(paying, blind, np.random.default_rng(0))
    assert failed(findings) == {"exploits", "second_seed"}, findings.verdicts
    sharp = with_choice(study, lambda choice: choice.sharpness.mul_(2))
    assert "exploits" not in failed(exploits.check_exploits(sharp, None, np.random.default_rng(0)))


@pytest.mark.usefixtures("rough_fit")
def test_with_too_little_data_there_is_no_verdict(world, quick_mindsim, tmp_path):
    behaviors, news = ((world / name).read_text().splitlines() for name in ("behaviors.tsv", "news.tsv"))
    run = rm.train(
        "MINDSim", write(tmp_path / "log", behaviors[::8], news), tmp_path / "run", **quick_mindsim
    )
    summary = rm.fidelity(run.path, output=tmp_path / "out", cache_dir=quick_mindsim["cache_dir"])
    assert {verdict["outcome"] for verdict in summary["verdicts"].values()} == {"too little data"}
    assert "too little" in summary["verdict"] and summary["policy_tau"]["value"] is None
    with pytest.raises(rm.InputError, match="is not the log that"):
        rm.fidelity(run.path, world, tmp_path / "other", cache_dir=quick_mindsim["cache_dir"])


@pytest.mark.usefixtures("rough_fit")
def test_the_command_writes_every_figure_with_its_references(mindsim, quick, tmp_path, capsys):
    flags = [
        f"--run={mindsim.path}",
        f"--cache_dir={quick['cache_dir']}",
        "--trained_policies=FM,BPR,NCF",
        "--ablations",
    ]
    main(["fidelity", *flags, f"--output={tmp_path}", "--show_progress=false"])
    summary = json.loads((tmp_path / "fidelity.json").read_text())
    printed = capsys.readouterr().out
    assert summary["verdict"] in printed and all(f"\n{check} " in printed for check in summary["verdicts"])
    for name in ("policy_tau", "sinkhorn", "clicks_per_slate", "popular_share", "category_distance"):
        assert (
            summary[name]["low"] < summary[name]["high"]
            and {f"{name}_real", f"{name}_trivial"} < summary.keys()
        )
    assert {"sinkhorn_no_encoder", "sinkhorn_no_decoder", "policy_tau_trained", "gain_kept"} < summary.keys()
    assert summary["exploit_greedy"]["low"] > summary["exploit_random"]["high"]
    page = (tmp_path / "report.html").read_text()
    assert "synthetic" in page and "Slate 1:" in page


def test_sinkhorn_in_blocks_equals_geomlosss_own():
    rng = np.random.default_rng(0)
    first = unit(people(80, rng))[rng.integers(80, size=200)]
    second = unit(people(150, rng) + 0.2)
    expected = SamplesLoss(blur=BLUR, diameter=DIAMETER, backend="tensorized")(
        torch.tensor(first), torch.tensor(second)
    )
    assert sinkhorn(first, second) == pytest.approx(expected.item(), rel=1e-3)


def test_a_config_file_makes_it_import_nothing(mindsim, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    (tmp_path / "config.yaml").write_text("model: planted:Model")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rm.InputError, match="is not empty"):
        rm.fidelity(mindsim.path, output=tmp_path, config_files=tmp_path / "config.yaml")


def test_the_optimiser_finds_a_slate_that_pays_without_evidence(study, monkeypatch):
    monkeypatch.setattr(optimiser, "_ROUNDS", 4)
    for slope, flagged in ((1.5, {"long_exploits"}), (-1, set())):
        changed = with_choice(study, slopes={"likeness to its list": slope})
        assert failed(optimiser.check_optimiser(changed, np.random.default_rng(0))) == flagged


@pytest.mark.parametrize(
    ("figure", "outcome"),
    [((0.6, 0.55, 0.64), "pass"), ((0.6, 0.5, 0.7), "unclear"), ((0.7, 0.66, 0.8), "fail")],
)
def test_a_figure_whose_interval_spans_its_limit_neither_passes_nor_fails(figure, outcome):
    verdict = make_verdict([True, within(Estimate(*figure), high=0.65)], "Good", "Bad", "the facts.")
    assert verdict.outcome == outcome
    assert ("unclear on some check" in summarise_verdicts(Findings(verdicts={"some_check": verdict}))) == (
        outcome == "unclear"
    )


def test_a_check_with_too_little_data_is_not_in_the_total():
    passed = make_verdict([True], "Good", "Bad", "the facts.")
    verdicts = {"first": passed} | too_little_data(3, "users", "second").verdicts
    assert "passes 1 of 1 checks that could be run" in summarise_verdicts(Findings(verdicts=verdicts))
