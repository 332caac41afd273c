"""Do simulated readers mind the paywall as real ones do?

    python benchmarks/premium_clicks.py RUN

RUN is a simulator that was trained with EB-NeRD's attributes. Its readers are shown the real lists of the test days,
and know only earlier events. The figure is the click-through rate of premium articles over that of free ones.
"""

import numpy as np
from command_line import make_parser

import recbole_mindsim as rm
from recbole_mindsim.data.log import item_attributes_of
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator.intervals import Estimate, by_user
from recbole_mindsim.simulator.replay import click_shares, fewest_clicks
from recbole_mindsim.studies.fidelity.study import WHOLE_LIST, Study


def premium_ratio(clicks: np.ndarray, is_premium: np.ndarray, users: np.ndarray) -> Estimate:
    """Return the premium articles' click-through rate over the free ones'. Each array has an entry for a candidate."""
    premium_rate = by_user(clicks[is_premium], users[is_premium])
    free_rate = by_user(clicks[~is_premium], users[~is_premium])
    return premium_rate.over(free_rate)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--draws", type=int, default=2, help="of the simulated clicks on each list")
    arguments = parser.parse_args()

    run = rm.load(arguments.run)
    study = Study.of(run, run.training_split(), "test")
    data = study.data
    log = data.log
    rng = np.random.default_rng(0)
    lists = draw_subslates(log, study.rows, WHOLE_LIST, rng)
    simulated = click_shares(
        study.simulator, data, study.readers, lists, arguments.draws, rng, min_clicks=fewest_clicks(data)
    )

    coders = study.simulator.catalogue.coders
    rows = lists.rows[lists.news.owners()]  # each candidate's impression
    is_subscriber = coders.users.typed(log.user_attributes)["is_subscriber"][rows]
    is_premium = coders.items.typed(item_attributes_of(log.news))["premium"][lists.news.values - 1]
    for group, in_group in {"Subscribers": is_subscriber, "Other readers": ~is_subscriber}.items():
        for source, clicks in {"real": lists.labels.values, "simulated": simulated.values}.items():
            ratio = premium_ratio(clicks[in_group], is_premium[in_group], log.user[rows][in_group])
            print(f"{group}, {source}: {ratio:.2f}")


if __name__ == "__main__":
    main()
