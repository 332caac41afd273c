"""How many threads a piece of work gets. Small work is faster on one, and leaves the other cores to others."""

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
