"""Tells what kind of policy a user's object, class or function is."""

import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def as_recommender(policy: Any) -> Any | None:
    """Return the recommender that ``policy`` stands for, or None if it is not one.

    A recommender is an object with ``score(candidates, history)`` or ``recommend(requests, items, history)``, and
    perhaps ``learn``. It may also be a class of such objects, or a ``partial`` of that class. A plain function of
    those two or three arguments is wrapped in such an object.
    """
    if inspect.ismethod(policy) and policy.__name__ == "score":
        return policy.__self__
    if has_method(policy, "score"):
        return policy
    if makes_instances(policy) or not callable(policy):
        return policy if has_method(policy, "recommend") else None
    method_name = _method_by_arguments(policy)
    if not method_name:
        return None
    # One namespace holds that method and ``learn``, so that in a deep copy they still share their state.
    recommender = SimpleNamespace(**{method_name: policy})
    function = policy.func if isinstance(policy, partial) and not hasattr(policy, "learn") else policy
    # ``learn`` is an attribute of the function or, if that is a bound method, of its object.
    if learn := getattr(getattr(function, "__self__", function), "learn", None):
        recommender.learn = learn
    return recommender


def has_method(recommender: Any, name: str) -> bool:
    """Return whether an object has the method ``name``, or whether those that a class or its ``partial`` makes do."""
    is_partial_of_class = isinstance(recommender, partial) and makes_instances(recommender)
    return callable(getattr(recommender.func if is_partial_of_class else recommender, name, None))


def makes_instances(policy: Any) -> bool:
    """Return whether ``policy`` is a class, or a ``functools.partial`` of one."""
    return isinstance(policy.func if isinstance(policy, partial) else policy, type)


def _method_by_arguments(function: Callable[..., Any]) -> str | None:
    """Return "score" or "recommend" if ``function`` takes their arguments, and None if it wants an observation.

    It takes them if it has two, or three, required positional parameters, or if the last of so many is ``history``.
    """
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function has no signature
        return None
    positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
    if not positional and inspect.isfunction(function):
        # A decorator without ``functools.wraps`` takes ``*args``, and keeps the real function in its closure.
        wrapped = [value for value in inspect.getclosurevars(function).nonlocals.values() if callable(value)]
        return _method_by_arguments(wrapped[0]) if len(wrapped) == 1 and wrapped[0] is not function else None
    names = [parameter.name for parameter in positional]
    required_count = sum(parameter.default is parameter.empty for parameter in positional)
    if required_count == 2 or names[1:2] == ["history"]:
        return "recommend" if names[:3] == ["requests", "items", "history"] else "score"
    return "recommend" if required_count == 3 else None
