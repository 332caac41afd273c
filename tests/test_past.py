"""Splits, and what an impression may see, each against a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import BEHAVIORS, impressions, read, settings, write, write_plain

from recbole_mindsim import InputError
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.features.past import Past, label_horizons
from recbole_mindsim.features.signals import CONTEXT, Signals
from recbole_mindsim.features.traffic import WINDOWS, Traffic


@given(rows=impressions(), last=st.integers(1, 6))
def test_a_history_is_the_latest_clicks_strictly_before(tmp_path_factory, rows, last):
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    histories = Past(log, log.time).history(np.arange(len(log)), last)
    for row, history in enumerate(histories):
        earlier = [r for r in np.argsort(log.time, kind="stable") if log.time[r] < log.time[row]]
        clicks = [news for r in earlier if log.reader[r] == log.reader[row] for news in log.clicks[r]]
        assert history[history > 0].tolist() == [*log.histories[log.reader[row]], *clicks][-last:]


@given(rows=impressions())
def test_popularity_counts_the_preceding_day(tmp_path_factory, rows):
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    times = log.time[log.candidates.owners()]
    shown, clicks, expected = Traffic(log).of_lists(log.candidates.values[:, None], times)[..., 0]
    for place, (news, time) in enumerate(zip(log.candidates.values, times, strict=True)):
        lists = [r for r in range(len(log)) if time - DAY <= log.time[r] < time and news in log.candidates[r]]
        assert shown[place] == len(lists)
        assert clicks[place] == sum(news in log.clicks[r] for r in lists)
        assert expected[place] == pytest.approx(sum(log.labels[r].mean() for r in lists), abs=1e-4)


@given(rows=impressions())
def test_the_context_equals_a_plain_loop_over_the_past(tmp_path_factory, rows):
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    log = replace(
        log, time=log.time[0] + (log.time - log.time[0]) / 12
    )  # about an hour apart, for every window
    log = replace(log, news=log.news.set_column(1, "category", [list("aabbcc")]))
    vectors = np.float32([[0, 0], *([2**0.5 * np.cos(n / 2), 2**0.5 * np.sin(n / 2)] for n in range(6))])
    everything = np.arange(len(log))
    signals = Signals(log, log.time, Traffic(log), vectors, 50).of_lists(
        everything, log.candidates.padded(everything)
    )
    for row, now in enumerate(log.time):
        earlier = [r for r in np.argsort(log.time, kind="stable") if log.time[r] < now]
        reader_rows = [r for r in earlier if log.reader[r] == log.reader[row]]
        clicks = [(news, log.time[r]) for r in reader_rows for news in log.clicks[r]]
        for place, news in enumerate(log.candidates[row]):
            shown = [r for r in earlier if news in log.candidates[r]]
            spans = [[r for r in shown if log.time[r] >= now - window] for window in WINDOWS.values()]
            is_read = news in [*log.histories[log.reader[row]], *(clicked for clicked, _ in clicks)]
            cosines = [vectors[news] @ vectors[other] / 2 for other in log.candidates[row] if other != news]
            fading = [
                np.exp((then - now) / 21_600)
                for clicked, then in clicks[-10:]
                if (clicked + 1) // 2 == (news + 1) // 2
            ]
            expected = [
                *(
                    np.log1p(sum(news in log.clicks[r] for r in span))
                    - np.log1p(sum(log.labels[r].mean() for r in span))
                    for span in spans
                ),
                *(np.log1p(len(span)) for span in spans),
                np.log1p((now - log.time[shown[0]]) / 3600) if shown else 0,
                *(not is_read and len(set(shown) & set(reader_rows)) >= count for count in range(1, 5)),
                is_read,
                np.log1p(sum(max(2 * cosine - 1, 0) for cosine in cosines)),
                np.log1p(sum(fading)),
            ]
            assert len(expected) == len(CONTEXT) and signals[row, place] == pytest.approx(
                np.float32(expected), abs=1e-4
            )


def test_the_last_day_is_test_and_the_one_before_validation(world):
    split = split_log(read(world), settings())
    days = split.log.time // DAY - split.log.time.max() // DAY
    np.testing.assert_array_equal(split.part, np.maximum(days + 2, 0))


def test_dev_is_test_and_the_last_day_of_train_validation(tmp_path):
    write(tmp_path / "train", BEHAVIORS[:2])
    write(tmp_path / "dev", [BEHAVIORS[2], BEHAVIORS[2].replace("11/15", "11/16")])
    assert split_log(read(tmp_path), settings()).part.tolist() == [0, 1, 2, 2]


def test_the_papers_protocol_is_disjoint_in_user_and_time(world):
    split = split_log(read(world), settings(protocol="paper"))
    users, times = (
        [values[split.part == n] for n in range(3)] for values in (split.log.user, split.log.time)
    )
    assert sum(len(set(part)) for part in users) == len(set(split.log.user))
    assert times[0].max() < times[1].min() and times[1].max() < times[2].min()
    assert split.log.histories.lengths[split.log.reader].min() == 2


def test_without_earlier_clicks_no_label_of_the_scored_day_is_seen(world):
    split = split_log(read(world), settings())
    log = split.log
    seen = Past(split.log, label_horizons(split, earlier_clicks=False)).seen
    for row in split.rows("test"):
        assert seen[row] == log.clicks.lengths[(log.reader == log.reader[row]) & (split.part < 2)].sum()


def test_a_log_of_one_day_names_the_cut_offs(tmp_path):
    with pytest.raises(InputError, match="--valid_start"):
        split_log(read(write(tmp_path, BEHAVIORS[:1])), settings())


def test_with_labels_hidden_no_click_makes_news_popular(world):
    log = read(world)
    news = log.candidates.padded(np.arange(len(log)))
    flipped = replace(log, labels=log.labels.like(1 - log.labels.values))
    for hidden in (True, False):
        assert (
            np.array_equal(
                *(Traffic(variant, hidden).appeal_signals(news, log.time) for variant in (log, flipped))
            )
            == hidden
        )
