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


def played(simulator, env_id, policy_name):
    """Eight users' first four slates, with their click chances and clicks, and on a clock their times."""
    sizes = {"pool_size": 12, "slate_size": 3}
    env = gym.make_vec(env_id, 8, simulator=simulator, click_probabilities=True, **sizes)
    policy, observation, steps = rm.Policy(policy_name, env), env.reset(seed=0)[0], []
    for _ in range(4):
        observation, _, _, _, info = env.step(policy(observation))
        step = {key: observation[key] for key in ("slate", "clicks")}
        steps.append(
            step | {key: info[key] for key in ("click_probabilities", "seconds", "time") if key in info}
        )
    return {key: np.round([step[key] for step in steps], 6).tolist() for key in steps[0]}
