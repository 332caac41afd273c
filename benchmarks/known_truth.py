"""Does what wins in a simulator learned from the synthetic world's log also win in that world?

    python benchmarks/known_truth.py FOLDER [PLOT.png]

The study is repeated for logs of several sizes. The world is played through the same environment as the simulator:
only the readers behind it are swapped for the true ones. It needs the extra ``rl``.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import add_config_files_flag, make_parser
from policy_order import kendall_tau
from worlds.world import World, WorldSettings, write_world

import recbole_mindsim as rm
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Episodes
from recbole_mindsim.simulator.pools import observation_arrays
from recbole_mindsim.simulator.readers import Readers
from recbole_mindsim.simulator.simulator import Arrivals
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.report import figures

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from ppo import as_policy, first_episode_returns, make_env, train_ppo, wrap_for_agent

ENV_ID = "MINDSim-v0"
RANKERS = ("FM", "BPR")
HEURISTICS = ("category click rate", "category count", "nearest click", "last two clicks")
REMEMBERED_CLICKS = 50


class TrueReaders(Readers):
    """Takes the place of the readers of ``episodes``, so that the world's readers do the clicking."""

    def __init__(self, world: World, episodes: Episodes) -> None:
        count = len(episodes.records)
        arrivals = Arrivals(episodes.readers.population, habits=None, states=None, summaries=None)
        super().__init__(
            episodes.simulator, episodes.period, episodes.options, count, arrivals, empty_share=0
        )
        self.users = None  # without MINDSim's users, the episodes leave the clicks to ``click_in_python``
        self.world = world
        self.episodes = episodes
        self.rng = np.random.default_rng(7)
        self.world_readers, _ = world.new_readers(count, self.rng)

    def start_user_model(self, rows: np.ndarray) -> None:
        """Draw new readers for the episodes ``rows``, and put their histories into the observation."""
        if not len(rows):
            return
        new_readers, histories = self.world.new_readers(len(rows), self.rng)
        for field, values in vars(new_readers).items():
            getattr(self.world_readers, field)[rows] = values
        self.state.history[rows] = histories.fixed_width(self.episodes.options.history_length)

    def click_in_python(
        self, rows: np.ndarray, articles: np.ndarray, run_before_clicks: Callable[[], object]
    ) -> None:
        """Draw the clicks of the world's readers ``rows`` on their slates."""
        run_before_clicks()
        if not len(rows):
            return
        slates = self.state.slate[rows]  # unlike ``articles``, it has 0 in place of a repeated article
        is_filled = slates > 0
        shown = Ragged.from_lengths(slates[is_filled], np.count_nonzero(slates, axis=1))
        times = self.episodes.period.times[self.episodes.pools.state.records["moment"][rows]]
        probabilities = self.world.click_probabilities(self.world_readers, rows, shown, times)
        clicked = np.zeros(slates.shape, bool)
        clicked[is_filled] = self.rng.random(len(probabilities)) < probabilities
        self.world.update_readers(self.world_readers, rows, shown, clicked[is_filled])
        # Clicks are numbered from 1. The probabilities of the first click stay 0, because no policy here reads them.
        self.state.click_order[rows] = np.where(clicked, clicked.cumsum(axis=1), 0)


class Heuristic(Chooser):
    """A policy that ranks the pool by one of the ``HEURISTICS``."""

    def __init__(self, view: EnvView, heuristic: str) -> None:
        super().__init__(view)
        self.heuristic = heuristic
        remembered_clicks = 2 if heuristic == "last two clicks" else REMEMBERED_CLICKS
        self.observed_clicks = ObservedClicks(view.users, remembered_clicks)

    def slates(self, observation: dict) -> np.ndarray:
        return self.best_with_repeat_penalty(self.score_pools(observation), observation)

    def score_pools(self, observation: dict) -> np.ndarray:
        """Return a score for each candidate, as [users, pool]."""
        catalogue = self.view.catalogue
        pools = observation["pool"]
        _, _, latest_clicks = self.observed_clicks.update(observation)  # with those of the history
        pool_categories = catalogue.topics[pools]

        if self.heuristic == "category click rate":
            showings = np.bincount(catalogue.topics, catalogue.shown_counts)
            clicks = np.bincount(catalogue.topics, catalogue.click_counts)
            return (clicks / (showings + 1))[pool_categories]
        if self.heuristic == "category count":
            clicked_categories = catalogue.topics[latest_clicks]
            return (pool_categories[..., None] == clicked_categories[:, None]).sum(axis=2)
        vectors = unit(catalogue.news_vectors)
        cosines = vectors[pools] @ vectors[latest_clicks].mT  # [users, pool, clicks]
        return cosines.max(axis=2) if self.heuristic == "nearest click" else cosines.sum(axis=2)


