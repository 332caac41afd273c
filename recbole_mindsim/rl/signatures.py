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

    A recommender is an object with ``score(candidates, history)`` and perhaps ``learn``, or a class of such objects,
    or a ``partial`` of that class. A plain function of those two arguments is wrapped in such an object.
    """
    if inspect.ismethod(policy) and policy.__name__ == "score":
        return policy.__self__
    if callable(getattr(policy, "score", None)):
        return policy
    if makes_instances(policy):
        return policy if isinstance(policy, partial) and hasattr(policy.func, "score") else None
    if not (callable(policy) and _takes_two_arguments(policy)):
        return None
    # One namespace holds ``score`` and ``learn``, so that in a deep copy they still share their state.
    recommender = SimpleNamespace(score=policy)
    function = policy.func if isinstance(policy, partial) and not hasattr(policy, "learn") else policy
    # ``learn`` is an attribute of the function or, if that is a bound method, of its object.
    if learn := getattr(getattr(function, "__self__", function), "learn", None):
        recommender.learn = learn
    return recommender


def makes_instances(policy: Any) -> bool:
    """Return whether ``policy`` is a class, or a ``functools.partial`` of one."""
    return isinstance(policy.func if isinstance(policy, partial) else policy, type)


def _takes_two_arguments(function: Callable[..., Any]) -> bool:
    """Return whether ``function`` wants candidates and a history, and not just an observation.

    It does if it has two required positional parameters, or if its second one is named ``history``.
    """
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function has no signature
        return False
    positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
    if not positional and inspect.isfunction(function):
        # A decorator without ``functools.wraps`` takes ``*args``, and keeps the real function in its closure.
        wrapped = [value for value in inspect.getclosurevars(function).nonlocals.values() if callable(value)]
        return len(wrapped) == 1 and wrapped[0] is not function and _takes_two_arguments(wrapped[0])
    required = [parameter for parameter in positional if parameter.default is parameter.empty]
    return len(required) == 2 or [parameter.name for parameter in positional[1:2]] == ["history"]
