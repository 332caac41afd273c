import pytest

import recbole_mindsim as rm
from recbole_mindsim.model.trainer import gan
from recbole_mindsim.model.trainer.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def settings(quick_mindsim):
    return quick_mindsim | {"history_epochs": 2, "epochs": 3, "gan_steps": 12, "seed": 5}


@pytest.fixture(scope="module")
def unbroken(world, settings, tmp_path_factory):
    return rm.train("MINDSim", world, tmp_path_factory.mktemp("run"), **settings)


def test_a_run_that_is_interrupted_after_every_checkpoint_ends_the_same(
    world, settings, unbroken, tmp_path, monkeypatch
):
    save = Checkpoint.save
    saved = []
    folders = set()

    def save_and_die(checkpoint, **facts):
        save(checkpoint, **facts)
        folders.add(checkpoint.path.parent)
        saved.append((checkpoint.path.stem, facts.get("start_epoch", facts.get("step"))))
        raise KeyboardInterrupt

    monkeypatch.setattr(gan, "_CHECKPOINT_STEPS", 7)
    monkeypatch.setattr(Checkpoint, "save", save_and_die)
    for _ in range(6):
        with pytest.raises(KeyboardInterrupt):
            rm.train("MINDSim", world, tmp_path / "run", **settings)
        assert not (tmp_path / "run").exists()
    run = rm.train("MINDSim", world, tmp_path / "run", **settings)

    assert saved == [
        ("histories", 1),
        ("histories", 2),
        ("clicks", 1),
        ("clicks", 2),
        ("clicks", 3),
        ("gan", 7),
    ]
    for file in ("model.safetensors", "scores.tsv"):
        assert (run.path / file).read_bytes() == (unbroken.path / file).read_bytes()
    assert (run.result["valid"], run.result["best"]) == (unbroken.result["valid"], unbroken.result["best"])
    assert [folder.exists() for folder in folders] == [False]
