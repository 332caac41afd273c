"""The settings with which ``stored/`` was made, and what is asked of it. The tests ask for the same again."""

import gymnasium as gym
import numpy as np

import recbole_mindsim as rm

INPUTS = ("log", "plain", "text-model")
"""The folders of ``release_1/stored`` that these files were made from."""
SMALL = {"text_model": "text-model", "embedding_size": 8, "epochs": 3, "show_progress": False}
MINDSIM = {"history_epochs": 1, "gan_steps": 5, "gan_components": 1}
RUNS = {
    "ranker": ("NRMS", "log", {"context": True}),
    "ranker-popularity": ("FM", "log", {"popularity": True, "earlier_clicks": False}),
    "ranker-of-lists": ("LSTUR", "lists", {}),
    "ranker-of-clicks": ("Popularity", "plain", {}),
    "simulator": ("MINDSim", "log", MINDSIM),
    "simulator-visits": ("MINDSim", "visits", MINDSIM),
    "simulator-ranker": ("FM", "visits-clicked", {"build_simulator": True, "text_model": "none"}),
}
BENCHMARK = {"models": "FM+popularity=true,BPR", "num_seeds": 1, "trials": 2, "dataset": "log"}
TUNE = {"model": "FM", "trials": 3, "dataset": "log", "context": True}
RECBOLE = SMALL | {"data_path": ".", "popularity": True, "stopping_step": 5, "checkpoint_dir": "checkpoint"}
PLAYS = [
    ("simulator", "MINDSim-v0", "content"),
    ("simulator", "MINDSimLongTerm-v0", "agent"),
    ("simulator", "MINDSim-v0", "ranker"),
    ("simulator-visits", "MINDSimVisits-v0", "oracle"),
    ("simulator-visits", "MINDSimVisits-v0", "agent"),
    ("simulator-ranker", "MINDSimVisits-v0", "popular"),
]


def popular_of_then(env):
    """That release's ``popular``, which is another policy now. It is here to play the same slates."""
    catalogue = env.unwrapped.episodes.simulator.catalogue
    shown, clicks = catalogue.shown_counts.astype(float), catalogue.click_counts.astype(float)

    def slates(seen):
        np.add.at(shown, seen["slate"], 1.0), np.add.at(clicks, seen["slate"], seen["clicks"].astype(float))
        rates = (clicks[seen["pool"]] + 25 * clicks.sum() / shown.sum()) / (shown[seen["pool"]] + 25)
        scores = (rates - rates.mean(axis=1, keepdims=True)) / (rates.std(axis=1, keepdims=True) + 1e-9)
        return np.argsort(2 * seen["shown"] - scores, axis=1, kind="stable")[:, :3]

    return slates


def played(simulator, env_id, policy_name):
    """Eight users' first four slates, with their click chances and clicks, and on a clock their times."""
    sizes = {"pool_size": 12, "slate_size": 3}
    env = gym.make_vec(env_id, 8, simulator=simulator, click_probabilities=True, **sizes)
    chosen = popular_of_then(env) if policy_name == "popular" else policy_name
    policy, observation, steps = rm.Policy(chosen, env), env.reset(seed=0)[0], []
    for _ in range(4):
        observation, _, _, _, info = env.step(policy(observation))
        step = {key: observation[key] for key in ("slate", "clicks")}
        steps.append(
            step | {key: info[key] for key in ("click_probabilities", "seconds", "time") if key in info}
        )
    return {key: np.round([step[key] for step in steps], 6).tolist() for key in steps[0]}
