"""Do a site's readers spread their attention as real ones do?

    python benchmarks/site_real.py RUN

The test days' lists are replayed, with appeal from earlier events alone. Then the same readers run free on the site.
"""

import sys
import tempfile

import numpy as np
from scipy.stats import variation

import recbole_mindsim as rm
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.replay import Borrowed, popularity_logits, shuffled, simulated_labels
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.site_tally import gini

run, rng = rm.load(sys.argv[1]), np.random.default_rng(0)
simulator, data = load_simulator(run), run.restore(run.own_split())[1]
log, rows = data.log, data.split.rows("test")
rows = rows[np.lexsort((log.time[rows], log.reader[rows]))]
(readers, user), lists = np.unique(log.reader[rows], return_inverse=True), log.candidates.take(rows)
news, owner, real = lists.values, user[lists.owners()], log.labels.take(rows)

appeal = popularity_logits(simulator, data, news[:, None], log.time[rows][lists.owners()])[:, 0]
ranks = np.empty(len(news), int)
ranks[lists.order(-appeal - rng.gumbel(size=len(news)))] = positions(lists.lengths)
clicks = {
    "simulated": simulated_labels(
        simulator, data, logged_users(simulator.user_model, data, readers), Borrowed(user, rows), rng
    ).values,
    "by appeal alone": ranks < real.sums()[lists.owners()],
    "at random": shuffled(real, rng).values,
}


def figures(clicked: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``weights`` count each reader."""
    shown = np.bincount(news, weights[owner])
    ours, theirs = (np.bincount(news, weights[owner] * own) for own in (clicked, real.values))
    often = np.bincount(news) >= 100
    cells, shape = owner * (log.topics.max() + 1) + log.topics[news], (len(readers), log.topics.max() + 1)
    mixes = [unit(np.bincount(cells, own, np.prod(shape)).reshape(shape)) for own in (clicked, real.values)]
    rates = np.corrcoef(ours[often] / shown[often], theirs[often] / shown[often])[0, 1]
    return np.array(
        [
            rates,
            np.average((mixes[0] * mixes[1]).sum(axis=1), weights=weights),
            gini(ours[shown > 0]) - gini(theirs[shown > 0]),
        ]
    )


weights = np.vstack([np.ones(len(readers)), rng.poisson(1, (100, len(readers)))])
found = {name: np.array([figures(own, each) for each in weights]) for name, own in clicks.items()}
found["simulated, less by appeal"] = found["simulated"] - found["by appeal alone"]
print(
    "The correlation of articles' click rates; the cosine of each reader's sections; the Gini less the real one"
)
for name, own in found.items():
    print(f"{name:26}", *(f"{intervals.around(column[0], column[1:].std(), np.inf):.3f}" for column in own.T))
print(f"The real Gini is {gini(np.bincount(news, real.values)[np.bincount(news) > 0]):.3f}")

logged = simulator.period("test").requests
with tempfile.TemporaryDirectory() as folder:
    free = rm.compare(run, "random,popular", days=logged.days, output=folder, show_progress=False).readers
totals = {"real": logged.totals("clicks", logged.days)} | {
    name: own.to_numpy() for name, own in free[free.clicks > 0].groupby("policy").clicks
}
for name, own in totals.items():
    spread = intervals.from_draws(variation(own), variation(rng.choice(own, (300, len(own))), axis=1))
    print(f"{name}: {own.mean():.1f} clicks a reader who clicks, with a deviation of {spread:.2f} of that")
