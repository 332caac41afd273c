"""A learner with the scale of its features, and the folder that holds both. Nothing in it can run code."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from recbole_mindsim.agents.learners.base import CANDIDATE, USER, Learner, State
from recbole_mindsim.agents.learners.linucb import LinUCB
from recbole_mindsim.agents.learners.ppo import PPO
from recbole_mindsim.agents.learners.reinforce import Reinforce
from recbole_mindsim.agents.learners.slateq import SlateQ
from recbole_mindsim.envs.features import Features, Seen
from recbole_mindsim.envs.view import EnvView
from recbole_mindsim.errors import InputError
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.storage import digest, read_versioned, write_json

FORMAT, SUMMARY, WEIGHTS = 1, "agent.json", "agent.safetensors"
AgentName = Literal["linucb", "reinforce", "slateq", "ppo"]
LEARNERS: dict[str, type[Learner]] = {"linucb": LinUCB, "reinforce": Reinforce, "slateq": SlateQ, "ppo": PPO}


class Agent(nn.Module):
    """It knows no news and no user, only features, so it can play in any simulator and with any size of slate."""

    means: Tensor
    deviations: Tensor
    click_worth: Tensor  # the mean reward for a click

    def __init__(self, name: str, slate_size: int, discount: float = 0.0) -> None:
        super().__init__()
        self.learner = LEARNERS[name](slate_size, discount)
        self.register_buffer("means", torch.zeros(CANDIDATE + USER))
        self.register_buffer("deviations", torch.ones(CANDIDATE + USER))
        self.register_buffer("click_worth", torch.ones(()))

    def set_scale(self, steps: list[Seen]) -> None:
        """From some typical ``steps``. A feature that never varies in them is ignored from then on."""
        candidates, user, _ = map(np.concatenate, zip(*steps, strict=True))
        parts = candidates.reshape(-1, CANDIDATE).astype(float), user.astype(float)
        self.means.copy_(torch.tensor(np.concatenate([own.mean(axis=0) for own in parts])))
        deviations = np.concatenate([own.std(axis=0) for own in parts])
        self.deviations.copy_(torch.tensor(np.where(deviations > 1e-6, deviations, np.inf)))

    def state(self, seen: Seen) -> State:
        parts = zip(
            seen[:2],
            self.means.split([CANDIDATE, USER]),
            self.deviations.split([CANDIDATE, USER]),
            strict=True,
        )
        candidates, user = (
            (torch.from_numpy(own) - mean).div_(scale).clamp_(-8, 8) for own, mean, scale in parts
        )
        return State(candidates, user, torch.from_numpy(seen.categories))

    def save(self, folder: Path, summary: dict[str, Any]) -> None:
        """``summary`` gains the digest of the weights."""
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(self.state_dict()))
        summary["weights"] = digest(files=[folder / WEIGHTS])
        write_json(folder / SUMMARY, summary)

    @classmethod
    def load(cls, folder: Path, slate_size: int) -> Self:
        summary, path = read_versioned(folder / SUMMARY, FORMAT), folder / WEIGHTS
        try:
            with torch.random.fork_rng(devices=[]):
                agent = cls(summary["agent"], slate_size)
            if digest(files=[path]) == summary["weights"]:
                agent.load_state_dict(safetensors.torch.load_file(path))
                return agent
        except (OSError, SafetensorError, RuntimeError, KeyError, TypeError):
            pass
        raise InputError(
            f"{path} is missing or damaged, or does not go with {SUMMARY}. Copy the whole folder again."
        )


def is_agent_folder(policy: Any) -> bool:
    return isinstance(policy, str | Path) and (Path(policy).expanduser() / SUMMARY).is_file()


class AgentPolicy:
    """From an observation to the agent's best slate."""

    def __init__(self, view: EnvView, agent: Agent) -> None:
        self._view, self._features, self._agent = view, Features(view), agent

    @torch.no_grad()
    def __call__(self, observation: Observation) -> np.ndarray:
        if not np.array_equal(np.atleast_2d(observation["pool"]), self._view.pools()[0]):
            raise InputError(
                "An agent needs its environment's latest observation, and not a logged one: "
                "it also asks the environment for the time and for popularity."
            )
        slates = self._agent.learner.act(self._agent.state(self._features(observation)), explores=False)
        return slates.numpy().reshape(*observation["pool"].shape[:-1], -1)
