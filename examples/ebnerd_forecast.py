"""Go from EB-NeRD's files to a forecast against the log's own recommender, for subscribers and for the others.

python examples/ebnerd_forecast.py ebnerd_demo saved/ebnerd
"""

import argparse
from pathlib import Path

import pandas as pd

import recbole_mindsim as rm


class MindsThePaywall:
    """Shows what others have just clicked, but seldom a premium article to a reader who cannot open it."""

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> pd.Series:
        """Return each candidate's recent click-through rate, less for a repeat or behind the paywall."""
        click_rate = (candidates.clicks_1h + 1) / (candidates.showings_1h + 10)
        is_locked = candidates.premium & ~candidates.is_subscriber
        return (
            click_rate / (1 + candidates.times_shown) / (1 + candidates.age_hours / 12) / (1 + 3 * is_locked)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", help="EB-NeRD's folder or zip")
    parser.add_argument("run", type=Path, help="the simulator's folder; it is trained if it is not there yet")
    arguments = parser.parse_args()

    if not (arguments.run / "result.json").exists():
        rm.train("MINDSim", arguments.dataset, output=arguments.run, config_files="ebnerd")
    policies = {"today": "logged", "paywall-aware": MindsThePaywall, "random": "random"}
    result = rm.compare(arguments.run, policies, segments="is_subscriber")
    print(result)
    clicks = result.table.query("figure == 'clicks' and policy != 'today' and segment.str.contains('=')")
    print(clicks[["policy", "segment", "gain", "gain_low", "gain_high"]].round(2).to_string(index=False))
    print(f"Forward {result['output']}/report.html")


if __name__ == "__main__":
    main()
