"""A user's program, written against the docs of commit b817573. It has to run on every later release, unchanged.

It leaves out what CHANGELOG.md has an upgrade step for.

Run it in a copy of ``stored/`` and its inputs.
"""

import contextlib
import io
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

import recbole_mindsim as rm
from recbole_mindsim.cli import main

MACHINE = {"cache_dir": "cache", "show_progress": False, "overwrite": False}
SMALL = MACHINE | {"text_model": "text-model", "embedding_size": 8, "epochs": 1}
SIMULATOR = {"history_epochs": 1, "gan_steps": 2}
ENV = {"simulator": "simulator", "pool_size": 20, "slate_size": 4}
MODELS = """MINDSim CAUM NRMS NAML LSTUR NPA GRU FM DeepFM BPR NCF SASRec GAUM Caser CORE FOSSIL FPMC GCSAN GRU4Rec HGN
HRM LightSANs NARM NextItNet NPE SHAN SINE SRGNN STAMP Random Popularity MeanEmbedding
DKN KRED HiFiArk FIM GNewsRec""".split()  # noqa: SIM905


class OwnSettings(rm.Settings):
    decay: float = 0.5


class Own(rm.NewsRecommender):
    settings: OwnSettings

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = torch.nn.Embedding(dataset.num("user_id"), self.settings.embedding_size)

    def score(self, batch: rm.Batch):
        user = self.users(batch.user) + self.settings.decay * self.news(batch.history).sum(dim=1)
        return (self.news(batch.candidates) * user[:, None]).sum(dim=2)

    def loss(self, scores, batch):
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, batch.labels)


def first_four(observation):
    return np.zeros_like(observation["slate"]) + np.arange(4)


def command(*words, **flags):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([*words, *(f"--{key}={value}" for key, value in flags.items())])
    return printed.getvalue()


def holds(folder, names):
    assert set(names.split()) <= {path.name for path in Path(folder).iterdir()}, folder


