"""This module chooses a trial's settings with Optuna's TPE sampler, through Ray Tune's ``OptunaSearch``.

A choice in a search space may itself be a list, which Optuna does not accept. So Optuna works on *points*: settings
in which each choice is replaced by its index in the list of choices.

A ``Space`` maps each setting's name to its ``Values``: a list of choices, or a range as a dict with one item, such as
``{"loguniform": (low, high)}``.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.studies.tune.space import Space, Values, is_within, round_within

_RANDOM_STARTUP_TRIALS = 5
"""TPE samples at random until it has this many results. Optuna's default of 10 would be most of a search."""


def require_optuna() -> None:
    """Raise an ``InputError`` if Optuna, an optional dependency, is not installed."""
    if not find_spec("optuna"):
        raise InputError(
            'search_alg=optuna needs Optuna. Install this package with its extra: pip install ".[optuna]".'
        )


def suggest(
    space: Space, seed: int, trial: int, results: list[tuple[dict[str, Any], float]]
) -> dict[str, Any]:
    """Return the settings for trial number ``trial``, given the settings and score of each earlier one in ``results``.

    The searcher is built anew at each call, so that a search can resume without a pickle of it.
    """
    import optuna
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    domains = {key: _ray_domain(values) for key, values in space.items()}
    trial_seed = int(np.random.SeedSequence([seed, trial]).generate_state(1)[0])
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_STARTUP_TRIALS, seed=trial_seed)
    searcher = OptunaSearch(
        OptunaSearch.convert_search_space(domains), metric="score", mode="max", sampler=sampler
    )
    for settings, score in results:
        if is_within(space, settings):
            searcher.add_evaluated_point(_settings_to_point(space, settings), score)
    return _point_to_settings(space, searcher.suggest(str(trial)))


def _ray_domain(values: Values) -> Any:
    """Return Ray Tune's distribution for one setting: over the indices of its choices, or over its range."""
    from ray import tune

    if isinstance(values, list):
        return tune.choice(range(len(values)))
    ((distribution, bounds),) = values.items()
    return getattr(tune, distribution)(*bounds)  # This is tune.uniform or tune.loguniform.


def _settings_to_point(space: Space, settings: dict[str, Any]) -> dict[str, Any]:
    """Return ``settings`` as a point for Optuna."""
    return {
        key: values.index(settings[key]) if isinstance(values, list) else settings[key]
        for key, values in space.items()
    }


def _point_to_settings(space: Space, point: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that Optuna's ``point`` stands for, with numbers from a range rounded."""
    settings = {}
    for key, values in space.items():
        if isinstance(values, list):
            settings[key] = values[point[key]]
        else:
            (bounds,) = values.values()
            # This keeps three significant digits, and stays within the range.
            settings[key] = round_within(point[key], bounds)
    return settings
