"""Section 4.3 of the paper: generated users on the lists of their nearest real held-out users."""

import copy
from collections import defaultdict

import numpy as np
from sklearn.manifold import TSNE

from recbole_mindsim.data.log import DAY
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.replay import borrow_lists, shuffled, simulated_labels
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.sinkhorn import sinkhorn
from recbole_mindsim.studies.fidelity.study import Study

MOST_SAMPLES = 20_000
_DRAWN = 500
_OWN, _BLIND = "The simulator", "Blind to popularity"


def check_likeness(study: Study, ablations: dict[str, Study], rng: np.random.Generator) -> Findings:
    """The real clicks of half the users are the target. All else is on the lists of the other half."""
    log, vectors = study.data.log, unit(study.data.news_vectors)
    if study.user_count(study.rows) < ENOUGH:
        return Findings()
    largest = min(MOST_SAMPLES, int(0.4 * log.clicks.lengths[study.rows].sum()))
    sizes = [largest >> halvings for halvings in (3, 2, 1, 0) if largest >> halvings >= 10]
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    enough_users = int(1.5 * largest * study.user_count(study.rows) / log.clicks.lengths[study.rows].sum())
    simulators = {_OWN: study, _BLIND: study.without_popularity()} | ablations
    for _ in range(20 if largest < 1000 else 3):
        half = study.halves(study.rows, rng)
        target, others = log.clicks.take(study.rows[half]).values, study.rows[~half]
        clicked = {"Real readers": log.clicks.take(others).values}
        data = copy.copy(study.data)  # in which the target's own clicks make no news popular
        counted = log.time >= log.time[study.rows].min() - DAY
        counted[study.rows[half]] = False
        data.traffic = Traffic(log, not data.settings.earlier_clicks, counted)
        data.signals = copy.copy(data.signals)
        data.signals.traffic = data.traffic
        for name, own in simulators.items():
            users = own.simulator.new_users(max(enough_users, 2 * _DRAWN), rng)
            lists = borrow_lists(users.vectors, own.readers.vectors, data, others, rng)
            labels = simulated_labels(own.simulator, data, users, lists, rng)
            news = log.candidates.take(lists.rows).values
            clicked[name] = news[labels.values == 1]
            if own is study:
                clicked["Random clicks"] = news[shuffled(labels, rng).values == 1]
        for size in sizes:
            aim = vectors[np.resize(rng.permutation(target), size)]
            for name, news in clicked.items():
                values[name][size].append(sinkhorn(aim, vectors[np.resize(rng.permutation(news), size)]))

    def spread(draws: list[float]) -> intervals.Estimate:
        return intervals.from_draws(np.mean(draws), draws)

    curves = {name: [spread(by_size[size]) for size in sizes] for name, by_size in values.items()}
    suffixes = {_OWN: "", _BLIND: "_without_appeal", "Real readers": "_real", "Random clicks": "_trivial"}
    figures = {}
    for name, by_size in values.items():
        suffix = suffixes.get(name, "_" + name.lower().replace(" ", "_"))
        figures[f"sinkhorn{suffix}"] = curves[name][-1]
        if suffix:
            figures[f"sinkhorn{suffix}_minus_mindsim"] = spread(
                np.subtract(by_size[largest], values[_OWN][largest]).tolist()
            )
    real_users = study.readers.vectors[np.unique(log.reader[study.rows])]
    maps = {
        "User vectors": _map(real_users, study.simulator.new_users(_DRAWN, rng).vectors, rng),
        "Clicked news": _map(vectors[target], vectors[clicked[_OWN]], rng),
    }
    return Findings(figures, extras={"sinkhorn": (sizes, curves), "maps": maps})


def _map(real: np.ndarray, simulated: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """t-SNE of equally many of both."""
    count = min(_DRAWN, len(real), len(simulated))
    both = np.concatenate([rng.permutation(each)[:count] for each in (real, simulated)])
    return np.split(
        TSNE(perplexity=min(30, count), max_iter=500, init="random", random_state=0).fit_transform(both), 2
    )
