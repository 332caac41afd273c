"""Plays every arm of an A/B test in every replication, on this machine's cores or on Ray."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tqdm import tqdm

from recbole_mindsim.core.processes import map_on_cores
from recbole_mindsim.core.workers import Workers

Result = TypeVar("Result")


def play_all(
    play: Callable[[Any, str, int], Result],
    experiment: Any,
    labels: Iterable[str],
    replication_count: int,
    workers: Workers,
    show_progress: bool,
) -> dict[str, list[Result]]:
    """Return, for each arm's label, the result of ``play(experiment, label, number)`` for each replication's number."""
    results: dict[str, list[Result]] = {label: [] for label in labels}
    calls = [(label, number) for number in range(replication_count) for label in results]
    if workers.on_ray:
        shared = workers.put(experiment)
        getters = workers.map(play, [(shared, *arguments) for arguments in calls])
        played: Iterable[Result] = (get_result() for get_result in getters)
    else:
        played = map_on_cores(play, experiment, calls)
    progress = tqdm(played, "Comparing", len(calls), unit=" plays", disable=not show_progress, leave=False)
    for (label, _), result in zip(calls, progress, strict=True):
        results[label].append(result)
    return results
