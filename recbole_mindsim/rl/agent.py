"""A learner with the scale of its features, and the folder that holds both. Nothing in it can run code."""

import copy
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.storage import digest, read_versioned, write_json
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.features import Features, Seen
from recbole_mindsim.rl.learners.base import CANDIDATE, USER, Learner, Situation
from recbole_mindsim.rl.learners.linucb import LinUCB
from recbole_mindsim.rl.learners.ppo import PPO
from recbole_mindsim.rl.learners.reinforce import Reinforce
from recbole_mindsim.rl.learners.slateq import SlateQ
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation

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
        parts = (torch.cat([torch.from_numpy(step[at]).flatten(0, -2) for step in steps]) for at in (0, 1))
        deviations, means = map(
            torch.cat, zip(*(torch.std_mean(own, 0, correction=0) for own in parts), strict=True)
        )
        self.means.copy_(means)
        self.deviations.copy_(deviations.where(deviations > 1e-6, torch.inf))

    def state(self, seen: Seen, room: Situation | None = None) -> Situation:
        """Written into ``room``, if there is one."""
        values = [torch.from_numpy(own) for own in seen[:3]]
        room = room or Situation(*map(torch.empty_like, values))
        scales = (own.split([CANDIDATE, USER]) for own in (self.means, self.deviations))
        for own, mean, deviation, standard in zip(values, *scales, room, strict=False):
            torch.sub(own, mean, out=standard).div_(deviation).clamp_(-8, 8)
        room.categories.copy_(values[2])
        return room

    @torch.no_grad()
    def ranking(self, seen: Seen, *sizes: int) -> np.ndarray:
        """Its slates of these ``sizes``, side by side: so a slate, and then the runners-up."""
        state, learner, slates = self.state(seen), copy.copy(self.learner), []
        for size in dict.fromkeys(sizes):
            learner.slate_size = size
            slates.append(learner.act(state, explores=False).numpy())
        return np.hstack(slates)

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


class AgentChooser(Chooser):
    """On a site it sees as much of each history as it did in training."""

    def __init__(self, agent: Agent | Path, view: EnvView) -> None:
        super().__init__(view)
        self._features, self._history_length = Features(view), None
        self._agent = Agent.load(agent, view.options.slate_size) if isinstance(agent, Path) else agent
        if view.site and isinstance(agent, Path):
            self._history_length = read_versioned(agent / SUMMARY, FORMAT)["settings"]["history_length"]

    def slates(self, observation: Observation) -> np.ndarray:
        self.require_latest(observation, "An agent")
        if self._history_length is not None and "history" in observation:
            latest = Ragged.from_padded(observation["history"]).fixed_width(self._history_length)
            observation = observation | {"history": latest}
        return self._agent.ranking(
            self._features(observation), self.view.options.slate_size, self.view.places
        )
