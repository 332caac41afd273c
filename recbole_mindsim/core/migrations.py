"""The one place that knows what earlier releases stored.

Each function takes the plain dicts and arrays of a stored thing, of any format, and returns today's form. Its caller
then checks that as it checks a new one. Format 1 is commit 8286bb8's, format 2 is b817573's,
and format 3 is 3709d7a's.
"""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
import yaml

from recbole_mindsim.core.bundled import SAMPLE
from recbole_mindsim.core.storage import digest

Arrays = dict[str, np.ndarray]

_FIRST_SAMPLE = SAMPLE.with_name("synthetic-sample")
_FIRST_SAMPLE_FINGERPRINT = "c8d48fb0d0b5ba6972868016dc641c28"
_IN_EVERY_CONFIG = {"reproducibility", "unclicked_news", "finetune_learning_rate", "simulated_clicks", "topk"}
_AS_FORMAT_1 = {"text_pooling": "mean", "day_start": 0}
"""Format 1 pooled every text model by the mean, and cut every log at its last two midnights."""
_AS_FORMAT_3 = {"normalize_log": False}
"""Formats 1 to 3 kept a plain log in the order of its rows, and ids and categories as they were spelled."""
_ADDED_SINCE_FORMAT_2: dict[str, Any] = _AS_FORMAT_3 | {
    "shown_values": [],
    "bad_rows": "refuse",
    "units": {},
    "list_gap": 0,
    "skip_checks": [],
    "context_width": 32,
    "augmentation": "validated",
}
_ADDED_SINCE_FORMAT_1 = (
    _AS_FORMAT_1
    | _ADDED_SINCE_FORMAT_2
    | {
        "build_simulator": False,
        "context": False,
        "encoding": None,
        "click_values": [],
        "missing_items": "refuse",
        "news_vectors": None,
        "inner_dropout": 0.0,
        "entity_attention": None,
    }
)
_EFFECTS: dict[str, dict[str, tuple[int, ...]]] = {
    "clicks": dict.fromkeys(
        ("read by this reader", "likeness to its list", "clicks on its topic lately"), ()
    ),
    "staying": {
        "empty slates, last slate": (),
        "clicks, last slate": (1, 5, 1),
        "length by text, last slate": (-6, 6),
        "length by readers, last slate": (-6, 6),
        "own seconds, last slate": (),
    },
    "returning": {
        f"{name}, this visit": (-6, 6) for name in ("clicks", "length by text", "length by readers")
    },
}
"""The input that each effect of format 2 was of, with its bounds and its zero."""
_FILES_OF_FORMAT_1 = ("model.safetensors", "projection.safetensors", "vocabularies.json")
_CHOICE_OF_FORMAT_1 = {
    "stop.by_user.weight": "stop_by_state",
    "stop.by_situation": "stop_curve",
    "stop.linear": "stop_line",
    "stop.sharpness": "sharpness",
    "stop.log_repeat_penalty": "log_repeat_penalty",
}


def settings(values: dict[str, Any]) -> dict[str, Any]:
    """Of a config file, a search or a checkpoint. Format 2 added ``data_rules``, and format 3 has ``day_start``."""
    values = dict(values)
    is_whole = values.keys() >= _IN_EVERY_CONFIG
    is_whole_format_1 = is_whole and "day_start" not in values
    if (is_whole and "cache_dir" not in values) or values.get("data_rules") == 1:  # no run stores cache_dir
        values = _AS_FORMAT_3 | values
    if "data_rules" in values and values.get("context"):  # it was a weighted sum
        values.setdefault("context_width", 0)
    if "data_rules" in values or is_whole_format_1:
        if values.get("simulated_users"):
            values.setdefault("augmentation", "pooled")
        elif values.get("simulated_clicks") == "sampled":  # the default then, which did nothing here
            values["simulated_clicks"] = None
    if values.pop("data_rules", 1 if is_whole_format_1 else 2) == 2:
        return values
    if values.get("dataset", "") is None:
        values["dataset"] = str(_FIRST_SAMPLE)
    return _AS_FORMAT_1 | values


