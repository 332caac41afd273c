import gc
import logging
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings
from shorter_fit import (
    ROUGH_FIT,
    SHORTER_FIT,
    SMALL_FIDELITY_SAMPLES,
    WHOLE_FIT_OF_STATES,
    fitting_with,
    shorten_fits,
)
from threadpoolctl import threadpool_limits
from worlds.titles import TOPICS
from worlds.world import START, World, WorldSettings, write_world

import recbole_mindsim
from recbole_mindsim.core.bundled import PROPERTIES
from recbole_mindsim.core.resolve import _bundled
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions

# One thread here and in every process that a test starts. Last digits depend on the number of threads, and
# with more threads than cores a test of seconds takes minutes.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

shorten_fits(SHORTER_FIT)

SHARED = Path(__file__).parents[2] / "shared" / "data"
SMALL_WORLD = WorldSettings(
    users=400, impressions_per_user=5, news=1500, candidates=12, history=12, drift=0.3
)


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="let test_cuda.py see the GPU")


def pytest_configure(config):
    if not config.getoption("--cuda"):  # the other tests fork, and expect a CPU's exact repeats
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    """Collect garbage seldom, and never among the imported objects, whose pages a fork would then have to copy."""
    gc.freeze()
    gc.set_threshold(20_000)


def in_a_fork(function, *arguments):
    """For work that changes its process. A new interpreter would spend ten seconds on its imports."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0, "see the captured stderr"


def printed_in_a_fork(code, folder, *arguments):
    """Run ``code`` in ``folder`` as ``python -c`` would, and return the last line that it prints."""
    output = Path(folder, "printed.txt").resolve()

    def run():
        os.chdir(folder)
        sys.argv = ["-c", *map(str, arguments)]
        with output.open("w") as file, redirect_stdout(file):
            exec(code, {})

    in_a_fork(run)
    return output.read_text().splitlines()[-1]


def printed_in_a_new_interpreter(code, folder, *arguments, **environment):
    """This is ``printed_in_a_fork`` for code that must inherit no imports, or needs its own ``environment``."""
    command = [sys.executable, "-c", code, *arguments]
    output = subprocess.check_output(
        command, cwd=folder, env=os.environ | environment, text=True, timeout=300
    )
    return output.splitlines()[-1]


@pytest.fixture(autouse=True)
def no_handler_of_an_earlier_test():
    logging.getLogger("recbole_mindsim").handlers.clear()  # the command line's, whose stream is closed by now


@pytest.fixture
def without_recboles_pause(monkeypatch):
    """At its end, ``run_recbole`` would wait for a second to measure the processor's load."""
    monkeypatch.setattr(psutil, "cpu_percent", lambda interval: 0.0)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real click logs in ../shared/data, which are not ours to distribute")
    return SHARED


@pytest.fixture(scope="session")
def build_once(tmp_path_factory, worker_id):
    """Return a function that has ``write(folder)`` called once for all xdist workers, and returns the folder.

    Tests must not change such a folder.
    """
    base = tmp_path_factory.getbasetemp()
    root = (base if worker_id == "master" else base.parent) / "built-once"
    root.mkdir(exist_ok=True)

    def build(name, write):
        folder = root / name
        finished_marker = root / f"{name}.finished"
        with FileLock(root / f"{name}.lock"):
            if not finished_marker.exists():
                shutil.rmtree(folder, ignore_errors=True)  # another worker may have failed halfway
                write(folder)
                finished_marker.touch()
        return folder

    return build


@pytest.fixture(scope="session")
def text_model(build_once):
    """A tiny untrained BERT that knows the synthetic world's words, so that tests need no download."""
    return build_once("text-model", write_text_model)


def write_text_model(folder):
    import transformers

    words = sorted(set(re.findall(r"\w+", " ".join(World(SMALL_WORLD).titles).lower())))
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=96,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    network = transformers.BertModel(config)
    for topic in TOPICS.values():  # the words of a topic lie near each other
        topic_tokens = [
            vocabulary[word]
            for word in set(re.findall(r"\w+", " ".join(topic).lower()))
            if word in vocabulary
        ]
        network.embeddings.word_embeddings.weight.data[topic_tokens] += 0.03 * torch.randn(96)
    network.save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)


