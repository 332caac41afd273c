"""The real MIND sample with the real text model, which is downloaded on first use."""

import numpy as np
import pytest

import recbole_mindsim as rm
from recbole_mindsim.checks.clicks import check_slates
from recbole_mindsim.checks.study import Study


def test_on_real_validation_data_mindsim_beats_the_cosine_and_clicks_as_often_as_readers(shared, tmp_path):
    given = {"dataset": shared / "mind-sample", "cache_dir": tmp_path / "cache", "show_progress": False}
    control = rm.train("MeanEmbedding", output=tmp_path / "control", **given).result
    assert [part["impressions"] for part in control["split"].values()] == [3058, 682, 667]
    assert control["valid"]["auc"] == pytest.approx(0.628, abs=0.002)

    run = rm.train("MINDSim", output=tmp_path / "run", gan_steps=0, **given)
    assert run.result["valid"]["auc"] > control["valid"]["auc"]
    found = check_slates(Study.of(run, run.split(None), "valid"), np.random.default_rng(0))
    assert {verdict.outcome for verdict in found.verdicts.values()} == {"pass"}
