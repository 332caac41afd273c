"""A small synthetic site with a paywall and a past A/B test, as DataFrames.

Its recommender shows the four newest articles that a reader has not read, oldest first, and fills the slate at random.
"""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-01").timestamp()
DAY = 86_400
DAYS = 7
TEST_START = START + 5 * DAY
SLATE_SIZE = 6
NEWEST = 4
ARMS = ("a", "same", "redesign")
"""All three have the same recommender. The last has a page on which every click is likelier."""
REDESIGN_FACTOR = 1.7
PREMIUM_FACTORS = {False: 0.2, True: 1.2}
"""By whether the reader subscribes, this multiplies the chance of a click on a premium article."""


def paywall_frames(users=360, seed=0):
    """Return the events, the items, the histories and the vectors."""
    rng = np.random.default_rng(seed)
    published = START + np.arange(-80, 30 * DAYS) * DAY / 30
    is_premium = rng.random(len(published)) < 0.35
    appeal = rng.lognormal(0, 0.3, len(published))
    subscribes = np.arange(users) % 10 < 3
    keenness = rng.lognormal(0, 0.3, users)
    rows = []
    for user in range(users):
        read = set()
        arm = ARMS[user // 10 % len(ARMS)]
        for time in np.sort(rng.choice(DAYS * DAY // 60, 12, replace=False)) * 60 + START:
            live = [
                a for a in np.flatnonzero((published <= time) & (published > time - DAY)) if a not in read
            ]
            slate = [*live[-NEWEST:], *rng.choice(live[:-NEWEST], SLATE_SIZE - NEWEST, replace=False)]
            device = rng.choice(["phone", "desktop", ""], p=[0.6, 0.3, 0.1])
            is_in_test = time >= TEST_START
            rate = 0.13 * keenness[user] * (REDESIGN_FACTOR if is_in_test and arm == "redesign" else 1)
            for position, article in enumerate(slate):
                factor = PREMIUM_FACTORS[subscribes[user]] if is_premium[article] else 1
                clicked = rng.random() < rate * appeal[article] * factor
                if clicked:
                    read.add(article)
                row = (f"u{user}", time, f"n{article}", position, int(clicked), subscribes[user], device)
                rows.append((*row, arm if is_in_test else ""))
    columns = ["user", "time", "item", "position", "clicked", "subscriber", "device", "arm"]
    events = pd.DataFrame(rows, columns=columns).assign(
        time=lambda frame: pd.to_datetime(frame.time, unit="s")
    )
    events.attrs["synthetic"] = True
    ids = [f"n{article}" for article in range(len(published))]
    items = pd.DataFrame(
        {
            "item": ids,
            "category": rng.choice(["news", "sport", "culture"], len(ids)),
            "published": pd.to_datetime(published, unit="s"),
            "premium": is_premium,
            "words": rng.integers(200, 2000, len(ids)),
        }
    )
    history = pd.DataFrame(
        {"user": np.repeat([f"u{user}" for user in range(users)], 3), "item": rng.choice(ids[:40], 3 * users)}
    )
    return events, items, history, dict(zip(ids, rng.normal(size=(len(ids), 4)), strict=True))


ATTRIBUTES = {"user_attributes": ["subscriber", "device"], "item_attributes": ["premium", "words"]}


class Newest:
    """Shows the newest articles. ``paywall`` is what a premium one loses for a non-subscriber, in hours of age."""

    def __init__(self, paywall=0.0, sport=0.0):
        self.paywall = paywall
        self.sport = sport

    def score(self, candidates, history):
        is_locked = candidates.premium & ~candidates.subscriber
        return (
            -candidates.age_hours - self.paywall * is_locked + self.sport * (candidates.category == "sport")
        )