def refused(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except rm.InputError as error:
        return str(error)
    raise AssertionError(f"{function.__name__} took {args} {kwargs}")


def training():
    every = {
        "seed": 1,
        "reproducibility": True,
        "use_gpu": False,
        "gpu_id": "0",
        "accept_mind_license": False,
    }
    every |= {"protocol": "time", "valid_start": "2024-01-03", "test_start": "2024-01-04T00:00"}
    every |= {"earlier_clicks": True, "MAX_ITEM_LIST_LENGTH": 10, "popularity": True, "projection": "pca"}
    every |= {"context": True, "missing_items": "refuse", "encoding": "utf-8"}
    every |= {"finetune_steps": 1, "finetune_learning_rate": 1e-5, "stopping_step": 1, "train_batch_size": 64}
    every |= {"learner": "adamw", "learning_rate": 0.01, "weight_decay": 0.01, "date_order": "month_first"}
    every |= {"topk": "1,3", "valid_metric": "ndcg@3", "eval_batch_size": 32}
    every |= {"n_layers": 1, "n_heads": 2, "dropout": 0.1, "encoder": True, "decoder": True, "user_weight": 2}
    every |= {"decoding": "greedy", "history_learning_rate": 0.01, "ranking_only": False}
    every |= {"gan_components": 2, "gan_learning_rate": 0.001}
    assert "ndcg@3" in command(
        "train", model="MINDSim", dataset="log", output="a", **SMALL | SIMULATOR | every
    )
    holds("a", "result.json scores.tsv config.yaml model.safetensors projection.safetensors")
    holds("a", "vocabularies.json simulator.safetensors behaviour.safetensors news.parquet tensorboard")
    result = json.loads(Path("a/result.json").read_text())
    assert {
        "format",
        "model",
        "dataset",
        "split",
        "cuts",
        "pooling",
        "best",
        "seconds",
        "versions",
    } <= result.keys()
    assert result["split"]["valid"].keys() >= {"users", "impressions", "left_out"}
    assert {"auc", "mind_mrr", "ndcg@5", "ndcg@10", "mrr@3", "precision@1"} <= result["test"].keys()
    assert rm.train(config_files="a/config.yaml", output="b", **MACHINE).result["test"] == result["test"]

    parts = {f"candidate_{part}": False for part in ("self_attention", "cnn", "pooling")}
    command(model="CAUM", dataset="log", output="caum", news_encoder="own", negatives=2, **SMALL | parts)
    rm.train(
        "FM", "log", "larger-fm", simulated_users=3, simulator="simulator", simulated_clicks="greedy", **SMALL
    )
    for preset in ("mindsim-paper", "caum-paper", "ebnerd"):
        rm.train("Random", "log", preset, preset, protocol="time", valid_start=None, test_start=None, **SMALL)
    assert all("epochs" in command("--help", model=name) for name in MODELS)
    assert "epochs" in refused(rm.train, "FM", epoch=1)

    run = rm.train(model=Own, dataset="log", output="own", decay=0.1, build_simulator=True, **SMALL)
    assert gym.make("MINDSim-v0", **ENV | {"simulator": "own"}, model=Own).reset()[0]["pool"].all()
    assert [title for title, _ in run.recommend(["Striker wins"], ["Senate votes"], k=1)] == ["Senate votes"]
    Path("sections.yaml").write_text("per_model: {DKN: {dropout: 0.5}}\nstopping_step: ~")
    assert rm.train("DKN", "log", "dkn", "sections.yaml", entities=False, **SMALL).settings.dropout == 0.5
    Path("vectors.txt").write_text("".join(f"N{n} {n % 7} {n % 3} 1\n" for n in range(1, 241)))
    rm.train("FM", "log", "by-vectors", news_vectors="vectors.txt", epochs=1, **MACHINE)
    holds("by-vectors", "item_vectors.parquet")
    assert (run.path, run.settings.decay, run.result["model"]) == (Path("own"), 0.1, "Own")
    again = rm.load("own", model=Own, **MACHINE)
    assert len(again.score()) == len(again.score("log")) == run.result["split"]["test"]["impressions"]
    assert "test" in rm.predict(run="own", dataset="log", output="ranks", refit=True, model=Own, **MACHINE)
    holds("ranks", "prediction.txt prediction.zip result.json refit")
    assert zipfile.ZipFile("ranks/prediction.zip").namelist() == ["prediction.txt"]


def converting():
    assert rm.convert(dataset="log", output="news", **MACHINE)["impressions"]
    holds("news", "news.inter news.user news.item dataset.json")
    Path("mine").mkdir()
    pd.read_csv("plain/log.csv").rename(columns={"user": "who"}).to_csv("mine/rows.csv", index=False)
    pd.read_csv("plain/items.csv").to_parquet("mine/titles.parquet")
    Path("mine/before.csv").write_text("who,item\n1,N1\n")
    reading = {"columns": "user:who,clicked:none", "items_file": "titles.parquet", "unclicked_news": 3}
    command("convert", dataset="mine/rows.csv", output="c", history_file="before.csv", **reading | MACHINE)
    command("convert", dataset="mine/rows.csv", output="d", history_until="2024-02-01", **reading | MACHINE)
    assert json.loads(Path("d/dataset.json").read_text())["clicks_only"]
    events = pd.read_parquet("lists/log.parquet").replace({"clicked": {0: "shown", 1: "opened"}})
    Path("parts").mkdir()
    for number, part in events.groupby(events["user"] % 2):
        part.rename(columns={"clicked": "what"}).to_json(
            f"parts/part-{number}.jsonl", orient="records", lines=True
        )
    named = {"columns": "clicked:what", "click_values": "opened", "text_model": "none"}
    assert not rm.convert("parts/part-*.jsonl", "many", **named | MACHINE)["clicks_only"]
    assert "accept_mind_license" in refused(rm.convert, "MINDsmall", "e", **MACHINE)
    holds(
        rm.add_users(dataset="log", simulator="simulator", simulated_users=2, output="f", **SMALL), "f.user"
    )


def comparing():
    Path("space.yaml").write_text(
        "learning_rate: {loguniform: [0.001, 0.1]}\nweight_decay: {uniform: [0, 0.1]}"
    )
    table = {"models": "FM+popularity=true", "num_seeds": 1, "trials": 2, "search_space": "space.yaml"}
    command("benchmark", dataset="log", output="table", **table | SMALL)
    holds("table", "benchmark.csv benchmark.json benchmark.md benchmark.tex report.html runs searches")
    rm.tune(
        model="FM", dataset="log", trials=1, search_space="space.yaml", output="tuned", ray_workers=1, **SMALL
    )
    holds("tuned", "trials.csv best.yaml tune.json best search")
    study = {"real_users": 30, "simulated_users": 4, "models": "FM", "num_seeds": 1, "curve": "0"}
    command("augment", dataset="log", output="study", **study | SMALL | SIMULATOR)
    holds("study", "augment.csv augment.json augment.md augment.tex report.html augmented runs")
    for function, given in (
        (rm.benchmark, SMALL | {"dataset": "log"}),
        (rm.tune, SMALL | {"dataset": "log"}),
        (rm.augment, SMALL | {"dataset": "log"}),
        (rm.simulate, {"run": "simulator"}),
    ):
        assert "HOST:PORT" in refused(
            function, ray_workers=1, ray_address="no-port", output=f"g-{function.__name__}", **given
        )

    checks = {"split": "valid", "trained_policies": "FM", "second_seed": False, "ablations": True}
    summary = rm.fidelity(run="simulator", dataset="log", output="trust", **checks | MACHINE)
    assert summary["policy_tau"].keys() == summary["classifier_auc"].keys() == {"value", "low", "high"}
    holds("trust", "report.html fidelity.json")


def simulating():
    every = {
        "turnover": 0.1,
        "episode_length": 3,
        "history_length": 2,
        "split": "valid",
        "user_source": "log",
    }
    every |= {"position_bias": 0.5, "single_click": True, "click_probabilities": True, "device": "cpu"}
    for name in ("recbole_mindsim:MINDSim-v0", "MINDSimLongTerm-v0"):
        env = gym.make(name, render_mode="ansi", **ENV | every)
        ranker = rm.load("ranker", **MACHINE)
        for choice in ("random", "popular", "content", "oracle", "lookahead", "ranker", ranker, first_four):
            policy = rm.Policy(choice, env, exploration=0.1, seed=0)
            observation, _ = env.reset(seed=0)
            observation, clicks, terminated, truncated, info = env.step(policy(observation))
            assert observation.keys() == {"pool", "shown", "slate", "clicks", "history"}
            assert clicks == observation["clicks"].sum() and not (terminated or truncated)
            assert policy.propensities.shape == info["click_probabilities"].shape == (4,)
        news = observation["slate"][0]
        inner = env.unwrapped
        assert (
            inner.titles[news] in env.render() and inner.categories[news] and inner.news_vectors[news].any()
        )

    vectors = inner.news_vectors[:, :3]
    one = rm.QueryAction(gym.make("MINDSim-v0", **ENV), vectors=vectors, repeat_penalty=0.1)
    one = rm.CustomReward(rm.ClickSummary(one, vectors=vectors), reward=lambda slate, clicks: 7)
    assert one.reset(seed=0)[0].shape == (5,) and one.step(np.ones(3))[1] == 7
    many = gym.make_vec("MINDSim-v0", num_envs=2, autoreset_mode="SameStep", episode_length="log", **ENV)
    many = rm.VectorClickSummary(rm.VectorQueryAction(many, vectors, 0.1), vectors)
    many = rm.SB3VecEnv(rm.VectorCustomReward(many, lambda slate, clicks: np.full(2, 7)))
    assert many.reset().shape == (2, 5) and many.step(np.ones((2, 3)))[1].tolist() == [7, 7]

    flags = {"pool_size": 20, "slate_size": 4, "minari": True, "exploration": 0.1, "seed": 3} | every
    command(
        "simulate",
        run="simulator",
        users=9,
        policy="__main__:first_four",
        output=Path("sim").resolve(),
        **flags,
    )
    holds("sim", "behaviors.tsv news.tsv trajectories.parquet simulation.json minari")
    columns = "user step history pool shown action propensities slate clicks reward next_pool next_shown"
    assert {*columns.split(), "terminated", "truncated"} <= set(pd.read_parquet("sim/trajectories.parquet"))
    summary = rm.simulate("simulator", 5, "ranker", "sim2", pool_size=20, **MACHINE)
    assert {"clicks_per_slate", "return_per_episode", "coverage", "diversity"} <= summary.keys()


def days_and_agents():
    days = {"simulator": "simulator-visits", "pool_size": 12, "slate_size": 4}
    env = gym.make(
        "MINDSimVisits-v0", days=1, reward="seconds", no_click_leaving=0.5, hidden_state=True, **days
    )
    env = rm.ScoreAction(rm.CandidateFeatures(env))
    observation, info = env.reset(seed=0)
    assert observation["features"].shape == (12, 16) == (12, len(rm.CandidateFeatures.names["features"]))
    assert info.keys() == {"logits", "habits"} and observation["user_features"].shape == (8,)
    assert env.step(np.arange(12))[4].keys() >= {"seconds", "visit_ended", "time"}
    given = {"clock": True, "headlines": ["Striker wins"], "user_number": True, "render_mode": "rgb_array"}
    many = gym.make_vec("MINDSim-v0", 2, **ENV | given)
    policy = rm.Policy("agent", many, exploration=0.2)
    wrapped = rm.VectorCandidateFeatures(many)
    observation, info = wrapped.reset(seed=0, options={"reset_mask": np.ones(2, bool)})
    assert (
        np.allclose(policy.chances(policy(observation)), policy.propensities)
        and len(info["user_number"]) == 2
    )
    assert rm.VectorScoreAction(many).step(np.ones((2, 20)))[1].shape == (2,) and many.render()[0].ndim == 3

    sizes = {"run": "simulator-visits", "env": "MINDSimVisits-v0", "pool_size": 12, "slate_size": 4} | MACHINE
    command(
        "agent", agent="slateq", steps=1, discount=0.9, agent_learning_rate=0.02, output="slateq", **sizes
    )
    holds("slateq", "agent.json agent.safetensors tensorboard")
    summary = rm.compare(policies="content+exploration=0.1,slateq", users=20, output="ab", **sizes)
    assert summary["verdict"] and summary["policies"][1] == "slateq"
    holds("ab", "compare.json compare.csv report.html")


def inside_recbole():
    from recbole.quick_start import load_data_and_model, run_recbole
    from recbole.utils.case_study import full_sort_topk

    rm.register()
    for model in ("MINDSim", "NewsFM", "NewsSASRec", "NewsRandom", "NewsGRU4Rec"):
        given = SMALL | {"data_path": ".", "ranking_only": True, "history_epochs": 1}
        metrics = [f"Impression{name}" for name in ("AUC", "MindMRR", "NDCG", "MRR", "Precision")]
        assert "auc" in run_recbole(model, "news", config_dict=given | {"metrics": metrics})["test_result"]
    _, model, dataset, _, _, test = load_data_and_model(max(Path("saved").glob("MINDSim-*.safetensors")))
    _, news = full_sort_topk(dataset.token2id("user_id", ["U1"]), model, test, k=3)
    assert dataset.id2token("item_id", news).shape == (1, 3)


if __name__ == "__main__":
    for part in (training, converting, comparing, simulating, days_and_agents, inside_recbole):
        part()
        print(part.__name__)
