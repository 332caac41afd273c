"""Environments and commands under threads, forks, full disks and other hard use."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from conftest import printed_in_a_new_interpreter
from logs import read

import recbole_mindsim as rm
from recbole_mindsim.core import jit
from recbole_mindsim.core.arrays import lazy_zeros
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.simulator.kernel.draws import fill_reader_keys
from recbole_mindsim.studies.report.page import Verbatim, write_page
from recbole_mindsim.studies.report.tables import Table, write_csv

STORED = Path(__file__).with_name("release_2") / "stored"
SMALL = {"pool_size": 12, "slate_size": 3}


def test_with_two_threads_the_async_form_steps_and_minari_takes_a_relative_output_and_a_full_disk(tmp_path):
    code = f"""
import resource, signal, gymnasium as gym, minari, numpy as np, torch, recbole_mindsim as rm
torch.set_num_threads(2)
torch.ones(1000, 1000).exp().sum()
run = {str(STORED / "simulator")!r}
env = gym.make_vec("MINDSim-v0", 2, "async", simulator=run, **{SMALL})
shapes = env.reset(seed=0)[0]["pool"].shape, env.step(np.tile([0, 1, 2], (2, 1)))[1].shape
env.close()
rm.simulate(run, 3, output="out", minari=True, **{SMALL})
episode_count = minari.MinariDataset("out/minari/mindsim-v0/data").total_episodes
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
try:
    rm.simulate(run, 30, output="full", minari=True, **{SMALL})
except OSError as error:
    print(*shapes, episode_count, error.errno)
"""
    assert printed_in_a_new_interpreter(code, tmp_path, OMP_NUM_THREADS="2") == "(2, 12) (2,) 3 27"


@pytest.mark.skipif(sys.platform != "linux", reason="another system may count all that is mapped")
def test_a_cache_may_have_room_for_more_than_the_machines_memory():
    memory_bytes = psutil.virtual_memory().total + psutil.swap_memory().total
    cache = lazy_zeros((2, memory_bytes))
    cache[1, -1] = 7
    assert cache[:, -1].tolist() == [0, 7]


def test_two_threads_that_step_one_environment_take_turns():
    def rewards(threads):
        env = gym.make_vec("MINDSim-v0", 300, simulator=STORED / "simulator", **SMALL)
        env.reset(seed=0)
        with ThreadPoolExecutor(threads) as pool:
            return sorted(
                result[1].tolist() for result in pool.map(env.step, [np.tile([0, 1, 2], (300, 1))] * 200)
            )

    assert rewards(4) == rewards(1)


def test_a_clock_plays_all_the_slates_that_were_asked_for():
    env = gym.make_vec(
        "MINDSim-v0",
        50,
        simulator=STORED / "simulator-visits",
        clock=True,
        episode_length=100,
        split="valid",
        **SMALL,
    )
    env.reset(seed=0)
    steps = [env.step(np.tile([0, 1, 2], (50, 1))) for _ in range(100)]
    assert [result[3].sum() for result in steps] == [0] * 99 + [50]
    assert (np.diff([result[4]["time"] for result in steps], axis=0) > 0).all()


def test_a_turnover_that_the_news_cannot_keep_up_is_refused_and_the_named_one_lasts():
    options = {"simulator": STORED / "simulator", "pool_size": 50, "slate_size": 1, "episode_length": 40}
    with pytest.raises(rm.InputError, match=r"turnover of at most ([\d.]+),") as refusal:
        gym.make("MINDSim-v0", turnover=0.9, **options)
    env = gym.make(
        "MINDSim-v0", turnover=float(str(refusal.value).split("at most ")[1].split(",")[0]), **options
    )
    env.reset(seed=0)
    assert [env.step([0])[3] for _ in range(40)] == [False] * 39 + [True]
    largest_pool = int(re.search(r"pool_size of at most (\d+)", str(refusal.value))[1])
    env = gym.make("MINDSim-v0", turnover=0.9, **options | {"pool_size": largest_pool})
    assert env.reset(seed=0)[0]["pool"].shape == (largest_pool,)
    with pytest.raises(rm.InputError, match="too few articles"):
        gym.make("MINDSim-v0", turnover=0.9, **options | {"pool_size": largest_pool + 2})


def test_a_list_of_seeds_is_by_row():
    options = {"simulator": STORED / "simulator", **SMALL}
    single = gym.make("MINDSim-v0", **options)
    env = gym.make_vec("MINDSim-v0", 3, **options)
    np.testing.assert_array_equal(
        env.reset(seed=[7, 5, 7])[0]["pool"], [single.reset(seed=n)[0]["pool"] for n in (7, 5, 7)]
    )
    with pytest.raises(rm.InputError, match="one for each of the 3 users"):
        env.reset(seed=[1, 2])


def test_an_oracle_before_a_reset_and_too_many_users_get_plain_errors(monkeypatch):
    env = gym.make("MINDSim-v0", simulator=STORED / "simulator", **SMALL)
    with pytest.raises(rm.InputError, match="reset"):
        rm.Policy("oracle", env)(env.observation_space.sample())
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2**30}))
    with pytest.raises(rm.InputError, match="Lower num_envs"):
        gym.make_vec("MINDSim-v0", 1_000_000, simulator=STORED / "simulator", **SMALL)


def test_without_a_writable_cache_the_kernel_compiles_all_the_same(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)

    def double(number):
        return 2 * number

    assert jit.compiled(double)(4) == 8


def test_code_that_was_compiled_for_other_vectors_is_not_taken_from_the_cache(monkeypatch):
    def key():
        return fill_reader_keys._cache._index_key((), fill_reader_keys.targetctx.codegen())

    before = key()
    monkeypatch.setattr(jit, "HAS_WIDE_VECTORS", not jit.HAS_WIDE_VECTORS)
    assert key() != before


def test_no_escape_code_reaches_a_page_or_a_table(tmp_path):
    text = "\x1b]0;own\x07\x9b2J"
    table = Table(text, [text], [[text]], text)
    write_page(tmp_path / "page.html", text, [text, table, Verbatim(text)])
    write_csv(tmp_path / "table.csv", [text], [[text]])
    for written in (table.markdown(), table.latex(), *(path.read_text() for path in tmp_path.iterdir())):
        assert "own" in written and not {"\x1b", "\x07", "\x9b"} & set(written)


@pytest.mark.parametrize(
    "model", ["CAUM", "NRMS", "NAML", "NPA", "LSTUR", "DKN", "HiFiArk", "KRED", "GNewsRec", "GAUM"]
)
def test_a_model_scores_in_float16_as_recboles_enable_amp_has_it(model, world, quick):
    kind = find_model(model)
    config = NewsConfig(kind.cls, settings := kind.settings(quick))
    data = NewsDataset(config, split_log(read(world), settings))
    with torch.autocast("cpu", torch.float16):
        assert kind.cls(config, data).predict(data.batch(np.arange(8))).isfinite().all()
