"""Reproduce section 4.3 of the MINDSim paper, which compares generated users' clicks with real ones.

Each generated user is shown the impressions of the nearest real held-out user. The articles that they click are then
compared with really clicked articles, by the Sinkhorn divergence and in t-SNE plots.

``study.rows`` are the held-out impressions, and ``study.readers`` holds every logged reader with their user vector.
A simulator's ``new_users`` are generated ones or, if it has none, logged training users.
"""

import copy
from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.manifold import TSNE

from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.data.log import DAY
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.borrowed_lists import borrow_lists, shuffled, simulated_labels
from recbole_mindsim.simulator.hidden_states import with_filtered_states
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.sinkhorn import sinkhorn
from recbole_mindsim.studies.fidelity.study import Study

MOST_SAMPLES = 20_000
"""A divergence is computed between samples of at most this many clicks."""
_MIN_SAMPLE_SIZE = 10
_MAX_SAMPLED_SHARE = 0.4
"""The largest sample takes at most this share of the held-out clicks, since each half of the users has about half."""
_USER_SURPLUS = 1.5
"""This many times as many users are simulated as would fill the largest sample at the real rate of clicks."""

# Small samples are noisy and cheap, so they get more replications.
_LARGE_SAMPLE_SIZE = 1000
_SMALL_SAMPLE_REPLICATIONS = 20
_LARGE_SAMPLE_REPLICATIONS = 3

_DRAWN = 500
"""A t-SNE plot shows at most this many real points, and as many simulated ones."""
_MAX_PERPLEXITY = 30

# These are the sources of clicks, as the report names them.
_SIMULATOR = "The simulator"
_WITHOUT_POPULARITY = "Blind to popularity"
_REAL = "Real readers"
_RANDOM = "Random clicks"
_FIGURE_SUFFIXES = {
    _SIMULATOR: "",
    _WITHOUT_POPULARITY: "_without_appeal",
    _REAL: "_real",
    _RANDOM: "_trivial",
}

_Divergences = dict[str, dict[int, list[float]]]
"""For each source of clicks and each sample size, this holds one divergence from each replication."""