@pytest.fixture(scope="session")
def quick(text_model, tmp_path_factory):
    """Settings that every model has, for a run of a few seconds."""
    return {
        "text_model": str(text_model),
        "cache_dir": str(tmp_path_factory.mktemp("cache")),
        "show_progress": False,
        "embedding_size": 16,
        "epochs": 2,
    }


@pytest.fixture(scope="session")
def quick_mindsim(quick):
    return quick | {"history_epochs": 1, "gan_steps": 5}


@pytest.fixture(scope="session")
def world(build_once):
    """A small synthetic log in MIND's raw format."""
    return build_once("small-world", lambda folder: write_world(folder, SMALL_WORLD))


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A synthetic log in which likeness to the history tells nothing, so that only learning finds the clicks.

    Four topics form two pairs. A reader of one is shown the other three, and clicks its partner. News that is
    shown more is clicked more.
    """
    rng = np.random.default_rng(0)
    users = 1100
    world = World(SMALL_WORLD)
    by_topic = np.stack([np.flatnonzero(world.topic[1:] == topic)[:40] + 1 for topic in range(4)])
    liked = rng.integers(4, size=users)
    lengths = rng.integers(0, 12, users)
    histories = Ragged.from_lengths(
        by_topic[np.repeat(liked, lengths), rng.integers(40, size=lengths.sum())], lengths
    )
    reader = np.r_[np.arange(users), rng.integers(users, size=150)]
    exposure = rng.normal(size=160)
    is_liked_topic = np.arange(160) // 40 == liked[reader, None]
    shown = np.argsort(100 * is_liked_topic - exposure - rng.gumbel(size=is_liked_topic.shape))[:, :10]
    logits = 4 * (shown // 40 == liked[reader, None] ^ 1) + exposure[shown] + rng.gumbel(size=shown.shape)
    candidates = Ragged.from_padded(by_topic.ravel()[shown])
    candidates = candidates.where(
        positions(candidates.lengths) < np.repeat(rng.integers(6, 11, len(reader)), 10)
    )
    logits[np.arange(10) >= candidates.lengths[:, None]] = -np.inf
    labels = (logits == logits.max(axis=1, keepdims=True))[np.isfinite(logits)]
    times = START + rng.integers(7 * 86_400, size=len(reader)).astype(float)
    folder = tmp_path_factory.mktemp("planted")
    write_mind(
        Log.generated("planted", world.log().news, histories, reader, times, candidates, labels), folder, {}
    )
    return folder


@pytest.fixture(scope="session")
def mindsim(world, quick_mindsim, build_once):
    """A small MINDSim run with its simulator. Each worker opens it with a cache of its own."""
    settings = quick_mindsim | {
        "epochs": 4,
        "gan_steps": 20,
        "n_layers": 2,
        "history_epochs": 3,
        "history_learning_rate": 0.005,
    }
    with fitting_with(WHOLE_FIT_OF_STATES):
        path = build_once("run", lambda folder: recbole_mindsim.train("MINDSim", world, folder, **settings))
    return recbole_mindsim.load(path, cache_dir=settings["cache_dir"], show_progress=False)


@pytest.fixture
def without_ray(monkeypatch):
    """``tune`` starts no Ray, and runs its trials in this process. That is quicker, and test_ray.py starts Ray."""
    monkeypatch.setattr(
        "recbole_mindsim.studies.tune.command.Workers",
        lambda _, address, use_gpu: Workers(None, address, use_gpu),
    )


@pytest.fixture
def without_report(monkeypatch):
    monkeypatch.setattr("recbole_mindsim.studies.compare.command.write_report", lambda *_: None)  # it is slow


@pytest.fixture
def small_program_runs(without_ray, without_recboles_pause, rough_fit, small_fidelity_samples, monkeypatch):
    """Spare a release's ``program.py`` the work that no documented name depends on."""
    monkeypatch.setitem(_bundled(PROPERTIES / "overall.yaml"), "replications", 2)


@pytest.fixture
def rough_fit(monkeypatch):
    shorten_fits(ROUGH_FIT, monkeypatch.setattr)


@pytest.fixture
def small_fidelity_samples(monkeypatch):
    shorten_fits(SMALL_FIDELITY_SAMPLES, monkeypatch.setattr)
