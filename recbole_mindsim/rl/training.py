"""Training an agent on a simulator's training days, and keeping the weights that do best on its validation days.

Training goes in rounds. In each, all users play a fixed number of steps, and then the agent learns from them. The
rounds are grouped into epochs, each of which ends with a validation and a checkpoint.

A ``Situation`` holds the standardised features of users and their candidates, which are the learner's state. ``Steps``
holds a round's states, slates and rewards. An agent's ``click_worth`` is the mean reward for a click.
"""

import copy
import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.threads import only_compiled_code_on_threads
from recbole_mindsim.data.log import DAY
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.rl.agent import Agent, AgentChooser
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.features import Features
from recbole_mindsim.rl.learners.base import Situation, Steps
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import CommandSettings, first_episodes
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import episode_seconds
from recbole_mindsim.simulator.simulator import Simulator

_TRAIN_USERS = 256
_VALID_USERS = 500
_STEPS_PER_ROUND = 21
"""Each user's steps in one round. An episode of the default length takes 21: its 20 slates and a reset."""
_MAX_EPOCHS = 10
_CALIBRATION_EXPLORATION = 0.3
"""The share of random positions in the slates from which the scales of the features are estimated."""

_logger = logging.getLogger(__name__)


class AgentSettings(CommandSettings):
    """The settings of the command ``agent``. ``steps`` counts the steps of all users together."""

    steps: int = Field(1_000_000, gt=0, le=10**10)
    discount: float = Field(0.97, ge=0, le=1)
    agent_learning_rate: float = Field(0.01, gt=0, le=1)


@only_compiled_code_on_threads()
def train_agent(
    name: str,
    simulator: Simulator,
    settings: AgentSettings,
    checkpoint_path: Path,
    log_scalar: Callable[[str, float, int], Any],
) -> tuple[Agent, list[dict[str, Any]]]:
    """Train the learner ``name``, and return the agent that did best in validation, with the learning curve.

    The curve has a point for each epoch, which is also passed to ``log_scalar(key, value, steps)``. Training
    resumes from ``checkpoint_path`` if that exists. Each epoch seeds itself, so a resumed training ends with the
    same weights as an uninterrupted one.
    """
    train_env = settings.make_env(_TRAIN_USERS, simulator)
    valid_env = _validation_env(simulator, settings)
    torch.manual_seed(settings.seed)
    agent = Agent(name, settings.slate_size, settings.discount)
    _calibrate_scales(agent, train_env, settings.seed)
    best_agent = copy.deepcopy(agent)
    optimizer = torch.optim.Adam(agent.parameters(), fused=True)

    checkpoint = Checkpoint(checkpoint_path, {"agent": agent, "best": best_agent, "optimizer": optimizer})
    progress = checkpoint.restore() or {}
    curve: list[dict[str, Any]] = progress.get("curve", [])
    for point in curve:
        _log_curve_point(point, log_scalar)

    total_rounds = math.ceil(settings.steps / (_TRAIN_USERS * _STEPS_PER_ROUND))
    rounds_by_epoch = np.array_split(np.arange(total_rounds), min(_MAX_EPOCHS, total_rounds))
    for epoch in range(len(curve), len(rounds_by_epoch)):
        rounds = rounds_by_epoch[epoch]
        train_reward = _train_epoch(name, agent, optimizer, train_env, settings, epoch, rounds, total_rounds)
        valid_return = _mean_return(agent, valid_env, settings.seed)
        if all(valid_return > point["valid_return"] for point in curve):
            best_agent.load_state_dict(agent.state_dict())
        steps_done = int(rounds[-1] + 1) * _TRAIN_USERS * _STEPS_PER_ROUND
        curve.append({"steps": steps_done, "train_reward": train_reward, "valid_return": float(valid_return)})
        checkpoint.save(curve=curve)
        _log_curve_point(curve[-1], log_scalar)
        _logger.info(
            "%s, %s steps: a reward of %.3f per slate in training, and a return of %.2f per episode in validation",
            name,
            f"{steps_done:,}",
            train_reward,
            valid_return,
        )
    return best_agent, curve


def _train_epoch(
    name: str,
    agent: Agent,
    optimizer: torch.optim.Optimizer,
    env: MINDSimVectorEnv,
    settings: AgentSettings,
    epoch: int,
    rounds: np.ndarray,
    total_rounds: int,
) -> float:
    """Start new episodes, play and learn for one epoch, and return the mean reward per slate.

    ``rounds`` holds the numbers of this epoch's rounds among the ``total_rounds`` of the whole training.
    ``name`` labels the progress bar.
    """
    seed = int(np.random.SeedSequence([settings.seed, epoch]).generate_state(1)[0])
    torch.manual_seed(seed)
    collector = _ExperienceCollector(agent, env, seed)
    rewards_per_slate = []
    progress_bar = tqdm(rounds, f"{name}, epoch {epoch + 1}", disable=not settings.show_progress, leave=False)
    for round_number in progress_bar:
        # The learning rate is constant for the first half of the training, and then falls linearly to zero.
        decay = min(1, 2 - 2 * round_number / total_rounds)
        optimizer.param_groups[0]["lr"] = settings.agent_learning_rate * decay
        steps = collector.play_round()
        agent.learner.learn(steps, optimizer)
        # The learner's rewards are in units of the mean reward for a click, which ``click_worth`` undoes.
        rewards_per_slate.append(float(steps.rewards.sum() / steps.showed_slate.sum() * agent.click_worth))
        if not all(weight.isfinite().all() for weight in agent.parameters()):
            raise InputError("The agent's training diverged. Lower agent_learning_rate.")
    is_last_epoch = rounds[-1] == total_rounds - 1  # no other is shorter
    if is_last_epoch and collector.episodes_ended < _TRAIN_USERS / 2:
        _logger.info(
            "Most episodes outlasted a tenth of the training, after which all start again. "
            "The agent has hardly learned their end: raise steps."
        )
    return float(np.mean(rewards_per_slate))


