"""What a site takes from its log: the days that it plays, the articles' lives and the readers' earlier slates."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from recbole_mindsim.data.log import DAY, HOUR, Log, news_table
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.simulator import earlier_events
from recbole_mindsim.simulator.lives import Lives
from recbole_mindsim.simulator.requests import LoggedRequests, rows_of_last_days
from recbole_mindsim.simulator.simulator import LAST_DAYS
from recbole_mindsim.site.days import SiteDays, choose_days
from recbole_mindsim.studies.compare.live_test import live_tests

USERS = 20


def log_of(times, slates):
    """Return a log in which the users take turns, and click the first article of every other slate."""
    labels = np.zeros(slates.shape, int)
    labels[::2, 0] = 1
    news = news_table([f"N{number}" for number in range(1, 11)])
    no_histories = Ragged.from_padded(np.zeros((USERS, 1), np.int32))
    readers = np.arange(len(times)) % USERS
    return Log.generated(
        "log", news, no_histories, readers, times, Ragged.from_padded(slates), labels.ravel()
    )


def requests_of(log, rows):
    return LoggedRequests.of(log, rows, np.unique(log.reader[rows]), 5, 0)


def simulator_of(days, test_start, strays=()):
    """Return the periods of a log with an impression every ten minutes. All times are given in days."""
    times = np.sort(np.r_[np.arange(0, days * DAY, 600.0), np.multiply(strays, DAY)])
    log = log_of(times, np.tile([1, 2], (len(times), 1)))
    split = Split(log, np.where(times >= test_start * DAY, 2, 0))
    periods = {
        "test": SimpleNamespace(start=test_start * DAY, requests=requests_of(log, split.rows("test"))),
        LAST_DAYS: SimpleNamespace(requests=requests_of(log, rows_of_last_days(split))),
    }
    return SimpleNamespace(periods=periods, period=periods.get)


DAYS = {
    # The log's days, test start and strays; what is asked; the first day and the number of days.
    "a week at most": ((30, 29), {}, (23, 7)),
    "a third is left to learn from": ((6, 5), {}, (2, 4)),
    "the last of a few": ((30, 29), {"count": 2}, (28, 2)),
    "a part of a day": ((30, 29), {"count": 1.5}, (28, 1.5)),
    "more than there are": ((6, 5), {"count": 10}, (2, 10)),
    "after a ranker's training": ((30, 29), {"not_before": 28 * DAY - 5}, (28, 2)),
    "after a training into the day": ((30, 29), {"not_before": 27.5 * DAY}, (28, 2)),
    "the test days whatever it saw": ((30, 27), {"not_before": 99 * DAY}, (27, 3)),
    "a partial last day": ((29.5, 29), {}, (23, 6.5)),
    "a stray last day": ((30, 29, [30.2, 45]), {}, (23, 7)),
    "a stray first day": ((6, 5, [-400]), {}, (2, 4)),
    "a split": ((30, 27), {"split": "test"}, (27, 3)),
    "a long split": ((30, 20), {"split": "test"}, (20, 7)),
    "beyond a split": ((30, 27), {"split": "test", "count": 5}, (27, 5)),
}


@pytest.mark.parametrize("case", DAYS)
def test_a_site_plays_the_logs_last_days(case):
    log_shape, asked, expected = DAYS[case]
    arguments = {"split": None, "count": None, "not_before": -math.inf} | asked
    days = choose_days(simulator_of(*log_shape), **arguments)
    assert (days.begin / DAY, days.day_count) == expected


def lives_in_hours(published_hours=None):
    """Articles 1 to 3 are shown for 20 hours, 4 is given up after two, and 5 is shown once more much later."""
    hours_shown = {1: range(21), 2: range(10, 31), 3: range(20, 41), 4: [5, 6, 7], 5: [8, 90]}
    hours = np.concatenate([list(hours) for hours in hours_shown.values()])
    articles = np.repeat(list(hours_shown), [len(hours) for hours in hours_shown.values()])
    log = log_of(HOUR * hours.astype(float), articles[:, None])
    if published_hours:
        log = replace(log, published=HOUR * np.array([published_hours.get(n, np.nan) for n in range(11)]))
    traffic = Traffic(log)
    lives = Lives.of(log, traffic.published, traffic.first_shown, np.arange(len(log)))
    return {name: (times / HOUR).tolist() for name, times in vars(lives).items()}


def test_without_times_of_publication_an_article_lives_from_its_first_showing_for_the_usual_lifetime():
    lives = lives_in_hours()
    assert lives["published"][:7] == lives["start"][:7] == [math.inf, 0, 10, 20, 5, 8, math.inf]
    assert lives["end"][1:6] == [20, 30, 40, 5 + 19, 90]


def test_with_times_of_publication_an_article_lives_from_then_unless_it_comes_from_the_archive():
    # Article 1 is from the archive, 4 has a time after its first showing, 5 has none, and 6 was never shown.
    lives = lives_in_hours({1: -5000, 2: 8, 3: 18, 4: 50, 6: 30})
    assert lives["published"][:8] == [math.inf, -5000, 8, 18, 5, 8, 30, math.inf]
    assert lives["start"][1:7] == [0, 8, 18, 5, 8, 30]
    assert lives["end"][1:7] == [21, 30, 40, 5 + 21, 90, 30 + 21]


def test_slates_that_are_too_many_to_keep_still_leave_their_clicks(monkeypatch):
    monkeypatch.setattr(earlier_events, "_MAX_KEPT_SHOWINGS", 6)
    slates = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 9], [2, 3, 4], [5, 6, 7]])
    kept = earlier_events.LoggedSlates.of(log_of(np.arange(5.0), slates), np.arange(USERS))
    assert kept.time.tolist() == [0, 2, 3, 4]
    assert [kept.articles[row].tolist() for row in range(4)] == [[1], [7], [2, 3, 4], [5, 6, 7]]
    assert kept.articles.values[kept.is_clicked].tolist() == [1, 7, 5]


@pytest.mark.parametrize(("hours", "days"), [(12, []), (23.5, [1]), (36, [1]), (48, [1, 2])])
def test_a_live_test_is_sized_only_for_days_that_the_log_has_whole(hours, days):
    log = log_of(np.linspace(0, hours * HOUR, 40), np.ones((40, 1), int))
    daily_means = {"a": [1] * 7, "b": [2] * 7}
    tests = live_tests(requests_of(log, np.arange(40)), "clicks", daily_means, SiteDays("test", 0, 7))
    assert [test["days"] for test in tests] == days