def make_true_env(run: Path, settings: WorldSettings, users: int) -> gym.vector.VectorEnv:
    """Return the test environment of the simulator ``run``, with the world's readers in place of its own."""
    env = make_env(ENV_ID, run, "test", users)
    episodes = env.unwrapped.episodes
    episodes.readers = TrueReaders(World(settings), episodes)
    episodes.state = observation_arrays(episodes.readers.state, episodes.pools.state)
    return env


def play_policies(env: gym.vector.VectorEnv, rankers: dict) -> dict[str, np.ndarray]:
    """Return each episode's clicks under the bundled policies, the heuristics and the trained ``rankers``."""
    policies = {name: rm.Policy(name, env, seed=0) for name in ("random", "popular", "content")}
    policies["content, exploring"] = rm.Policy("content", env, exploration=0.3, seed=0)
    for heuristic in HEURISTICS:
        policies[heuristic] = Heuristic(EnvView(env), heuristic).slates
    for name, ranker in rankers.items():
        policies[name] = rm.Policy(ranker, env)
    return {name: first_episode_returns(env, policy) for name, policy in policies.items()}


def describe_returns(returns: dict[str, np.ndarray], name: str) -> str:
    """Return a policy's mean return with its interval, and its gain over ``random``."""
    gain = returns[name].mean() / returns["random"].mean() - 1
    return f"{intervals.mean(returns[name]):.2f} ({gain:+.0%})"


def study_log(logged_users: int, arguments: argparse.Namespace) -> intervals.Estimate:
    """Train a simulator on a log of ``logged_users``, and return Kendall's tau between it and the world.

    For the size ``--ppo_at``, also train PPO in the simulator, and print what every policy earns in both.
    """
    settings = WorldSettings(users=logged_users)
    folder = arguments.folder / str(logged_users)
    write_world(folder / "log", settings)
    training = {
        "dataset": folder / "log",
        "config_files": arguments.config_files,
        "overwrite": True,
        "show_progress": False,
    }
    run = rm.train("MINDSim", output=folder / "simulator", gan_steps=arguments.gan_steps, **training).path
    rankers = {name: rm.train(name, output=folder / name, **training) for name in RANKERS}

    simulated_env = make_env(ENV_ID, run, "test", arguments.episodes)
    true_env = make_true_env(run, settings, arguments.episodes)
    simulated_returns = play_policies(simulated_env, rankers)
    true_returns = play_policies(true_env, rankers)
    tau = kendall_tau(np.array(list(simulated_returns.values())), np.array(list(true_returns.values())))
    print(f"Synthetic log of {logged_users} users: tau {tau:.2f}", flush=True)

    if logged_users == arguments.ppo_at:
        agent, _ = train_ppo(ENV_ID, run, arguments.ppo_steps, gamma=0.0, train_users=arguments.ppo_users)
        simulated_returns["PPO"] = first_episode_returns(wrap_for_agent(simulated_env), as_policy(agent))
        true_returns["PPO"] = first_episode_returns(wrap_for_agent(true_env), as_policy(agent))
        for name in true_returns:
            simulated_cell = describe_returns(simulated_returns, name)
            true_cell = describe_returns(true_returns, name)
            print(f"  {name:22}simulator {simulated_cell}, world {true_cell}")
    return tau


def save_plot(path: str, log_sizes: list[int], taus: list[intervals.Estimate]) -> None:
    """Draw Kendall's tau against the number of users in the log."""
    figure, (axes,) = figures.panels(1, 6, 3.2)
    x_label = "users in the log, six impressions each"
    figures.curves(axes, log_sizes, {"synthetic world": taus}, x_label, "Kendall's tau")
    axes.set(xscale="log", ylim=(0, 1.02))
    figure.savefig(path, dpi=110)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("plot", nargs="?", help="an image file to write")
    parser.add_argument(
        "--logged_users",
        type=int,
        nargs="+",
        default=[50, 150, 400, 1200, 4000],
        help="the sizes of the logs",
    )
    parser.add_argument("--episodes", type=int, default=1000, help="that each policy plays")
    parser.add_argument("--gan_steps", type=int, default=300, help="of each simulator's generator of users")
    parser.add_argument(
        "--ppo_at", type=int, default=1200, help="the size of the log for which PPO plays too"
    )
    parser.add_argument("--ppo_steps", type=int, default=1_000_000, help="of PPO's training")
    parser.add_argument("--ppo_users", type=int, default=1024, help="whom PPO serves at once in training")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    taus = [study_log(logged_users, arguments) for logged_users in arguments.logged_users]
    if arguments.plot:
        save_plot(arguments.plot, arguments.logged_users, taus)


if __name__ == "__main__":
    main()
