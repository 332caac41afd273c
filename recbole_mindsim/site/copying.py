"""Copies a user's recommender, so that each site has one that learns on its own.

``copy.deepcopy`` does not copy functions. An attribute such as ``lambda key: self.counts[key]`` would go on reading
the original object, which never learns. So functions that refer to copied state are copied too.
"""

import copy
import gc
from collections.abc import Iterator
from functools import _lru_cache_wrapper
from types import BuiltinMethodType, CellType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

_BUILTIN_METHODS = (BuiltinMethodType, MethodWrapperType)
_NEVER_COPIED = (FunctionType, _lru_cache_wrapper, *_BUILTIN_METHODS)


def independent_copy(original: Any) -> Any:
    """Return a deep copy of ``original`` in which no function reads the original's state, or raise ``TypeError``."""
    first_memo: dict[int, Any] = {}  # ``deepcopy`` fills this with the id of every object that it copies.
    duplicate = copy.deepcopy(original, first_memo)
    # A recommender may have ``learn``, which the site calls with new events. If that is a plain function and not a
    # method, what it learns lies in its closure. Its cells go into the memo, so that they count as state to copy.
    learn = getattr(original, "learn", None)
    if isinstance(learn, FunctionType):
        for cell in learn.__closure__ or ():
            if not isinstance(cell.cell_contents, ModuleType):
                first_memo[id(cell)] = copy.deepcopy(cell.cell_contents, first_memo)

    def reads_original(value: Any) -> bool:
        """Return whether ``value`` refers, even indirectly, to a part of ``original`` that has been copied."""
        return any(id(part) in first_memo for part in _reachable(value))

    # These functions and methods were not copied, and still refer to the original's state.
    stale = [
        part for part in _reachable(duplicate) if isinstance(part, _NEVER_COPIED) and reads_original(part)
    ]
    if not stale:
        return duplicate

    # ``deepcopy`` takes whatever its memo holds for an object as that object's copy.
    memo: dict[int, Any] = {}
    functions = [function for function in stale if isinstance(function, FunctionType)]
    for function in functions:
        # Functions that share a variable share its cell, and so must their copies.
        cells = tuple(
            memo.setdefault(id(cell), CellType()) if reads_original(cell) else cell
            for cell in function.__closure__ or ()
        )
        memo[id(function)] = FunctionType(
            function.__code__, function.__globals__, function.__name__, argdefs=None, closure=cells
        )
    for method in stale:
        if isinstance(method, _BUILTIN_METHODS):  # such as ``self.counts.get``
            memo[id(method)] = getattr(copy.deepcopy(method.__self__, memo), method.__name__)
    duplicate = copy.deepcopy(original, memo)
    for function in functions:
        _copy_state(function, memo[id(function)], memo)
    for part in _reachable(duplicate):
        if isinstance(part, _NEVER_COPIED) and reads_original(part):
            raise TypeError(
                f"{getattr(part, '__name__', 'a function')} would go on reading the original object"
            )
    return duplicate


def _copy_state(function: FunctionType, duplicate: Any, memo: dict[int, Any]) -> None:
    """Give ``duplicate`` deep copies of the closure variables, the defaults and the attributes of ``function``.

    A closure cell that the two share is left as it is. ``memo`` is ``deepcopy``'s record of the copies so far.
    """
    for cell, new_cell in zip(function.__closure__ or (), duplicate.__closure__ or (), strict=True):
        if new_cell is not cell:
            new_cell.cell_contents = copy.deepcopy(cell.cell_contents, memo)
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        setattr(duplicate, name, copy.deepcopy(getattr(function, name), memo))


def _reachable(root: Any) -> Iterator[Any]:
    """Yield ``root`` and all that it refers to, short of classes, modules and the global variables of functions."""
    seen = {}  # It holds the objects too, so that no id is used again.
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, type | ModuleType | str | int | float):
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
        else:
            pending += gc.get_referents(value)
