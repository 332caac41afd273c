"""Forecast a week's A/B test of a scikit-learn recommender that retrains daily.

python examples/own_recommender.py saved/mindsim
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDClassifier

import recbole_mindsim as rm


class ClickModel:
    """A logistic regression on a news's recent click rate and age, and on how much the reader likes its section."""

    def __init__(self) -> None:
        self.model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.002, random_state=0)
        self.read: Counter[tuple[str, str]] = Counter()
        self.rng = np.random.default_rng(0)

    def features(self, rows: pd.DataFrame, read: np.ndarray) -> np.ndarray:
        rate = (rows.clicks_24h + 1) / (rows.showings_24h + 15)
        return np.column_stack(
            [np.log(15 * rate), np.log1p(rows.age_hours) - 3, np.log1p(rows.times_shown), np.log1p(read)]
        )

    def read_before(self, rows: pd.DataFrame) -> np.ndarray:
        """How many news of each row's section its reader had clicked by the last retraining."""
        return np.array([self.read[pair] for pair in zip(rows.user, rows.category, strict=True)])

    def learn(self, events: pd.DataFrame) -> None:
        """The real log's earlier days come first, and then each simulated day."""
        earlier = events.groupby(["user", "category"]).clicked.cumsum() - events.clicked
        self.model.partial_fit(
            self.features(events, self.read_before(events) + earlier), events.clicked, classes=[0, 1]
        )
        clicks = events[events.clicked == 1]
        self.read.update(zip(clicks.user, clicks.category, strict=True))

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        noise = 0.1 * self.rng.standard_normal(len(candidates))  # so that new news gets a chance
        if not hasattr(self.model, "coef_"):
            return noise
        return np.asarray(
            self.model.decision_function(self.features(candidates, self.read_before(candidates))) + noise
        )


if __name__ == "__main__":
    result = rm.compare(sys.argv[1], {"popular": "popular", "mine": ClickModel}, days=7, retrain_hours=24)
    print(result)
    print(
        result.by_day.query("figure == 'clicks'").pivot(index="day", columns="policy", values="mean").round(2)
    )
