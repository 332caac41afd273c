"""Real Ray, on loopback."""

import json
import ntpath
import os
import posixpath
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from shorter_fit import rough_simulator_for

import recbole_mindsim as rm
from recbole_mindsim.core.cluster import loopback_environment, scratch_folder

pytestmark = pytest.mark.xdist_group("ray")
TESTS = Path(__file__).parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(TESTS)}


@pytest.fixture(scope="module")
def cluster():
    with scratch_folder() as scratch:
        variables = loopback_environment(Path(scratch))
        with (
            patch.dict(os.environ, RAY_AUTH_TOKEN=variables["RAY_AUTH_TOKEN"]),
            subprocess.Popen(
                [sys.executable, TESTS / "two_nodes.py"],
                env=ENVIRONMENT | variables | {"RAY_TMPDIR": scratch},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as process,
        ):
            address = process.stdout.readline().strip()
            assert address.startswith("127.")
            yield address
            family = psutil.Process(process.pid).children(recursive=True)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture
def one_life(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lives").mkdir()
    (tmp_path / "lives" / "one").touch()
    yield
    assert not list((tmp_path / "lives").iterdir()), "no worker was killed"


def test_a_search_on_two_nodes_survives_a_kill_and_equals_one_in_this_process(
    cluster, world, quick, one_life
):
    settings = quick | {"epochs": 4, "trials": 5}
    spread = rm.tune("mortal:Mortal", world, output="spread", ray_address=cluster, **settings)
    rm.benchmark("mortal:Mortal", 1, world, "alone", **settings)
    assert Path("spread/trials.csv").read_text() == Path("alone/searches/Mortal/trials.csv").read_text()
    assert {trial["status"] for trial in spread["trials"]} == {"finished", "stopped"}
    assert [path.parent.name for path in Path("spread").rglob("scores.tsv")] == ["best"]

    again = rm.train("mortal:Mortal", config_files="spread/best.yaml", cache_dir=quick["cache_dir"])
    assert again.result["test"] == spread["test"]
    assert spread["valid"]["auc"] == max(trial["valid"] for trial in spread["trials"])


def test_a_grid_on_two_nodes_survives_a_kill_and_equals_one_in_this_process(cluster, world, quick, one_life):
    arguments = ("mortal:Mortal,FM+learning_rate=1e30", 2, world)
    spread = rm.benchmark(*arguments, "spread", ray_address=cluster, **quick)
    alone = rm.benchmark(*arguments, "alone", **quick)
    assert Path("spread/benchmark.csv").read_text() == Path("alone/benchmark.csv").read_text()
    assert spread["failures"] == alone["failures"] and len(spread["failures"]) == 2


def test_a_rollout_on_two_nodes_equals_one_in_this_process(cluster, mindsim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recbole_mindsim.rl.rollout._MAX_RECORDED_CANDIDATES", 100_000)
    for output, address in (("spread", cluster), ("alone", None)):
        rm.simulate(mindsim.path, 200, "mortal:first_ten", output, ray_address=address, exploration=0.2)
    for file in ("behaviors.tsv", "trajectories.parquet", "simulation.json"):
        assert Path("spread", file).read_bytes() == Path("alone", file).read_bytes()
    assert len(list(tmp_path.glob("node-*"))) == 2


def test_augment_on_two_nodes_equals_one_in_this_process(
    cluster, world, quick_mindsim, tmp_path, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.studies.augment.study.simulator_for", rough_simulator_for)
    for name, address in (("spread", cluster), ("alone", None)):
        settings = quick_mindsim | {"epochs": 1, "cache_dir": tmp_path / f"cache-{name}", "curve": 0}
        rm.augment(world, 60, 20, "FM", 1, output=tmp_path / name, ray_address=address, **settings)
    assert (tmp_path / "spread/augment.csv").read_text() == (tmp_path / "alone/augment.csv").read_text()


def test_an_address_where_nothing_answers_is_refused_at_once(mindsim, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(rm.InputError, match="No Ray cluster answers"):
            rm.simulate(mindsim.path, output=tmp_path, ray_address=f"127.0.0.1:{unanswered.getsockname()[1]}")


def test_rays_sockets_fit_where_the_temporary_folder_has_a_long_path(tmp_path, monkeypatch):
    """By Ray's own rule for a Mac. Nothing is started."""
    from ray._private.utils import validate_socket_filepath

    (long := tmp_path / "var" / "folders" / ("x" * 30)).mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with scratch_folder() as scratch, patch.object(sys, "platform", "darwin"):
        below = "ray/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store"
        validate_socket_filepath(f"{scratch}/{below}")
        with pytest.raises(OSError, match="103 bytes"):
            validate_socket_filepath(f"{long}/{below}")


@pytest.mark.parametrize("paths", [posixpath, ntpath])
def test_ray_finds_the_file_that_keeps_it_from_the_metadata_addresses(paths, tmp_path):
    """Ray looks for it with ``os.path.expanduser``, which on Windows ignores HOME. Nothing is started."""
    with patch.dict(os.environ, {"USERPROFILE": "elsewhere"} | loopback_environment(tmp_path)):
        assert "local" in Path(paths.expanduser("~/ray_bootstrap_config.yaml")).read_text()


def can_trace():
    return (
        all(map(shutil.which, ("strace", "unshare", "ip")))
        and not subprocess.run(["unshare", "-rn", "strace", "true"], capture_output=True).returncode
    )


def tune_locally(world, quick, folder, *wrapper):
    """Returns the processes that outlived the command."""
    flags = [
        f"--{key}={value}" for key, value in (quick | {"dataset": world, "output": folder / "out"}).items()
    ]
    command = [sys.executable, TESTS.parent / "run_recbole_mindsim.py", "tune", "--model=FM", "--trials=2"]
    done = subprocess.run(
        [*wrapper, *command, "--ray_workers=1", "--search_alg=optuna", *flags],
        env=ENVIRONMENT | {"STARTED_BY_TEST": str(folder), "SPT_NOENV": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads((folder / "out" / "tune.json").read_text())["trials"]) == 2
    processes = psutil.process_iter(["environ", "name"])
    return [
        process
        for process in processes
        if (process.info["environ"] or {}).get("STARTED_BY_TEST") == str(folder)
    ]


@pytest.mark.skipif(can_trace(), reason="the traced run below shows this too")
def test_no_process_outlives_a_local_run(world, quick, tmp_path):
    assert not tune_locally(world, quick, tmp_path)


@pytest.mark.skipif(not can_trace(), reason="needs strace, ip and a network namespace of its own")
def test_a_local_run_binds_and_connects_to_loopback_alone(world, quick, tmp_path):
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", tmp_path / "trace"]
    assert not tune_locally(world, quick, tmp_path, *isolated, *traced)
    addresses = set(
        re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    )
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
