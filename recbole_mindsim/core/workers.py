"""Where tasks run: one after another in this process, or side by side on Ray."""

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
"""How often a task starts again after its worker died."""


@dataclass(frozen=True)
class Share:
    """What each of ``workers`` gets of a cluster."""

    workers: int
    cpus: float
    gpus: float
    threads: int
    folder: Path

    @classmethod
    def of(cls, nodes: list[dict[str, float]], workers: int | None, use_gpu: bool) -> Self:
        """By default a worker for each GPU, or without GPUs for each CPU."""
        nodes = [node for node in nodes if node.get("CPU")] or [{"CPU": 1}]
        with_gpus = [node for node in nodes if use_gpu and node.get("GPU")]
        cpus, gpus = ([int(node.get(kind, 0)) for node in with_gpus or nodes] for kind in ("CPU", "GPU"))
        workers = workers or sum(gpus if with_gpus else cpus)
        # The most CPUs with which all workers still fit, since a worker cannot span two nodes.
        each = max(n for n in range(1, max(cpus) + 1) if n == 1 or sum(own // n for own in cpus) >= workers)
        gpu = 1 / -(-workers // sum(gpus)) if with_gpus else 0
        if with_gpus:
            each = max(1, min(each, *(int(own * gpu / count) for own, count in zip(cpus, gpus, strict=True))))
        threads = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else each
        return cls(workers, each, int(gpu * 1e4) / 1e4, threads, Path.cwd())

    def enter(self) -> None:
        """Called in a worker before each task."""
        from threadpoolctl import threadpool_limits

        torch.set_num_threads(self.threads)
        threadpool_limits(self.threads)
        with suppress(OSError):
            os.chdir(self.folder)  # so that relative paths mean what they did to the user


class Workers:
    """Ray starts with the first task that needs it, and ends with the ``with`` block."""

    def __init__(self, count: int | None, address: str | None, use_gpu: bool) -> None:
        self.on_ray = bool(count or address)
        self._count, self._address, self._use_gpu = count, address, use_gpu
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @cached_property
    def share(self) -> Share:
        import ray

        self._stack.enter_context(connected(self._address, self._count or 1))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return Share.of(nodes, self._count, self._use_gpu)

    def settings(self, settings: Settings) -> Settings:
        """As a worker needs them. Ray shows each worker its own GPU alone."""
        own = {"cache_dir": settings.cache, "show_progress": False, "gpu_id": settings.gpu_id and "0"}
        return settings.model_copy(update=own) if self.on_ray else settings

    def put(self, value: Any) -> Any:
        """A stand-in for a large argument, which is then sent to each node once."""
        if not (self.on_ray and self.share):
            return value
        import ray

        return ray.put(value)

    def map(
        self, task: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[Callable[[], Result]]:
        """For each of ``calls`` in order, a function that returns its result or raises its error."""
        if not self.on_ray:
            yield from (partial(task, *arguments) for arguments in calls)
            return
        import ray

        waiting: deque[Any] = deque()
        running: list[Any] = []
        for arguments in calls:
            share = self.share
            if len(running) == share.workers:
                running = ray.wait(running, fetch_local=False)[1]
            remote = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_retries=RETRIES)(_call)
            running.append(remote.remote(share, task, *arguments))
            waiting.append(running[-1])
            while waiting[0] not in running:
                yield partial(_result, waiting.popleft())
        while waiting:
            yield partial(_result, waiting.popleft())


def _call(share: Share, task: Callable[..., Result], *arguments: Any) -> Result:
    share.enter()
    return task(*arguments)


def _result(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(
            f"Ray lost this task ({type(error).__name__}). Is there memory for all workers?"
        ) from error
