"""How many threads a piece of work gets. Small work is faster on one, and leaves the other cores to others."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


def threads_for(count: int, least: int) -> int:
    """As many as torch has, provided that each gets at ``least`` so many of ``count``."""
    return 1 if count < 2 * least else min(torch.get_num_threads(), count // least)


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """For torch, NumPy and scikit-learn alike."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(before)


if hasattr(os, "register_at_fork"):
    # Once a process has used torch's threads, a forked child that uses them waits for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class OneAtATime:
    """A lock that a thread may take again. A copy of whatever holds it gets a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return OneAtATime, ()
