"""Does what an agent learns about the long term in a simulator hold in the world that made its log?

    python benchmarks/visit_truth.py FOLDER && python benchmarks/agent_truth.py FOLDER

Agents are trained in that simulator on three seeds: greedy ones, with a discount factor of 0, and patient ones, with
--discount. They are kept in FOLDER. Both kinds then play the last week, in the simulator and in the world.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import make_parser
from true_world import (
    OBSERVED_HISTORY_LENGTH,
    SLATE_SIZE,
    TEST_END,
    TEST_START,
    add_world_flags,
    world_settings,
)
from worlds.visit_world import ReaderStates, VisitWorld
from worlds.world import CLICKED

import recbole_mindsim as rm
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.agent import AgentChooser
from recbole_mindsim.rl.rollout import episode_returns
from recbole_mindsim.rl.view import EnvView

ENV_ID = "MINDSimVisits-v0"
GREEDY_DISCOUNT = "0"
SHOWINGS_OF_CLICKED_ARTICLE = 255  # so many that an agent will not show it again


class WorldView(EnvView):
    """Answers an agent's questions to its environment for the world's readers.

    The articles and the options are those of the simulator's ``env``. Popularity comes from the log's ``traffic``.
    """

    def __init__(self, env: gym.vector.VectorEnv, traffic: Traffic, readers: ReaderStates) -> None:
        super().__init__(env)
        self.traffic = traffic
        self.readers = readers
        self.pools = np.zeros((0, 0), np.int32)

    def set_requests(self, rows: np.ndarray, pools: np.ndarray) -> None:
        """Say that the next slates are for the readers ``rows``, from their ``pools`` [rows, pool]."""
        self.rows = rows
        self.pools = pools

    def observed(self, key: str) -> np.ndarray:
        """Return the pools, which are the only part of the observation that an agent asks for."""
        return {"pool": self.pools}[key]

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time of each request, and the share of the week that is left then."""
        now = self.readers.time[self.rows]
        return now, np.maximum(TEST_END - now, 0) / (TEST_END - TEST_START)

    def signal_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a table of popularity signals with a row for each candidate, and those rows as [rows, pool]."""
        signals = self.traffic.appeal_signals(self.pools, self.readers.time[self.rows])
        table = np.ascontiguousarray(signals.reshape(self.pools.size, -1), np.float32)
        return table, np.arange(self.pools.size).reshape(self.pools.shape)


def play_in_world(
    world: VisitWorld, agent_folder: Path, env: gym.vector.VectorEnv, traffic: Traffic
) -> np.ndarray:
    """Let an agent serve the world's test week. Return the clicks of each reader who comes at all.

    The world gets as many readers as ``env`` has users.
    """
    rng = np.random.default_rng(0)
    readers, histories = world.new_readers(env.num_envs, TEST_START, rng)
    comes = readers.time < TEST_END
    view = WorldView(env, traffic, readers)
    agent = AgentChooser(agent_folder, view)
    observed_histories = histories.fixed_width(OBSERVED_HISTORY_LENGTH)
    last_slates = np.zeros((env.num_envs, SLATE_SIZE), np.int32)
    last_clicks = np.zeros_like(last_slates)

    def score_pools(readers: ReaderStates, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        """Return scores [rows, pool] by which the world shows the agent's slates, in the agent's order."""
        view.set_requests(rows, pools)
        times_ignored = readers.times_ignored[rows[:, None], pools].astype(np.int32)
        observation = {
            "pool": pools,
            "shown": np.where(times_ignored == CLICKED, SHOWINGS_OF_CLICKED_ARTICLE, times_ignored),
            "slate": last_slates[rows],
            "clicks": last_clicks[rows],
            "history": observed_histories[rows],
        }
        scores = np.zeros(pools.shape)
        np.put_along_axis(scores, agent.slates(observation), np.arange(SLATE_SIZE, 0, -1), axis=1)
        return scores

    total_clicks = np.zeros(env.num_envs)
    for reaction in world.play(readers, score_pools, TEST_END, rng):
        last_slates[reaction.rows] = reaction.slates
        last_clicks[reaction.rows] = reaction.clicked
        total_clicks[reaction.rows] += reaction.clicked.sum(axis=1)
    return total_clicks[comes]


def train_missing_agents(run: Path, discount: str, arguments: argparse.Namespace) -> list[Path]:
    """Return the folder of the agent with ``discount`` for each seed. Train those that are not there yet."""
    folders = []
    for seed in range(arguments.seeds):
        folder = arguments.folder / f"{arguments.agent}-{discount}-{arguments.steps}-{seed}"
        if not folder.exists():
            settings = {"discount": discount, "steps": arguments.steps, "seed": seed, "show_progress": False}
            rm.agent(run, arguments.agent, ENV_ID, folder, **settings)
        folders.append(folder)
    return folders


def print_gain(setting: str, greedy_clicks: np.ndarray, patient_clicks: np.ndarray) -> None:
    """Print what the patient agents gain over the greedy ones. Both arrays are [seeds, users]."""
    relative_differences = (patient_clicks - greedy_clicks) / greedy_clicks.mean()
    gain, _ = intervals.over_seeds_and_users(relative_differences, np.arange(greedy_clicks.shape[1]))
    greedy_means = greedy_clicks.mean(axis=1).round(2)
    patient_means = patient_clicks.mean(axis=1).round(2)
    print(f"In the {setting}, clicks a week by seed:", greedy_means, patient_means)
    print(f"  the discount gains {gain:+.1%}, over seeds and users")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agent", default="slateq", help="the learner")
    parser.add_argument("--discount", default="1", help="the discount factor of the patient agents")
    parser.add_argument("--steps", type=int, default=500_000, help="of each agent's training")
    parser.add_argument("--seeds", type=int, default=3, help="how many agents of each kind are trained")
    parser.add_argument("--users", type=int, default=3000, help="the readers whom each agent serves")
    add_world_flags(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    run = arguments.folder / "simulator"
    env = gym.make_vec(ENV_ID, arguments.users, simulator=run, split="test", user_source="log")
    traffic = Traffic(rm.load(run).training_split().log)
    world = VisitWorld(world_settings(arguments))
    greedy_agents = train_missing_agents(run, GREEDY_DISCOUNT, arguments)
    patient_agents = train_missing_agents(run, arguments.discount, arguments)

    def simulated_clicks(agents: list[Path]) -> np.ndarray:
        return np.array([episode_returns(env, rm.Policy(agent, env), 0) for agent in agents])

    def true_clicks(agents: list[Path]) -> np.ndarray:
        return np.array([play_in_world(world, agent, env, traffic) for agent in agents])

    print_gain("simulator", simulated_clicks(greedy_agents), simulated_clicks(patient_agents))
    print_gain("world", true_clicks(greedy_agents), true_clicks(patient_agents))


if __name__ == "__main__":
    main()
