"""The one start of Ray.

Left to its defaults, a local Ray listens on the machine's outside address, and asks the clouds' metadata
services where it is, even with usage statistics off. Here it stays on loopback.
"""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import joblib
import psutil

from recbole_mindsim.core.errors import InputError, excerpt

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too
_HOMES = ("HOME", "USERPROFILE")  # the second is where Windows looks
_SCRATCH_BYTES = 103 - len("/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store")
"""A socket's path holds 103 bytes on a Mac, and Ray puts its sockets this far below our scratch folder."""


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """In the usual temporary folder, or in /tmp where that one's path is too long, as on every Mac."""
    is_short = len(os.fsencode(tempfile.gettempdir())) + len("/ray12345678") <= _SCRATCH_BYTES
    parent = None if is_short or os.name == "nt" else "/tmp"
    return tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)


def loopback_environment(home: Path) -> dict[str, str]:
    """The variables that keep Ray's own processes on loopback. ``home`` is a scratch folder."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    own = dict.fromkeys(_HOMES, str(home)) | {
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    return _QUIET | _LOOPBACK | own


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[None]:
    """Ray at ``address``, or else one of our own with room for ``workers``.

    If the caller has started Ray already, that one is used and left running.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        forget_token = (
            ray._raylet.AuthenticationTokenLoader.instance().reset_cache
        )  # each cluster has its own
        forget_token()
        stack.callback(forget_token)
        stack.enter_context(patch.dict(os.environ, _QUIET))
        if address is None or _is_loopback(address):
            stack.enter_context(patch.dict(os.environ, _LOOPBACK))
            # Ray reads that variable once, when it is imported.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        if address is None:
            _start(stack, workers)
        else:
            stack.callback(ray.shutdown)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise InputError(f"ray_address {excerpt(address)} cannot be joined: {error}") from error
        yield


def _is_loopback(address: str) -> bool:
    """Also refuses an address where nothing listens, which Ray would keep trying for minutes."""
    if address == "auto":
        return False
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(f"ray_address cannot be {excerpt(address)}: it should be auto, or HOST:PORT.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            return connection.getpeername()[0].startswith(("127.", "::1"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {excerpt(address)}: {error}.") from error


def _start(stack: ExitStack, workers: int) -> None:
    import ray

    scratch = stack.enter_context(scratch_folder())
    before, home = set(psutil.Process().children()), str(Path.home())
    started: list[psutil.Process] = []
    stack.callback(_stop, started)
    with patch.dict(os.environ, loopback_environment(Path(scratch)) | {"RAY_TMPDIR": scratch}):
        ray.init(
            "local",
            num_cpus=max(workers, joblib.cpu_count()),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": dict.fromkeys(_HOMES, home)},  # the workers need the user's caches
        )
    started += set(psutil.Process().children()) - before


def _stop(started: list[psutil.Process]) -> None:
    """Ray's shutdown returns while its workers and agents are still on their way out."""
    import ray

    family = list(started)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    ray.shutdown()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(family, timeout=5)
