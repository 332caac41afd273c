"""A trial's settings from Optuna's TPE, through Ray Tune's ``OptunaSearch``."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.studies.tune.space import Space, rounded


def require_optuna() -> None:
    if not find_spec("optuna"):
        raise InputError(
            'search_alg=optuna needs Optuna. Install this package with its extra: pip install ".[optuna]".'
        )


def suggest(
    space: Space, seed: int, trial: int, results: list[tuple[dict[str, Any], float]]
) -> dict[str, Any]:
    """Given the settings and scores so far. The searcher is made anew, so a search resumes without its pickle."""
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # A choice may be a list, which Optuna does not take, so it chooses a place among them.
    domains = {
        key: tune.choice(range(len(values))) if isinstance(values, list) else _domain(tune, values)
        for key, values in space.items()
    }
    own_seed = int(np.random.SeedSequence([seed, trial]).generate_state(1)[0])
    sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=own_seed)  # its own 10 is most of a search
    searcher = OptunaSearch(OptunaSearch.convert_search_space(domains), "score", "max", sampler=sampler)
    for settings, score in results:
        if (point := _point(space, settings)) is not None:
            searcher.add_evaluated_point(point, score)
    point = searcher.suggest(str(trial))
    return {
        key: values[point[key]] if isinstance(values, list) else rounded(point[key], *values.values())
        for key, values in space.items()
    }


def _domain(tune: Any, values: dict[Any, tuple[float, float]]) -> Any:
    ((kind, ends),) = values.items()
    return getattr(tune, kind)(*ends)


def _point(space: Space, settings: dict[str, Any]) -> dict[str, Any] | None:
    """None if ``settings`` lie outside the space, as the untuned ones may."""
    point = {}
    for key, values in space.items():
        if isinstance(values, list):
            if settings[key] not in values:
                return None
            point[key] = values.index(settings[key])
        else:
            ((low, high),) = values.values()
            if settings[key] is None or not low <= settings[key] <= high:
                return None
            point[key] = settings[key]
    return point
