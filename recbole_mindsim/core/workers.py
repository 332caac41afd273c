"""Runs tasks, either one after another in this process or in parallel on Ray."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from recbole_mindsim.core.cluster import connected
from recbole_mindsim.core.settings import Settings

Result = TypeVar("Result")
RETRIES = 3
"""A task is started again at most this often after its worker has died."""
_RESOURCE_UNITS = 1e4
"""Ray counts a GPU in this many parts, so a worker's fraction of one is rounded down to them."""


@dataclass(frozen=True)
class Share:
    """The number of workers, and the part of a cluster that one of them gets."""

    workers: int
    cpus: float
    gpus: float
    threads: int
    folder: Path  # The user's working directory.

    @classmethod
    def of(cls, nodes: list[dict[str, float]], workers: int | None, use_gpu: bool) -> Self:
        """Divide a cluster among ``workers``. ``nodes`` holds every node's resources, such as ``{"CPU": 8}``.

        If ``workers`` is None, there is one worker per GPU or, without GPUs, one per CPU.
        """
        cpu_nodes = [node for node in nodes if node.get("CPU")] or [{"CPU": 1}]
        gpu_nodes = [node for node in cpu_nodes if use_gpu and node.get("GPU")]
        node_cpus = [int(node["CPU"]) for node in gpu_nodes or cpu_nodes]
        node_gpus = [int(node["GPU"]) for node in gpu_nodes]
        workers = workers or sum(node_gpus if gpu_nodes else node_cpus)
        worker_cpus = _most_cpus_per_worker(node_cpus, workers)
        worker_gpus = 0.0
        if gpu_nodes:
            worker_gpus = 1 / math.ceil(workers / sum(node_gpus))
            # A worker takes no larger part of a node's CPUs than of its GPUs, or a GPU would stay idle.
            cpu_limits = [
                int(cpus * worker_gpus / gpus) for cpus, gpus in zip(node_cpus, node_gpus, strict=True)
            ]
            worker_cpus = max(1, min(worker_cpus, *cpu_limits))
            worker_gpus = int(worker_gpus * _RESOURCE_UNITS) / _RESOURCE_UNITS
        threads = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else worker_cpus
        return cls(workers, worker_cpus, worker_gpus, threads, Path.cwd())

    def enter(self) -> None:
        """Set a worker's number of threads and its working directory. A worker calls this before every task."""
        from threadpoolctl import threadpool_limits

        torch.set_num_threads(self.threads)
        threadpool_limits(self.threads)
        # Relative paths should mean what they did to the user, but another node may not have that folder.
        with suppress(OSError):
            os.chdir(self.folder)


def _most_cpus_per_worker(node_cpus: list[int], workers: int) -> int:
    """Return the most CPUs per worker with which all workers fit, or else 1. A worker cannot span two nodes."""

    def all_fit(worker_cpus: int) -> bool:
        return sum(cpus // worker_cpus for cpus in node_cpus) >= workers

    return max(count for count in range(1, max(node_cpus) + 1) if count == 1 or all_fit(count))


class Workers:
    """Runs tasks on Ray if it is given a ``count`` of workers or a cluster's ``address``, and else in this process.

    Ray starts with the first task that needs it, and ends with the ``with`` block.
    """

    def __init__(self, count: int | None, address: str | None, use_gpu: bool) -> None:
        self.on_ray = bool(count or address)
        self._count = count
        self._address = address
        self._use_gpu = use_gpu
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @cached_property
    def share(self) -> Share:
        """One worker's share of the cluster. The first access starts or joins the cluster."""
        import ray

        self._stack.enter_context(connected(self._address, self._count or 1))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return Share.of(nodes, self._count, self._use_gpu)

    def settings(self, settings: Settings) -> Settings:
        """Return ``settings`` as a Ray worker needs them: with this process's cache folder, and no progress bars.

        Without Ray they are returned unchanged.
        """
        overrides = {
            "cache_dir": settings.cache,
            "show_progress": False,
            "gpu_id": settings.gpu_id and "0",  # Ray shows a worker only the GPU that is assigned to it.
        }
        return settings.model_copy(update=overrides) if self.on_ray else settings

    def put(self, value: Any) -> Any:
        """Return what to pass to tasks in place of a large ``value``, so that Ray sends it to a node only once."""
        if not (self.on_ray and self.share):  # Reading the share connects to the cluster.
            return value
        import ray

        return ray.put(value)

    def map(
        self, task: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Callable[[], Result]]:
        """Run ``task`` with every tuple of arguments in ``calls``.

        For every call, in order, this yields a function that returns the call's result or raises its error.
        """
        if not self.on_ray:
            yield from (partial(task, *arguments) for arguments in calls)
            return
        import ray

        not_yielded: deque[Any] = deque()
        running: list[Any] = []
        for arguments in calls:
            share = self.share
            # When all workers are busy, wait for one task to end before the next is submitted.
            if len(running) == share.workers:
                _, running = ray.wait(running, fetch_local=False)
            as_remote = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_retries=RETRIES)
            reference = as_remote(_run_in_worker).remote(share, task, *arguments)
            running.append(reference)
            not_yielded.append(reference)
            while not_yielded[0] not in running:
                yield partial(_fetch_result, not_yielded.popleft())
        while not_yielded:
            yield partial(_fetch_result, not_yielded.popleft())


def _run_in_worker(share: Share, task: Callable[..., Result], *arguments: Any) -> Result:
    """Apply the worker's number of threads and working directory from ``share``, and return the task's result."""
    share.enter()
    return task(*arguments)


def _fetch_result(reference: Any) -> Any:
    """Wait for a Ray task and return its result, or raise the task's error without Ray's wrapper."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(
            f"Ray lost this task ({type(error).__name__}). Is there memory for all workers?"
        ) from error
