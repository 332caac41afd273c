import numpy as np
import pytest
from conftest import SMALL_WORLD
from logs import plain, read
from worlds.world import World, _at_least_one

from recbole_mindsim.core.bundled import SAMPLE
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import split_log


def test_the_written_log_reads_back_and_is_marked_synthetic(world):
    log = read(world)
    assert plain(log) == plain(World(SMALL_WORLD).log())
    assert log.synthetic and read(SAMPLE).synthetic


@pytest.mark.parametrize("protocol", ["paper", "time"])
def test_the_bundled_log_holds_out_a_week_with_new_users(protocol):
    log = read(SAMPLE)
    split = split_log(log, resolve(Settings, defaults(), {"protocol": protocol}))
    test, train = (split.log.user[split.rows(part)] for part in ("test", "train"))
    assert np.ptp(split.log.time[split.rows("test")]) > 6.9 * 86_400
    assert len(np.setdiff1d(test, train)) > 120
    assert np.isin(test, train).any() == (protocol == "time")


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
