import os
import re
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import recbole_mindsim
from recbole_mindsim.data.world import World, WorldSettings, write_world
from recbole_mindsim.data.world_titles import TOPICS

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

SHARED = Path(__file__).parents[2] / "shared" / "data"
SMALL_WORLD = WorldSettings(
    users=400, impressions_per_user=5, news=1500, candidates=12, history=12, drift=0.3
)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real click logs in ../shared/data, which are not ours to distribute")
    return SHARED


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """A tiny untrained BERT that knows the synthetic world's words, so that tests need no download."""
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
    folder = tmp_path_factory.mktemp("text-model")
    network = transformers.BertModel(config)
    for topic in TOPICS.values():  # the words of a topic lie near each other
        own = [
            vocabulary[word]
            for word in set(re.findall(r"\w+", " ".join(topic).lower()))
            if word in vocabulary
        ]
        network.embeddings.word_embeddings.weight.data[own] += 0.03 * torch.randn(96)
    network.save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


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
def world(tmp_path_factory):
    """A small synthetic log in MIND's raw format."""
    folder = tmp_path_factory.mktemp("world") / "small-world"
    write_world(folder, SMALL_WORLD)
    return folder


@pytest.fixture(scope="session")
def mindsim(world, quick_mindsim, tmp_path_factory):
    settings = quick_mindsim | {"epochs": 4, "gan_steps": 300, "n_layers": 2}
    return recbole_mindsim.train("MINDSim", world, tmp_path_factory.mktemp("run"), **settings)
