"""Starts or joins a Ray cluster. No other module may start Ray.

Left to its defaults, a local Ray listens on the machine's outside address, and asks the cloud providers' metadata
services where it runs, even with usage statistics off. A cluster that is started here stays on loopback.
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

_QUIET_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, it works on Linux too.
_HOME_VARIABLES = ("HOME", "USERPROFILE")  # Windows reads the second one.
_MAX_SOCKET_PATH_BYTES = 103  # This is the limit on macOS.
_LONGEST_SOCKET_NAME = "/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store"
"""Ray appends at most this much to the path of the scratch folder when it makes a socket."""
_MAX_SCRATCH_PATH_BYTES = _MAX_SOCKET_PATH_BYTES - len(_LONGEST_SOCKET_NAME)
_MAX_PORT = 65_535


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder whose path is short enough for Ray's sockets.

    It lies in the usual temporary folder or, if that one's path is too long, as on every Mac, in /tmp.
    """
    # The new folder's name is "ray" followed by eight random characters.
    path_bytes = len(os.fsencode(tempfile.gettempdir())) + len("/ray12345678")
    is_short_enough = path_bytes <= _MAX_SCRATCH_PATH_BYTES
    parent = None if is_short_enough or os.name == "nt" else "/tmp"
    return tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)


def loopback_environment(home: Path) -> dict[str, str]:
    """Return the environment variables that keep Ray's background processes on loopback.

    ``home`` is a scratch folder, which becomes their home folder. A file written there tells Ray that it runs
    locally, so that it asks no metadata service.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    cluster_variables = dict.fromkeys(_HOME_VARIABLES, str(home)) | {
        "PYTHONUSERBASE": site.getuserbase(),  # Python would look for the user's packages in the new home.
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    return _QUIET_VARIABLES | _LOOPBACK_VARIABLES | cluster_variables


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[None]:
    """Join the cluster at ``address`` or, without an address, run a local one that can hold ``workers`` workers.

    If the caller has started Ray already, that cluster is used and left running.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        # Ray caches the authentication token, but every cluster has a different one.
        forget_token = ray._raylet.AuthenticationTokenLoader.instance().reset_cache
        forget_token()
        stack.callback(forget_token)
        stack.enter_context(patch.dict(os.environ, _QUIET_VARIABLES))
        if address is None or _is_loopback(address):
            stack.enter_context(patch.dict(os.environ, _LOOPBACK_VARIABLES))
            # Ray reads that variable once, when it is imported.
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        if address is None:
            _start_local_cluster(stack, workers)
        else:
            stack.callback(ray.shutdown)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise InputError(f"ray_address {excerpt(address)} cannot be joined: {error}") from error
        yield


def _is_loopback(address: str) -> bool:
    """Connect to ``address``, and return whether it is a loopback address.

    An address where nothing listens is refused here, because Ray would keep trying it for minutes.
    """
    if address == "auto":
        return False
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdigit() and int(port) <= _MAX_PORT):
        raise InputError(f"ray_address cannot be {excerpt(address)}: it should be auto, or HOST:PORT.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            return connection.getpeername()[0].startswith(("127.", "::1"))
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {excerpt(address)}: {error}.") from error


def _start_local_cluster(stack: ExitStack, workers: int) -> None:
    """Start a cluster on loopback, which is stopped when ``stack`` closes."""
    import ray

    scratch = stack.enter_context(scratch_folder())
    earlier_children = set(psutil.Process().children())
    user_home = str(Path.home())
    ray_processes: list[psutil.Process] = []
    stack.callback(_stop_local_cluster, ray_processes)
    with patch.dict(os.environ, loopback_environment(Path(scratch)) | {"RAY_TMPDIR": scratch}):
        ray.init(
            "local",
            num_cpus=max(workers, joblib.cpu_count()),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            # The workers get the real home folder back, because they need the user's caches.
            runtime_env={"env_vars": dict.fromkeys(_HOME_VARIABLES, user_home)},
        )
    ray_processes.extend(set(psutil.Process().children()) - earlier_children)


def _stop_local_cluster(ray_processes: list[psutil.Process]) -> None:
    """Shut Ray down, then kill what is left of ``ray_processes`` and their descendants.

    ``ray.shutdown`` alone returns while its workers and agents are still exiting.
    """
    import ray

    processes = list(ray_processes)
    for process in ray_processes:
        with suppress(psutil.NoSuchProcess):
            processes += process.children(recursive=True)
    ray.shutdown()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)
