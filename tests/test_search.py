"""The search's rules, without Ray."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_mindsim as rm
from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.workers import Share, Workers
from recbole_mindsim.model.trainer.histories import HistoryTrainer
from recbole_mindsim.studies.entries import CONTROLS, entries_of
from recbole_mindsim.studies.tune.asha import Trial, stops
from recbole_mindsim.studies.tune.optuna_sampler import suggest
from recbole_mindsim.studies.tune.search import Search, space_of
from recbole_mindsim.studies.tune.space import draw, extremes

curves = st.lists(st.lists(st.integers(0, 9).map(float), min_size=1, max_size=10), min_size=1, max_size=8)


def rays_stops(all_scores):
    """What Ray's own ASHA decides when the trials run one after another."""
    from ray.tune.schedulers import ASHAScheduler

    asha = ASHAScheduler("epoch", "score", "max", 1000, grace_period=2, reduction_factor=2)
    last_epochs = {}
    for number, scores in enumerate(all_scores):
        trial = SimpleNamespace(trial_id=number)
        asha.on_trial_add(None, trial)
        for epoch, best in enumerate(np.maximum.accumulate(scores), 1):
            if asha.on_trial_result(None, trial, {"epoch": epoch, "score": best}) == asha.STOP:
                last_epochs[number] = epoch
                break
    return last_epochs


@given(curves, st.randoms(use_true_random=False))
def test_trials_in_any_order_stop_as_under_rays_asha_with_one_worker(all_scores, random):
    trials = [Trial({}) for _ in all_scores]
    expected = rays_stops(all_scores)
    while running := [n for n, trial in enumerate(trials) if not (trial.ended or n in stops(trials))]:
        number = random.choice(running)
        trials[number].scores = all_scores[number][: len(trials[number].scores) + 1]
        trials[number].ended = trials[number].scores == all_scores[number]
        assert stops(trials).items() <= expected.items()
    assert stops(trials) == expected


@pytest.mark.parametrize("model", sorted(set(names_in("model")) - set(CONTROLS)))
def test_a_bundled_space_gives_valid_settings(model):
    (row,) = entries_of([model], {})
    space = space_of(row, None)
    assert len(space) > 1 and draw(space, 0, 1) != draw(space, 0, 2)
    for key, values in space.items():
        for value in extremes(values):
            assert getattr(row.with_settings({key: value}).settings, key) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: [0.1]", 'Did you mean "learning_rate"'),
        ("learning_rate: 0.1", "list of choices"),
        ("learning_rate: {loguniform: [0, 1e-2]}", "above 0"),
        ("learning_rate: [-1]", "learning_rate cannot be"),
        ("protocol: [time, paper]", "same for all trials"),
        ("", "nothing to search"),
    ],
)
def test_a_bad_space_is_refused_before_anything_starts(text, message, world, quick, tmp_path):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(rm.InputError, match=message):
        rm.tune("FM", world, search_space=tmp_path / "space.yaml", output=tmp_path / "out", **quick)
    assert not (tmp_path / "out").exists()


def test_an_interrupted_search_ends_the_same_and_trains_the_first_stage_once(
    mindsim, quick_mindsim, tmp_path, monkeypatch
):
    (row,) = entries_of(["MINDSim"], quick_mindsim | {"epochs": 3})
    space = {"learning_rate": {"loguniform": (1e-5, 1e-2)}, "user_weight": [1, 5]}
    split = mindsim.training_split()

    def search(name):
        trial_search = Search(row, space, 4, split, tmp_path / name)
        trial_search.run(Workers(None, None, False))
        return trial_search

    epochs = []
    train_epoch = HistoryTrainer._train_epoch
    monkeypatch.setattr(
        HistoryTrainer, "_train_epoch", lambda *args, **kw: epochs.append(1) or train_epoch(*args, **kw)
    )
    whole = search("whole")
    assert len(epochs) == 1 and not (whole.split.part == 2).any()
    last = whole.table()[-1]
    alone = rm.train(
        "MINDSim",
        mindsim.dataset,
        tmp_path / "alone",
        **quick_mindsim | last["settings"] | {"epochs": last["epochs"], "ranking_only": True},
    )
    assert alone.result["valid"]["auc"] == last["valid"]

    report = Search.report
    reports = []

    def report_and_die(self, *args):
        report(self, *args)
        reports.append(args)
        if len(reports) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Search, "report", report_and_die)
    with pytest.raises(KeyboardInterrupt):
        search("broken")
    assert search("broken").table() == whole.table()
    assert len(reports) <= sum(trial["epochs"] for trial in whole.table()) + 1
    with pytest.raises(rm.InputError, match="other settings"):
        Search(row.with_settings({"epochs": 4}), space, 4, split, tmp_path / "whole").run(None)


