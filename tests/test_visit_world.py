"""The world with visits has the effects that it says, and its twin only seems to."""

from dataclasses import replace

import numpy as np
import pytest
from logs import plain, read
from worlds.visit_world import (
    VISIT_GAP,
    VisitWorld,
    VisitWorldSettings,
    write_visit_world,
)
from worlds.world import START

from recbole_mindsim.data.log import DAY

SMALL = VisitWorldSettings(users=300, days=7, news=3000)
COUNT = 6000


@pytest.fixture(params=[False, True], ids=["world", "twin"])
def world(request):
    return VisitWorld(replace(SMALL, twin=request.param))


def assert_effect(world, difference, at_least, noise):
    assert abs(difference) < noise if world.settings.twin else difference > at_least


def one_slate(world, is_bait=False, clicks=1, topics=range(4), prepare=lambda lives: None):
    """The same readers get a slate whose first ``clicks`` news they are sure to click, or with None what they like."""
    rng = np.random.default_rng(0)
    lives, _ = world.new_readers(COUNT, START, rng)
    lives.time[:] = START + DAY / 2
    prepare(lives)
    is_fresh = np.abs(world.news.published - START) < 3 * DAY
    slate = [
        np.flatnonzero(is_fresh & (world.bait == is_bait) & (world.topic == t))[n]
        for n, t in enumerate(topics)
    ]
    world = VisitWorld(world.settings)
    if clicks is not None:
        world.news.appeal[slate] = np.where(np.arange(len(slate)) < clicks, 50, -50)
    reaction = world.show(lives, np.arange(COUNT), np.tile(slate, (COUNT, 1)), rng)
    return reaction, np.log(lives.time - reaction.time)[reaction.visit_ended]


def test_bait_is_barely_read_in_both_and_drives_readers_away_in_the_world_alone(world):
    bait, bait_gaps = one_slate(world, True)
    other, other_gaps = one_slate(world, False)
    assert np.nanmedian(bait.seconds) < np.nanmedian(other.seconds) / 2
    assert_effect(world, bait.visit_ended.mean() - other.visit_ended.mean(), 0.15, 0.01)
    assert_effect(world, bait_gaps.mean() - other_gaps.mean(), 0.35, 0.02)


def test_a_slate_without_a_click_ends_visits_in_the_world_alone(world):
    ended = [one_slate(world, clicks=clicks)[0].visit_ended.mean() for clicks in (0, 1)]
    assert_effect(world, ended[0] - ended[1], 0.12, 0.01)


def test_a_topic_tires_and_competes_with_itself_in_the_world_alone(world):
    def rate(**given):
        return np.log(one_slate(world, clicks=None, **given)[0].clicked[:, 0].mean())

    assert_effect(world, rate() - rate(prepare=lambda lives: lives.fatigue.fill(4)), 0.3, 0.01)
    assert_effect(world, rate() - rate(topics=[0] * 4), 0.3, 0.01)


def test_the_break_after_much_bait_has_a_threshold(world):
    gaps = [
        one_slate(world, prepare=lambda lives, n=n: lives.recent_bait.fill(n))[1].mean()
        for n in (0, 2.9, 3.1)
    ]
    assert gaps[0] == gaps[1]
    assert_effect(world, gaps[2] - gaps[1], 0.8, 1e-9)


def test_over_a_week_shunning_bait_beats_the_click_greedy_policy_in_the_world_alone(world):
    def clicks(penalty):
        rng = np.random.default_rng(0)
        lives, _ = world.new_readers(1500, START, rng)

        def policy(lives, rows, pools):
            return world.log_odds(lives, rows, pools) - penalty * world.bait[pools]

        return sum(step.clicked.sum() for step in world.play(lives, policy, START + 7 * DAY, rng))

    gain = clicks(5) / clicks(0)
    assert gain < 0.9 if world.settings.twin else gain > 1.15


def test_the_twins_log_makes_bait_look_harmful_and_some_topics_look_gripping():
    world = VisitWorld(replace(SMALL, twin=True))
    log = world.log()
    slates = np.bincount(log.reader)
    readers = log.reader[log.clicks.owners()]
    active = np.unique(readers)
    for trait, sign in ((world.bait, -1), (world.topic < 4, 1)):
        shares = np.bincount(readers, trait[log.clicks.values])[active] / np.bincount(readers)[active]
        assert sign * np.corrcoef(shares, np.log(slates[active]))[0, 1] > 0.25


def test_a_visit_ends_exactly_where_the_log_has_a_gap_of_half_an_hour(world):
    rng = np.random.default_rng(0)
    lives, _ = world.new_readers(300, START, rng)
    for step in world.play(lives, lambda lives, rows, pools: rng.random(pools.shape), START + 7 * DAY, rng):
        np.testing.assert_array_equal(lives.time[step.rows] - step.time >= VISIT_GAP, step.visit_ended)
        assert (world.news.published[step.slates] < step.time[:, None]).all()


def test_its_log_is_written_with_its_seconds_and_its_slates_without_a_click(tmp_path):
    write_visit_world(tmp_path, SMALL)
    log = read(tmp_path)
    made = VisitWorld(SMALL).log()
    assert log.synthetic and plain(log) == plain(made) and 0.2 < np.mean(log.clicks.lengths == 0) < 0.8
    np.testing.assert_array_equal(log.seconds.values, made.seconds.values)
    np.testing.assert_array_equal(np.isnan(log.seconds.values), log.labels.values == 0)