def _log_curve_point(point: dict[str, Any], log_scalar: Callable[[str, float, int], Any]) -> None:
    """Pass one epoch's training reward and validation return to ``log_scalar(key, value, steps)``."""
    for key in ("train_reward", "valid_return"):
        log_scalar(key, point[key], point["steps"])


def _mean_return(agent: Agent, env: MINDSimVectorEnv, seed: int) -> float:
    """Play one episode for each user of ``env`` without exploration, and return the mean of their total rewards."""
    total_reward = 0
    # After each step, ``rows`` are the users who took it, and ``records["reward"]`` holds that step's rewards.
    for rows, _, _ in first_episodes(env, partial(AgentChooser, agent), seed):
        total_reward += env.episodes.records["reward"][rows].sum()
    return float(total_reward / env.num_envs)


def _validation_env(simulator: Simulator, settings: AgentSettings) -> MINDSimVectorEnv:
    """Return an environment on the validation days.

    A log has few validation days, so an episode whose length is set in days is cut to as many as there are.
    """
    changes: dict[str, Any] = {"split": "valid"}
    if settings.days:
        # Without the setting ``days``, an episode lasts for the split's whole days, up to 7.
        default_length_settings = settings.model_copy(update=changes | {"days": None})
        available_days = episode_seconds(simulator, default_length_settings) / DAY
        changes["days"] = min(settings.days, available_days)
    return settings.make_env(_VALID_USERS, simulator, **changes)


def _calibrate_scales(agent: Agent, env: MINDSimVectorEnv, seed: int) -> None:
    """Set the agent's scales for its features, and its mean reward for a click, from two rounds of play.

    The slates come from the policy ``"content"`` with exploration. They are partly random and partly of one
    category, so that every feature shows its range.

    That policy ranks by the cosine to what the user has read, which is why its slates tend to be of one category.
    """
    observation, _ = env.reset(seed=seed)
    features = Features(EnvView(env))
    policy = Policy("content", env, exploration=_CALIBRATION_EXPLORATION, seed=seed)
    samples = []
    # The totals start just above zero, so that their ratio is 1 if nothing is clicked.
    total_reward = 1e-9
    total_clicks = 1e-9
    for _ in range(2 * _STEPS_PER_ROUND):
        samples.append(features(observation))
        observation, rewards, *_ = env.step(policy(observation))
        total_reward += float(rewards.sum())
        total_clicks += float(observation["clicks"].sum())
    agent.fit_feature_scales(samples)
    agent.click_worth.fill_(total_reward / total_clicks)


class _ExperienceCollector:
    """Plays rounds with an exploring agent. The environment is reset once, so episodes go on from round to round."""

    def __init__(self, agent: Agent, env: MINDSimVectorEnv, seed: int) -> None:
        self._agent = agent
        self._env = env
        self._features = Features(EnvView(env))
        self.episodes_ended = 0
        observation, _ = env.reset(seed=seed)
        first_state = agent.standardise(self._features(observation))
        # All rounds share this buffer [steps + 1, users, ...]. Its last entry is the state to go on from.
        self._states = Situation(*(torch.stack([tensor] * (_STEPS_PER_ROUND + 1)) for tensor in first_state))

    @torch.no_grad()
    def play_round(self) -> Steps:
        """Play one round, and return its experience. The next round overwrites the returned states."""
        states = self._states
        for tensor in states:
            tensor[0] = tensor[-1]  # This round starts where the last one stopped.
        records = []
        for step in range(_STEPS_PER_ROUND):
            slates = self._agent.learner.act(states.at(step), explores=True).numpy()
            observation, rewards, terminated, truncated, _ = self._env.step(slates)
            ended = terminated | truncated
            self.episodes_ended += int(np.count_nonzero(ended))
            records.append(
                {
                    "slates": slates,
                    "clicks": observation["clicks"],
                    "rewards": self._rewards_by_position(rewards, observation["clicks"]),
                    "ended": ended,
                    # A step that only resets a user leaves their slate empty.
                    "showed_slate": observation["slate"][:, 0] > 0,
                }
            )
            self._agent.standardise(self._features(observation), out=states.at(step + 1))
        stacked = {key: torch.from_numpy(np.stack([record[key] for record in records])) for key in records[0]}
        return Steps(states, **stacked)

    def _rewards_by_position(self, rewards: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        """Share each of the ``rewards`` [users] equally among the slate's ``clicks`` [users, slate].

        The result is in units of the mean reward for a click.
        """
        shares = clicks / np.maximum(clicks.sum(axis=1, keepdims=True), 1)
        return (shares * rewards[:, None] / float(self._agent.click_worth)).astype(np.float32)
