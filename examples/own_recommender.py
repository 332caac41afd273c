"""Forecast an A/B test of a scikit-learn recommender that retrains daily.

python examples/own_recommender.py saved/mindsim
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.linear_model import SGDClassifier

import recbole_mindsim as rm

PRIOR_SHOWINGS = 15  # an article starts as if it had had one click in so many showings
TYPICAL_LOG_AGE = 3  # about 20 hours
SCORE_NOISE = 0.1  # so that new articles get shown
USER_AND_SECTION = ["user", "category"]


class ClickModel:
    """Predicts clicks by logistic regression.

    Its features are an article's recent click-through rate, its age, how often the reader has been shown it, and the
    reader's earlier clicks in its section.
    """

    def __init__(self) -> None:
        self.model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.002, random_state=0)
        self.section_clicks = pd.DataFrame(dtype=float)  # a row for each user, and a column for each section
        self.rng = np.random.default_rng(0)

    def features(self, rows: pd.DataFrame, section_clicks: np.ndarray) -> np.ndarray:
        """Return [rows, 4]. Each feature is near 0 for a typical row, which helps gradient descent."""
        click_rate = (rows.clicks_24h.to_numpy() + 1) / (rows.showings_24h.to_numpy() + PRIOR_SHOWINGS)
        columns = [
            np.log(PRIOR_SHOWINGS * click_rate),
            np.log1p(rows.age_hours.to_numpy()) - TYPICAL_LOG_AGE,
            np.log1p(rows.times_shown.to_numpy()),
            np.log1p(section_clicks),
        ]
        return np.column_stack(columns)

    def known_section_clicks(self, rows: pd.DataFrame) -> np.ndarray:
        """Return how many articles of each row's section its reader had clicked by the last retraining."""
        users = self.section_clicks.index.get_indexer(rows.user.to_numpy())
        sections = self.section_clicks.columns.get_indexer(rows.category.to_numpy())
        is_known = (users >= 0) & (sections >= 0)
        clicks = np.zeros(len(rows))
        clicks[is_known] = self.section_clicks.to_numpy()[users[is_known], sections[is_known]]
        return clicks

    def learn(self, events: pd.DataFrame) -> None:
        """Train on ``events``. The site passes the real log's earlier days first, and then each simulated day."""
        clicks = events.groupby(USER_AND_SECTION).clicked
        # A row's own click must stay out of its features.
        earlier_in_events = clicks.cumsum() - events.clicked
        section_clicks = self.known_section_clicks(events) + earlier_in_events
        self.model.partial_fit(self.features(events, section_clicks), events.clicked, classes=[0, 1])
        self.section_clicks = self.section_clicks.add(clicks.sum().unstack(), fill_value=0).fillna(0)

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        """Return a noisy logit for each row of ``candidates``, or only the noise before the first training."""
        noise = SCORE_NOISE * self.rng.standard_normal(len(candidates))
        is_trained = hasattr(self.model, "coef_")
        if not is_trained:
            return noise
        features = self.features(candidates, self.known_section_clicks(candidates))
        return np.asarray(self.model.decision_function(features) + noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a simulator")
    parser.add_argument("--days", type=float, help="of the test; by default the log's last, up to seven")
    arguments = parser.parse_args()

    policies = {"popular": "popular", "mine": ClickModel}
    result = rm.compare(arguments.run, policies, days=arguments.days, retrain_hours=24)
    print(result)
    daily_clicks = result.by_day.query("figure == 'clicks'")
    print(daily_clicks.pivot(index="day", columns="policy", values="mean").round(2))


if __name__ == "__main__":
    main()
