import numpy as np
import pytest
from conftest import SMALL_WORLD
from logs import plain, read

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.data.synthetic.world import World, _at_least_one
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.runs.run import Run
from recbole_mindsim.settings.bundled import FIRST_SAMPLE, FIRST_SAMPLE_FINGERPRINT, SAMPLE
from recbole_mindsim.settings.resolve import defaults, resolve
from recbole_mindsim.settings.schema import Settings


def test_the_written_log_reads_back_and_is_marked_synthetic(world):
    log = read(world)
    assert plain(log) == plain(World(SMALL_WORLD).log())
    assert log.synthetic and read(SAMPLE).synthetic


def test_the_bundled_log_splits_under_both_protocols_and_holds_out_a_week():
    log = read(SAMPLE)
    for protocol in ("paper", "time"):
        split = split_log(log, resolve(Settings, defaults(), {"protocol": protocol}))
    assert np.ptp(log.time[split.rows("test")]) > 6.9 * 86_400
    assert len(np.setdiff1d(log.user[split.rows("test")], log.user[split.rows("train")])) > 120


def test_a_run_of_the_first_bundled_log_finds_it(tmp_path):
    settings = resolve(Settings, defaults(), {"cache_dir": tmp_path})
    result = {"dataset": {"path": None, "fingerprint": FIRST_SAMPLE_FINGERPRINT}}
    run = Run(RunFolder(tmp_path, result), None, settings)
    assert run.own_split(None).counts()["train"]["impressions"] == 5187
    assert read_log(None, settings.model_copy(update={"data_rules": 1})).name == FIRST_SAMPLE.name
    assert read_log(None, settings).name == SAMPLE.name


def test_lists_hold_distinct_news_that_is_out_and_not_expired():
    world = World(SMALL_WORLD)
    log = world.log()
    ages = log.time[log.candidates.owners()] - world.published[log.candidates.values]
    assert ages.min() > 0 and ages.max() < 1.6 * 86_400
    assert all(len(set(log.candidates[row])) == log.candidates.lengths[row] for row in range(len(log)))


def test_clicks_given_at_least_one_have_the_conditional_chances():
    chances = np.array([0.1, 0.3, 0.05])
    lists = Ragged.from_lengths(np.tile(chances, 20_000), np.full(20_000, 3))
    clicks = _at_least_one(lists, np.random.default_rng(0)).reshape(-1, 3)
    assert clicks.mean(axis=0) == pytest.approx(chances / (1 - np.prod(1 - chances)), abs=0.012)
