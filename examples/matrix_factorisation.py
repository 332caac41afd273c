"""Forecast an A/B test of a matrix factorisation from the library implicit, which returns its own lists.

pip install implicit
python examples/matrix_factorisation.py saved/mindsim
"""

import argparse

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

import recbole_mindsim as rm

LIST_LENGTH = 30  # more than a slate, since the site skips what a reader has read


class Factorisation:
    """Alternates between the factorisation's choices and the most clicked articles, which include the new ones."""

    def __init__(self, factors: int = 16) -> None:
        self.factors = factors
        self.clicks = pd.DataFrame({"user": [], "item": []})
        self.users = pd.Index([])
        self.items = pd.Index([])

    def learn(self, events: pd.DataFrame, history: pd.DataFrame) -> None:
        """Factorise all clicks so far. ``history`` adds those from before the log."""
        new_clicks = events.loc[events.clicked == 1, ["user", "item"]]
        self.clicks = pd.concat([self.clicks, new_clicks, history[["user", "item"]]]).drop_duplicates()
        rows, self.users = pd.factorize(self.clicks.user)
        columns, self.items = pd.factorize(self.clicks.item)
        self.matrix = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
        self.model = AlternatingLeastSquares(self.factors, iterations=8, random_state=0, num_threads=1)
        self.model.fit(self.matrix, show_progress=False)

    def recommend(
        self, requests: pd.DataFrame, items: pd.DataFrame, history: pd.DataFrame
    ) -> list[list[str]]:
        """Return a list of ids for each row of ``requests``, from the live ``items``."""
        click_rates = (items.clicks_24h + 1) / (items.showings_24h + 10)
        popular = items.item[click_rates.nlargest(LIST_LENGTH).index].tolist()
        lists = [popular] * len(requests)

        rows = self.users.get_indexer(requests.user)
        known_requests = np.flatnonzero(rows >= 0)
        live_columns = np.flatnonzero(self.items.isin(items.item))
        if len(known_requests) and len(live_columns):
            known_rows = rows[known_requests]
            count = min(LIST_LENGTH, len(live_columns))
            best, _ = self.model.recommend(known_rows, self.matrix[known_rows], count, items=live_columns)
            for request, columns in zip(known_requests, best, strict=True):
                alternating = [
                    item for pair in zip(self.items[columns], popular, strict=False) for item in pair
                ]
                lists[request] = list(dict.fromkeys(alternating + popular))
        return lists


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a simulator")
    parser.add_argument("--days", type=float, help="of the test; by default the log's last, up to seven")
    parser.add_argument("--replications", type=int, default=10)
    arguments = parser.parse_args()

    policies = {"logged": "logged", "factorisation": Factorisation}
    print(rm.compare(arguments.run, policies, days=arguments.days, replications=arguments.replications))


if __name__ == "__main__":
    main()