def test_a_benchmark_gives_each_model_the_same_trials_and_starts_no_ray(world, quick, tmp_path, monkeypatch):
    monkeypatch.delattr("recbole_mindsim.core.workers.connected")
    nothing_open = "FM+weight_decay=0+learning_rate=0.01"
    summary = rm.benchmark(f"FM,BPR+weight_decay=0.1,{nothing_open}", 2, world, tmp_path, trials=3, **quick)
    assert {name: set(tuned) for name, tuned in summary["tuned"].items()} == {
        "FM": {"learning_rate", "weight_decay"},
        "BPR+weight_decay=0.1": {"learning_rate"},
    }
    assert nothing_open in summary["models"]
    for name, tuned in summary["tuned"].items():
        assert len((tmp_path / "searches" / name / "trials.csv").read_text().splitlines()) == 4
        assert (
            rm.load(tmp_path / "runs" / f"{name}-seed2021").settings.learning_rate == tuned["learning_rate"]
        )


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 8}], 3, (3, 2, 0)),
        ([{"CPU": 8}, {"CPU": 8}], 3, (3, 4, 0)),
        ([{"CPU": 8}, {"CPU": 8}], 1, (1, 8, 0)),
        ([{"CPU": 2}, {}], None, (2, 1, 0)),
        ([{"CPU": 64}, {"CPU": 16, "GPU": 2}], None, (2, 8, 1)),
        ([{"CPU": 16, "GPU": 2}], 3, (3, 4, 0.5)),
    ],
)
def test_cpus_and_gpus_are_divided_so_that_all_workers_fit(nodes, workers, expected):
    share = Share.of(nodes, workers, use_gpu=True)
    assert (share.workers, share.cpus, share.gpus) == expected


def test_optuna_learns_from_the_earlier_trials():
    space = {
        "rate": {"loguniform": (1e-5, 1.0)},
        "sizes": [[1, 2], [3, 4], [5, 6]],
        "same": {"uniform": (2, 2)},
    }

    def score(trial_settings):
        return -abs(np.log10(trial_settings["rate"]) + 2) + (trial_settings["sizes"] == [3, 4])

    results = [({"rate": 5.0, "sizes": [9], "same": 2}, 0.0)]  # the untuned settings may lie outside
    for trial in range(1, 40):
        trial_settings = suggest(space, 0, trial, results)
        results.append((trial_settings, score(trial_settings)))
    blind = [score(suggest(space, 0, trial, [])) for trial in range(20, 40)]
    assert np.mean([trial_score for _, trial_score in results[20:]]) > np.mean(blind) + 0.5


def test_a_search_with_optuna_is_extended_without_changing_its_trials(mindsim, quick, tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(
        "recbole_mindsim.studies.tune.search.suggest", lambda *given: told.append(given[3]) or suggest(*given)
    )
    (row,) = entries_of(["FM"], quick | {"epochs": 1})

    def search(count, alg="optuna"):
        trial_search = Search(row, space_of(row, None), count, mindsim.training_split(), tmp_path, alg)
        trial_search.run(Workers(None, None, False))
        return trial_search.table()

    first = search(3)
    longer = search(4)
    assert longer[:3] == first and len({trial["settings"]["learning_rate"] for trial in longer}) == 4
    assert len(told) == 3 and told[-1] == [(trial["settings"], trial["valid"]) for trial in first]
    with pytest.raises(rm.InputError, match="other settings"):
        search(4, "random")


@pytest.mark.parametrize(("stopping_step", "valid"), [(2, 0.9), (None, 0.6)])
def test_a_trial_is_judged_by_the_epoch_that_its_run_keeps(stopping_step, valid, mindsim, tmp_path):
    (row,) = entries_of(["FM"], {"stopping_step": stopping_step})
    search = Search(row, space_of(row, None), 1, mindsim.training_split(), tmp_path)
    search.trials[0].scores = [0.9, 0.6]
    assert search.table()[0]["valid"] == valid
