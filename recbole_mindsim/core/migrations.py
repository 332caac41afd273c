"""Converts what earlier releases stored into today's form. No other module knows the older formats.

Each function takes the plain dicts and arrays of a stored thing, of any format, and returns today's form. Its caller
then checks that as it checks a new one. Format 1 is commit 8286bb8's, format 2 is b817573's,
and format 3 is 3709d7a's.

An *effect* was a single coefficient by which one input moved one outcome: clicking, staying for another slate, or
returning for another visit. Formats 1 and 2 had those where today there is a response network for each outcome. The
*choice model* turns a user model's scores into the probabilities of clicking and of stopping.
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
"""This was the default log in format 1, whose runs recorded no path for it."""
_FIRST_SAMPLE_FINGERPRINT = "c8d48fb0d0b5ba6972868016dc641c28"
_IN_EVERY_CONFIG = {"reproducibility", "unclicked_news", "finetune_learning_rate", "simulated_clicks", "topk"}
"""A file with all of these keys is taken to be a complete config, and not a few settings that a user wrote."""
_AS_FORMAT_1 = {"text_pooling": "mean", "day_start": 0}
"""Format 1 pooled every text model by the mean, and cut every log at its last two midnights."""
_AS_FORMAT_3 = {"normalize_log": False}
"""Formats 1 to 3 kept a plain log in the order of its rows, and ids and categories as they were spelled."""
_ADDED_SINCE_FORMAT_2: dict[str, Any] = _AS_FORMAT_3 | {
    "shown_values": [],
    "user_attributes": [],
    "item_attributes": [],
    "bad_rows": "refuse",
    "units": {},
    "list_gap": 0,
    "skip_checks": [],
    "context_width": 32,
    "augmentation": "validated",
}
"""These settings did not exist in format 2. A search of that format counts as having these values."""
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
"""For each outcome, this lists the effects of format 2 in their stored order, by the name of the effect's input.

A tuple holds the input's lower bound, upper bound and centre. Those that it leaves out keep their defaults.
"""
_INPUT_GROUPS_OF_FORMAT_3 = (
    "score",
    "position",
    "traffic",
    "showings",
    "already read",
    "similarity to list",
    "topic fatigue",
    "topic clicks",
    "similarity to reading",
    "similarity to latest clicks",
    "recent topic clicks",
    "article traits",
    "list shape",
    "mean traffic",
    "time of day",
    "absence",
    "lifetime counts",
    "span counts",
    "topic concentration",
    "sameness of reading",
    "traits of reading",
    "recent clicks",
)
_FILES_OF_FORMAT_1 = ("model.safetensors", "projection.safetensors", "vocabularies.json")
_CHOICE_OF_FORMAT_1 = {
    "stop.by_user.weight": "stop_by_state",
    "stop.by_situation": "stop_curve",
    "stop.linear": "stop_line",
    "stop.sharpness": "sharpness",
    "stop.log_repeat_penalty": "log_repeat_penalty",
}


def settings(values: dict[str, Any]) -> dict[str, Any]:
    """Convert the settings of a config file, a search or a checkpoint, so that they mean what they meant when stored.

    Settings carry no format number, so their keys have to tell it. Format 2 added ``data_rules``, which is 1 if the
    log was read as in format 1, and 2 otherwise. Format 3 dropped that key, and has ``day_start``.

    A stored config gets the value of each later setting that behaves as its release did. ``simulated_users`` is the
    number of generated users that were added to training. ``augmentation="pooled"`` trains on them and on the real
    users at once, and ``simulated_clicks`` says how their clicks are made. ``context`` adds the response's inputs to
    a ranker's score.
    """
    values = dict(values)
    is_complete = values.keys() >= _IN_EVERY_CONFIG
    is_format_1 = is_complete and "day_start" not in values
    has_data_rules = "data_rules" in values
    is_stored_by_run = is_complete and "cache_dir" not in values  # no run stores cache_dir

    if is_stored_by_run or values.get("data_rules") == 1:
        values = _AS_FORMAT_3 | values
    if has_data_rules and values.get("context"):
        values.setdefault("context_width", 0)  # The context was a weighted sum then, and not a network.
    if has_data_rules or is_format_1:
        if values.get("simulated_users"):
            values.setdefault("augmentation", "pooled")
        elif values.get("simulated_clicks") == "sampled":
            # That was the default, and did nothing without simulated users.
            values["simulated_clicks"] = None

    data_rules = values.pop("data_rules", 1 if is_format_1 else 2)
    if data_rules == 2:
        return values
    if "dataset" in values and values["dataset"] is None:
        values["dataset"] = str(_FIRST_SAMPLE)
    return _AS_FORMAT_1 | values


def run_result(result: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Convert the ``result.json`` of the run in ``folder``. Format 1 kept no digests, so its files get None.

    "files" holds each file's digest by name, and "own_model" is true for a user's model class. The dataset's
    "fingerprint" is a digest of the log's content, and "text" says whether the articles' text was used. Format 1
    also lacked, and so gets empty, "trained_with" (the settings that the weights depend on), "cuts" (the times at
    which the parts start) and "pooling" (how token vectors become a title's vector).
    """
    dataset = {"text": True} | result["dataset"]
    if not dataset["path"] and dataset["fingerprint"] == _FIRST_SAMPLE_FINGERPRINT:
        dataset["path"] = str(_FIRST_SAMPLE)
    if result["format"] > 1:
        return result | {"dataset": dataset}
    is_simulator = (folder / "simulator.safetensors").is_file() and not result["own_model"]
    files = list(_FILES_OF_FORMAT_1)
    if is_simulator:
        files += ["simulator.safetensors", "news.parquet"]
    return result | {
        "dataset": dataset,
        "files": dict.fromkeys(files),
        "trained_with": {},
        "cuts": {},
        "pooling": {},
    }


