"""Decides how many threads a job gets. A small job is faster on one thread, and leaves the other cores free."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import torch
from threadpoolctl import ThreadpoolController

_threads_taken_from_torch: ContextVar[int] = ContextVar("threads_taken_from_torch", default=0)


def threads_for(count: int, min_per_thread: int) -> int:
    """Return how many of torch's threads should share ``count`` items, with at least ``min_per_thread`` apiece."""
    if count < 2 * min_per_thread:
        return 1
    return min(_threads_taken_from_torch.get() or torch.get_num_threads(), count // min_per_thread)


@contextmanager
def only_compiled_code_on_threads() -> Iterator[None]:
    """Keep torch on one thread inside the ``with`` block, while our compiled code goes on using all that torch had.

    After each operation, torch's idle threads keep their cores busy for some milliseconds. Where short operations of
    both kinds take turns, two threads are then slower than one.
    """
    threads = torch.get_num_threads()
    with limited_to(1):
        token = _threads_taken_from_torch.set(threads)
        try:
            yield
        finally:
            _threads_taken_from_torch.reset(token)


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Limit torch, NumPy and scikit-learn to this many threads inside the ``with`` block."""
    previous_threads = torch.get_num_threads()
    try:
        with _thread_pools(len(sys.modules)).limit(limits=threads):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(previous_threads)


@lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> ThreadpoolController:
    """Find the loaded libraries that have threads. That is slow, so it is repeated only after an import."""
    return ThreadpoolController()


if hasattr(os, "register_at_fork"):
    # Once a process has used torch's threads, a forked child that uses them waits for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class CopyableLock:
    """A reentrant lock whose owner can still be copied or pickled. The copy gets a new lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CopyableLock, ()