def run_result(result: dict[str, Any], folder: Path) -> dict[str, Any]:
    """``result.json``. Format 1 kept no digests, so its files are listed with none."""
    dataset = {"text": True} | result["dataset"]
    if not dataset["path"] and dataset["fingerprint"] == _FIRST_SAMPLE_FINGERPRINT:
        dataset["path"] = str(_FIRST_SAMPLE)
    if result["format"] > 1:
        return result | {"dataset": dataset}
    is_simulator = (folder / "simulator.safetensors").is_file() and not result["own_model"]
    files = _FILES_OF_FORMAT_1 + ("simulator.safetensors", "news.parquet") * is_simulator
    return result | {
        "dataset": dataset,
        "files": dict.fromkeys(files),
        "trained_with": {},
        "cuts": {},
        "pooling": {},
    }


def history_cut(log: Any) -> float:
    """Formats 1 and 2 did not store it. It came after a quarter of the time of the whole ``log``'s first part."""
    times = log.time[~log.in_dev & (True if log.in_valid is None else ~log.in_valid)]
    return float(times.min() + np.ptp(times) / 4)


def weights(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a run or a checkpoint. Format 1 kept MINDSim's choice model among them."""
    has_choice = "stop.by_buzz" in stored
    return {name: value for name, value in stored.items() if not (has_choice and name.startswith("stop."))}


def simulator(
    result: dict[str, Any],
    read: Callable[[str], Arrays],
    sample_users: Callable[[int], Arrays],
    blank_response: Arrays,
    inputs: Sequence[str],
) -> tuple[Arrays, Arrays]:
    """Its arrays, and the weights of its choice and response models.

    ``read`` gives the arrays in a file of the run, and ``sample_users`` those of so many users of its GAN.
    ``blank_response`` holds the weights of an untrained response model, which has those ``inputs``.
    """
    arrays, version = read("simulator.safetensors"), result["format"]
    choice = read("behaviour.safetensors") if version > 1 else _first_choice(read("model.safetensors"))
    for split in [name.removesuffix(".times") for name in arrays if name.endswith(".times")]:
        if (
            version == 1
        ):  # It kept no popularity beside the appeal, and the lengths of the training lists alone.
            arrays[f"{split}.signals"] = np.zeros((*arrays[f"{split}.news"].shape, 12), np.float16)
            arrays[f"{split}.list_lengths"] = arrays["list_lengths"]
            arrays[f"{split}.user_numbers"] = np.zeros(len(arrays[f"{split}.users"]), np.int64)
        elif version == 2:
            clicks = np.log1p(arrays.pop(f"{split}.recent_counts")[1]).astype(np.float16)
            shared = arrays.pop(f"{split}.shared_signals")
            # The last hour stands in for the last ten minutes and for the site's traffic.
            added = (
                shared[..., 0],
                np.log1p(np.expm1(shared[..., 3]) / 6),
                shared[..., 3],
                np.full_like(clicks, -3),
            )
            arrays[f"{split}.signals"] = np.dstack([shared, clicks, *added])
    if version == 1:  # It generated its users anew for each environment.
        arrays |= sample_users(10_000)
    if version < 3:
        choice |= _effects_as_response(arrays, choice, blank_response, inputs)
    if version < 4:
        arrays["generated.has_held_out_users"] = np.array(["generated.failed" in arrays])
        likes = arrays.pop("generated.likes", ())  # Each generated user had the habits of one training user.
        if len(likes) and "train.habits" in arrays:
            arrays |= {
                f"generated.{name}": arrays[f"train.{name}"][likes] for name in ("habits", "pace", "spread")
            }
    return arrays, choice


def _effects_as_response(arrays: Arrays, choice: Arrays, blank: Arrays, inputs: Sequence[str]) -> Arrays:
    """Formats 1 and 2 had single effects, which are taken out here. They become slopes, beside layers of zeros."""
    response = {name: own.copy() for name, own in blank.items()}
    slopes = {"clicks": choice.pop("effect_weights", np.zeros(3))}
    choice.pop("effect_estimates", None)
    response["response.usual_likeness"] = choice.pop("usual_likeness", np.zeros(()))
    response["response.slate_seconds"] = np.array(1e9)  # without a clock nobody tired of a topic
    if "visits.by_place" in arrays:
        response["response.has_empty_slates"] = arrays.pop("visits.has_empty_slates").reshape(())
        arrays["visits.by_place"] = np.repeat(arrays["visits.by_place"], [1, 1, 1, 2, 4, 1])
        for outcome, name in (("staying", "stay"), ("returning", "return")):
            value, error = arrays.pop(f"visits.{name}_estimates")
            slopes[outcome] = value * (np.abs(value) > 2.75 * error)
    for outcome, own in slopes.items():
        for (name, bounds), slope in zip(_EFFECTS[outcome].items(), own, strict=True):
            at = inputs.index(name)
            response[f"response.{outcome}.first"][:, at, 0] = slope
            for key, number in zip(("low", "high", "centre"), bounds, strict=False):
                response[f"response.{outcome}.{key}"][at] = number
    return response


def _first_choice(model_weights: Arrays) -> Arrays:
    """It had no effects, a penalty that adds up with each showing, and of the signals only the last day's."""
    choice = {
        new + name.removeprefix(old): value
        for old, new in _CHOICE_OF_FORMAT_1.items()
        for name, value in model_weights.items()
        if name.startswith(old)
    }
    choice["popularity_weights"] = np.zeros(7)
    choice["popularity_weights"][[2, 5]] = model_weights["stop.by_buzz"]
    return choice | {
        "log_repeat_power": np.zeros(()),
        "elasticity": np.ones(()),
    }


def search(
    state: dict[str, Any], facts: list[Any], values: dict[str, Any], versions: dict[str, str]
) -> dict[str, Any]:
    """``search.json``. Format 1 holds one digest of everything, so it can only be held against the search at hand.

    That has the settings ``values``, and as ``facts`` its model's name, data, dependencies, space and sampler.
    """
    if state["format"] > 1:
        return state | {"settings": _ADDED_SINCE_FORMAT_2 | settings(state["settings"])}
    model, data, dependencies, space, sampler = facts
    then = {key: value for key, value in values.items() if (key, value) not in _ADDED_SINCE_FORMAT_1.items()}
    then["simulated_clicks"] = then["simulated_clicks"] or "sampled"
    run = digest(model, then, data, dependencies, versions | {"recbole-mindsim": "0.1.0"})
    is_same = sampler == "random" and state.get("identity") == digest(run, space)
    return state | {"identity": digest(*facts) if is_same else None, "settings": values}


def study(folder: Path | None) -> dict[str, Any]:
    """The settings that an unfinished ``benchmark``, ``tune`` or ``augment`` began with, before they had names."""
    if folder is None:
        return {}
    try:
        searches = [json.loads(path.read_bytes()) for path in folder.glob("search*/**/search.json")]
        began = [state.get("settings", {"data_rules": 1}) for state in searches]
        began += [yaml.safe_load(path.read_bytes()) for path in folder.glob("runs/*-seed*/config.yaml")]
        kept = (
            _AS_FORMAT_3 if any(settings(values).items() >= _AS_FORMAT_3.items() for values in began) else {}
        )
        if any(settings(values).items() >= _AS_FORMAT_1.items() for values in began):
            return kept | _AS_FORMAT_1
        # A search is written again as it goes on. The runs of a table stay as they were stored.
        older = [values for values in began if "data_rules" in values or (folder / "search").is_dir()]
        return kept | (
            {"context_width": 0}
            if any(settings(values).get("context_width") == 0 for values in older)
            else {}
        )
    except (
        ValueError,
        TypeError,
        AttributeError,
        yaml.YAMLError,
    ):  # whoever opens that file says what is wrong
        return {}


def add_stored_entry_point() -> None:
    """Minari datasets of format 2 name the class ``recbole_mindsim.envs.env:MINDSimEnv``, with ``long_term``."""

    def make(long_term: bool, **arguments: Any) -> gymnasium.Env:
        return gymnasium.make("MINDSimLongTerm-v0" if long_term else "MINDSim-v0", **arguments).unwrapped

    for name in ("recbole_mindsim.envs", "recbole_mindsim.envs.env"):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["MINDSimEnv"] = make