def history_cut(log: Any) -> float:
    """Return the time at which histories ended in formats 1 and 2, which did not store it.

    It came after a quarter of the time that the log's first part spans. ``log`` must have no histories cut from it.
    """
    # ``in_dev`` and ``in_valid`` mark the impressions that came from a test file and from a validation file.
    is_in_first_part = ~log.in_dev
    if log.in_valid is not None:
        is_in_first_part = is_in_first_part & ~log.in_valid
    times = log.time[is_in_first_part]
    return float(times.min() + np.ptp(times) / 4)


def weights(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the weights of a run or a checkpoint. Format 1 kept MINDSim's choice model there, which is dropped."""
    # The weights of that choice model are the ones whose names begin with "stop.".
    has_choice = "stop.by_buzz" in stored
    kept = {name: value for name, value in stored.items() if not (has_choice and name.startswith("stop."))}
    return _with_input_groups(kept)


def _with_input_groups(weights: dict[str, Any]) -> dict[str, Any]:
    """Return ``weights``, in which each response network that lists no groups of inputs gets the list of format 3.

    A response network is recognised by its tensors: ``low`` and ``high`` clamp its inputs, ``centre`` and ``gain``
    standardise them, and ``first`` is its first layer. The list is stored as ASCII bytes.
    """
    names = np.frombuffer(bytearray("\n".join(_INPUT_GROUPS_OF_FORMAT_3), "ascii"), np.uint8)
    prefixes = [name.removesuffix("gain") for name in weights if name.endswith(".gain")]
    other_tensors = (
        "centre",
        "low",
        "high",
        "first",
    )  # so that no module of a user's model is mistaken for one
    networks = [prefix for prefix in prefixes if all(prefix + name in weights for name in other_tensors)]
    return {f"{prefix}input_groups": names for prefix in networks} | weights


def simulator(
    result: dict[str, Any],
    read: Callable[[str], Arrays],
    sample_users: Callable[[int], Arrays],
    blank_weights: Arrays,
    inputs: Sequence[str],
) -> tuple[Arrays, Arrays]:
    """Convert a stored simulator. Return its arrays, and the weights of its choice and response models.

    Args:
        result: The run's ``result.json``.
        read: Returns the arrays in a file of the run.
        sample_users: Returns the arrays of a given number of new users from the run's GAN.
        blank_weights: The weights of untrained models, which have no hidden state and no response.
        inputs: The names of the response model's inputs.
    """
    version = result["format"]
    arrays = read("simulator.safetensors")
    choice = read("behaviour.safetensors") if version > 1 else _choice_of_format_1(read("model.safetensors"))
    splits = [name.removesuffix(".times") for name in arrays if name.endswith(".times")]
    for split in splits:
        if version == 1:
            _convert_period_of_format_1(arrays, split)
        elif version == 2:
            _convert_period_of_format_2(arrays, split)
    if version == 1:  # It generated its users anew for each environment.
        arrays |= sample_users(10_000)
    if version < 3:
        blank_response = {
            name: array for name, array in blank_weights.items() if name.startswith("response.")
        }
        choice |= _effects_as_response(arrays, choice, blank_response, inputs)
    if "hidden.taste_scales" not in choice:  # as in formats 1 to 3, and in the first folders of format 4
        # There was no hidden state, and the choice model had no curve of position, no floor and no ceiling.
        added = ("hidden.", "position_weights", "usual_position_terms", "floor", "ceiling")
        choice |= {name: array for name, array in blank_weights.items() if name.startswith(added)}
        arrays |= _lives_of_format_3(arrays, splits)
    # Up to then, logits did not steepen near a certain click, and the link to clicking at all was logistic.
    choice = {name: blank_weights[name] for name in ("certainty", "log_link_shape")} | choice
    # There were no attributes either.
    choice.setdefault("hidden.taste_by_attributes", np.zeros((0, len(choice["hidden.taste_scales"]))))
    if version < 4:
        # "generated.failed" says which checks of the generated users failed. Its presence stands for held-out users.
        arrays["generated.has_held_out_users"] = np.array(["generated.failed" in arrays])
        # Each generated user had the habits of one training user, whose index is in "generated.likes".
        training_users = arrays.pop("generated.likes", ())
        if len(training_users) and "train.habits" in arrays:
            # These are a reader's tendencies to stay and to return, and the offset and noise of their reading times.
            for name in ("habits", "pace", "spread"):
                arrays[f"generated.{name}"] = arrays[f"train.{name}"][training_users]
    return arrays, _with_input_groups(choice)


def simulators_users(arrays: Arrays) -> Arrays:
    """Convert the arrays in the file of users of a simulator's run.

    Before there was hidden state, the logged requests did not name their users. Each reader then counts as a separate
    one.
    """
    added: Arrays = {}
    for split in [name.removesuffix(".request_times") for name in arrays if name.endswith(".request_times")]:
        numbers = np.arange(len(arrays[f"{split}.request_offsets"]) - 1)
        added |= {f"{split}.logged_users": numbers, f"{split}.logged_readers": numbers}
        added[f"{split}.kept_share"] = np.ones(1)
    return added | arrays


def _lives_of_format_3(arrays: Arrays, splits: list[str]) -> Arrays:
    """Return when each article was published and live. Up to format 3, that was known only through the moments.

    A moment lists the articles that were being shown at its time. An article is taken to be live from its first
    showing, which a split kept as "published", until an hour after the last moment that lists it.
    """
    first_shown = np.full(len(arrays["news_vectors"]), np.inf)
    last_listed = np.zeros_like(first_shown)
    for split in splits:
        if len(published := arrays.pop(f"{split}.published", ())):
            first_shown = np.minimum(first_shown, published)
        articles = arrays[f"{split}.news"]
        np.maximum.at(
            last_listed, articles, np.broadcast_to(arrays[f"{split}.times"][:, None], articles.shape)
        )
    end = np.maximum(last_listed + 3600, first_shown)
    return {"articles.published": first_shown, "articles.start": first_shown, "articles.end": end}


def _convert_period_of_format_1(arrays: Arrays, split: str) -> None:
    """Add what a split lacks. Format 1 kept no signals besides the appeal, and only the training lists' lengths."""
    # Each article gets a zero for each of the 12 stored signals, at every moment.
    arrays[f"{split}.signals"] = np.zeros((*arrays[f"{split}.news"].shape, 12), np.float16)
    # "list_lengths" counts the logged lists of each length. "user_numbers" has each user's row in a ranker's table
    # of users. Format 1 simulated only with MINDSim, so zeros do.
    arrays[f"{split}.list_lengths"] = arrays["list_lengths"]
    arrays[f"{split}.user_numbers"] = np.zeros(len(arrays[f"{split}.users"]), np.int64)


def _convert_period_of_format_2(arrays: Arrays, split: str) -> None:
    """Replace a split's recent counts and shared signals by today's table of signals.

    The table is [moments, articles, signals]. Its first signals, which format 2 kept as "shared_signals", stay as
    they are. Counts are stored as log(1 + count), so a sixth of an hour's showings is taken inside the logarithm.
    """
    # Entry 1 of the recent counts becomes the signal "clicks, last day".
    clicks = np.log1p(arrays.pop(f"{split}.recent_counts")[1]).astype(np.float16)
    shared = arrays.pop(f"{split}.shared_signals")
    # The last hour stands in for the last ten minutes and for the site's traffic. Shared signal 0 is the hour's clicks
    # over expected clicks, and 3 is its showings. The category's share of clicks is unknown, and gets a constant.
    added = (
        shared[..., 0],
        np.log1p(np.expm1(shared[..., 3]) / 6),
        shared[..., 3],
        np.full_like(clicks, -3),
    )
    arrays[f"{split}.signals"] = np.dstack([shared, clicks, *added])


def _effects_as_response(arrays: Arrays, choice: Arrays, blank: Arrays, inputs: Sequence[str]) -> Arrays:
    """Remove the single effects of formats 1 and 2 from ``arrays`` and ``choice``, and return a response model.

    Each effect becomes the slope of one input in that model, whose other weights stay as in ``blank``.

    ``blank`` holds the weights of an untrained model, and ``inputs`` the names of its inputs. "usual_likeness" is
    the mean similarity of two articles of one logged list, and "has_empty_slates" says whether the log has slates
    without a click. "visits.by_place" is present only if the simulator has a model of visits.
    """
    response = {name: array.copy() for name, array in blank.items()}
    slopes_by_outcome = {"clicks": choice.pop("effect_weights", np.zeros(3))}
    choice.pop("effect_estimates", None)
    response["response.usual_likeness"] = choice.pop("usual_likeness", np.zeros(()))
    # Without a model of visits there was no topic fatigue. So long a time between slates lets all of it decay.
    response["response.slate_seconds"] = np.array(1e9)
    if "visits.by_place" in arrays:
        response["response.has_empty_slates"] = arrays.pop("visits.has_empty_slates").reshape(())
        # The log-odds of staying were stored for a visit's slates 1, 2, 3, 4-5, 6-9 and 10 on. Now each has its own.
        arrays["visits.by_place"] = np.repeat(arrays["visits.by_place"], [1, 1, 1, 2, 4, 1])
        for outcome, name in (("staying", "stay"), ("returning", "return")):
            estimates, standard_errors = arrays.pop(f"visits.{name}_estimates")
            is_significant = np.abs(estimates) > 2.75 * standard_errors
            slopes_by_outcome[outcome] = estimates * is_significant
    for outcome, slopes in slopes_by_outcome.items():
        for (name, bounds), slope in zip(_EFFECTS[outcome].items(), slopes, strict=True):
            column = inputs.index(name)
            # The first layer is [members, inputs, units]. Unit 0 is also added straight to the output.
            response[f"response.{outcome}.first"][:, column, 0] = slope
            for key, number in zip(("low", "high", "centre"), bounds, strict=False):
                response[f"response.{outcome}.{key}"][column] = number
    return response


def _choice_of_format_1(model_weights: Arrays) -> Arrays:
    """Return the choice model that format 1 kept among MINDSim's weights.

    It had no effects, its penalty added up with each showing, and it used only the last day's signals.

    The penalty is for an article that was shown before and ignored. It now grows as a power of those showings, so a
    "log_repeat_power" of 0 keeps it linear. An "elasticity" of 1 makes stopping one more option of the softmax.
    "popularity_weights" has a weight for each signal, of which format 1 kept two as "stop.by_buzz".
    """
    choice = {
        new + name.removeprefix(old): value
        for old, new in _CHOICE_OF_FORMAT_1.items()
        for name, value in model_weights.items()
        if name.startswith(old)
    }
    choice["popularity_weights"] = np.zeros(7)
    # Signals 2 and 5 are the last day's clicks over expected clicks, and its showings.
    choice["popularity_weights"][[2, 5]] = model_weights["stop.by_buzz"]
    return choice | {
        "log_repeat_power": np.zeros(()),
        "elasticity": np.ones(()),
    }


def search(
    state: dict[str, Any], identity_parts: list[Any], values: dict[str, Any], versions: dict[str, str]
) -> dict[str, Any]:
    """Convert ``state``, which is the content of a ``search.json``.

    Format 1 holds only one digest of everything, so it cannot be converted alone. That digest is computed anew for the
    current search. If the two agree, the state takes that search's identity, and otherwise its identity is None.

    Args:
        state: What was stored.
        identity_parts: The current search's model name, data, dependencies, space and sampler.
        values: Its settings.
        versions: The versions of the installed packages.
    """
    if state["format"] > 1:
        return state | {"settings": _ADDED_SINCE_FORMAT_2 | settings(state["settings"])}
    # An identity is a digest of what defines a search. A stored search resumes only if its identity is the same.
    model, data, dependencies, space, sampler = identity_parts
    # A newer setting is left out only if it has the value that behaves as format 1 did. Any other changes the digest.
    old_values = {
        key: value for key, value in values.items() if (key, value) not in _ADDED_SINCE_FORMAT_1.items()
    }
    old_values["simulated_clicks"] = old_values["simulated_clicks"] or "sampled"
    run_digest = digest(model, old_values, data, dependencies, versions | {"recbole-mindsim": "0.1.0"})
    is_same_search = sampler == "random" and state.get("identity") == digest(run_digest, space)
    return state | {"identity": digest(*identity_parts) if is_same_search else None, "settings": values}


def study(folder: Path | None) -> dict[str, Any]:
    """Return the settings that let an unfinished ``benchmark``, ``tune`` or ``augment`` continue as it began.

    An earlier release may have begun the study in ``folder`` with defaults that have since changed. The result holds
    those old values. It is empty if there are none, or if ``folder`` is None.
    """
    if folder is None:
        return {}
    try:
        return _settings_of_earlier_study(folder)
    except (ValueError, TypeError, AttributeError, yaml.YAMLError):
        return {}  # A file is damaged. The code that later opens it says what is wrong.


def _settings_of_earlier_study(folder: Path) -> dict[str, Any]:
    """Return the older behaviours that any search or run in ``folder`` was stored with, as settings.

    ``tune`` keeps a ``search.json`` in ``search/``, and a study of many runs keeps each under ``runs/``.
    ``data_rules`` marks a config of format 2, where a ``context_width`` of 0 stood for a weighted sum.
    """
    searches = [json.loads(path.read_bytes()) for path in folder.glob("search*/**/search.json")]
    configs = [state.get("settings", {"data_rules": 1}) for state in searches]  # format 1 stored no settings
    configs += [yaml.safe_load(path.read_bytes()) for path in folder.glob("runs/*-seed*/config.yaml")]

    old_settings: dict[str, Any] = {}
    if any(settings(config).items() >= _AS_FORMAT_3.items() for config in configs):
        old_settings |= _AS_FORMAT_3
    if any(settings(config).items() >= _AS_FORMAT_1.items() for config in configs):
        return old_settings | _AS_FORMAT_1
    # A search is saved again as it continues, and so loses ``data_rules``. A benchmark's runs stay as they were stored.
    possibly_format_2 = [
        config for config in configs if "data_rules" in config or (folder / "search").is_dir()
    ]
    if any(settings(config).get("context_width") == 0 for config in possibly_format_2):
        old_settings["context_width"] = 0
    return old_settings


def add_stored_entry_point() -> None:
    """Keep the entry point ``recbole_mindsim.envs.env:MINDSimEnv`` working, though its module is gone.

    Minari datasets of format 2 name that class, and pass it the argument ``long_term``.
    """

    def make(long_term: bool, **arguments: Any) -> gymnasium.Env:
        return gymnasium.make("MINDSimLongTerm-v0" if long_term else "MINDSim-v0", **arguments).unwrapped

    for name in ("recbole_mindsim.envs", "recbole_mindsim.envs.env"):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["MINDSimEnv"] = make