def check_likeness(study: Study, ablations: dict[str, Study], rng: np.random.Generator) -> Findings:
    """Measure how far the articles that each source clicks are from really clicked ones. There is no verdict.

    Each replication splits the held-out users in half at random. The real clicks of one half are the target. Every
    source clicks on the impressions of the other half: its real readers, the simulator, random clicks, the simulator
    without popularity, and the ``ablations``. Those are studies of MINDSim trained without one of its parts, by name.
    """
    log = study.data.log
    article_vectors = unit(study.data.news_vectors)
    user_count = study.user_count(study.rows)
    if user_count < MIN_HELD_OUT_USERS:
        return Findings()
    click_count = log.clicks.lengths[study.rows].sum()
    largest_size = min(MOST_SAMPLES, int(_MAX_SAMPLED_SHARE * click_count))
    sample_sizes = [largest_size // divisor for divisor in (8, 4, 2, 1)]
    sample_sizes = [size for size in sample_sizes if size >= _MIN_SAMPLE_SIZE]
    users_needed = int(_USER_SURPLUS * largest_size * user_count / click_count)
    simulated_user_count = max(users_needed, 2 * _DRAWN)
    is_large_sample = largest_size >= _LARGE_SAMPLE_SIZE
    replications = _LARGE_SAMPLE_REPLICATIONS if is_large_sample else _SMALL_SAMPLE_REPLICATIONS

    divergences: _Divergences = defaultdict(lambda: defaultdict(list))
    for _ in range(replications):
        is_target = study.random_half(study.rows, rng)
        target_clicks = log.clicks.take(study.rows[is_target]).values
        clicks_by_source = _clicks_on_other_half(study, ablations, is_target, simulated_user_count, rng)
        for size in sample_sizes:
            target_sample = article_vectors[_sample(target_clicks, size, rng)]
            for source, clicks in clicks_by_source.items():
                source_sample = article_vectors[_sample(clicks, size, rng)]
                divergences[source][size].append(sinkhorn(target_sample, source_sample))

    curves = {}
    for source, by_size in divergences.items():
        curves[source] = [_mean_and_range(by_size[size]) for size in sample_sizes]

    real_user_vectors = study.readers.vectors[np.unique(log.reader[study.rows])]
    simulated_user_vectors = study.simulator.new_users(_DRAWN, rng).vectors
    user_map = _joint_tsne(real_user_vectors, simulated_user_vectors, rng)
    # This plot uses the clicks of the last replication.
    click_map = _joint_tsne(
        article_vectors[target_clicks], article_vectors[clicks_by_source[_SIMULATOR]], rng
    )
    extras = {
        "sinkhorn": (sample_sizes, curves),
        "maps": {"User vectors": user_map, "Clicked news": click_map},
    }
    return Findings(_divergence_figures(divergences, largest_size), extras=extras)


def _clicks_on_other_half(
    study: Study,
    ablations: dict[str, Study],
    is_target: np.ndarray,
    user_count: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return the numbers of the articles that each source clicks on the held-out impressions outside the target half.

    ``is_target`` is a mask over ``study.rows``. Each simulator generates ``user_count`` users, who are shown the
    impressions of their nearest real reader. Random clicks are the main simulator's, shuffled within each impression.
    """
    log = study.data.log
    rows = study.rows[~is_target]
    data = _without_target_in_popularity(study, study.rows[is_target])

    def without_target_in_appeal(variant: Study) -> Study:
        """Return ``variant`` with hidden appeals that only the impressions of ``data`` have revealed."""
        return replace(variant, simulator=with_filtered_states(variant.simulator, data, rows))

    variants = {_SIMULATOR: without_target_in_appeal(study), _WITHOUT_POPULARITY: study.without_popularity()}
    variants |= {name: without_target_in_appeal(ablation) for name, ablation in ablations.items()}
    clicks_by_source = {_REAL: log.clicks.take(rows).values}
    for source, variant in variants.items():
        users = variant.simulator.new_users(user_count, rng)
        # ``borrowed.rows`` lists the impressions that are shown, and ``labels`` has a 0 or 1 for each candidate.
        borrowed = borrow_lists(users.vectors, variant.readers.vectors, data, rows, rng)
        labels = simulated_labels(variant.simulator, data, users, borrowed, rng)
        candidates = log.candidates.take(borrowed.rows).values
        clicks_by_source[source] = candidates[labels.values == 1]
        if source == _SIMULATOR:
            clicks_by_source[_RANDOM] = candidates[shuffled(labels, rng).values == 1]
    return clicks_by_source


def _without_target_in_popularity(study: Study, target_rows: np.ndarray) -> NewsDataset:
    """Return a shallow copy of the study's data in which the impressions ``target_rows`` make no article popular.

    Otherwise, the target's clicks would leak to the simulator through its popularity signals and its hidden appeals.
    The copy's ``rows`` are the impressions that still count.
    """
    log = study.data.log
    # Showings and clicks are counted over one day at most, so older impressions are left out too.
    is_counted = log.time >= log.time[study.rows].min() - DAY
    is_counted[target_rows] = False
    data = study.data.only(np.flatnonzero(is_counted))
    # Without the setting ``earlier_clicks``, no model may see held-out clicks, so the traffic counts no clicks.
    labels_hidden = not data.settings.earlier_clicks
    data.traffic = Traffic(log, labels_hidden, counted=is_counted)
    data.traffic.first_shown = study.data.traffic.first_shown  # so that the articles keep their ages
    # ``signals`` computes the response networks' inputs, and has its own reference to the traffic.
    data.signals = copy.copy(data.signals)
    data.signals.traffic = data.traffic
    return data


def _sample(articles: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return ``size`` random entries of ``articles``, repeating entries only if there are too few."""
    return np.resize(rng.permutation(articles), size)


def _divergence_figures(divergences: _Divergences, sample_size: int) -> dict[str, Estimate]:
    """Return each source's divergence at ``sample_size``, and its paired difference from the main simulator's."""
    figures = {}
    for source, by_size in divergences.items():
        ablation_suffix = "_" + source.lower().replace(" ", "_")
        suffix = _FIGURE_SUFFIXES.get(source, ablation_suffix)
        figures[f"sinkhorn{suffix}"] = _mean_and_range(by_size[sample_size])
        if source != _SIMULATOR:
            differences = np.subtract(by_size[sample_size], divergences[_SIMULATOR][sample_size])
            figures[f"sinkhorn{suffix}_minus_mindsim"] = _mean_and_range(differences.tolist())
    return figures


def _mean_and_range(replicates: list[float]) -> Estimate:
    """Return the mean of ``replicates``, with their middle 95% as its interval."""
    return intervals.from_draws(np.mean(replicates), replicates)


def _joint_tsne(real: np.ndarray, simulated: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Embed equally many ``real`` and ``simulated`` vectors [vectors, dim] together with t-SNE.

    The result holds the real points and then the simulated points, each of the shape [points, 2].
    """
    count = min(_DRAWN, len(real), len(simulated))
    vectors = np.concatenate([rng.permutation(real)[:count], rng.permutation(simulated)[:count]])
    tsne = TSNE(perplexity=min(_MAX_PERPLEXITY, count), max_iter=500, init="random", random_state=0)
    with limited_to(1):  # its steps are too short to share
        return np.split(tsne.fit_transform(vectors), 2)
