"""The command ``agent``."""

import time
from typing import Any

import torch
from platformdirs import user_cache_path
from torch.utils.tensorboard import SummaryWriter

from recbole_mindsim.agents.trained import FORMAT, SUMMARY, AgentName
from recbole_mindsim.agents.training import AgentSettings, train_agent
from recbole_mindsim.envs.env import MINDSimVectorEnv
from recbole_mindsim.envs.lookup import EnvId, options_for, take_options, vector_env
from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.arguments import ConfigFiles, output_folder
from recbole_mindsim.settings.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, Folder
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.storage import code_digest, digest, require_free, resumable, staged
from recbole_mindsim.threads import limited_to


@checked
def agent(
    run: Folder,
    agent: AgentName = "ppo",
    env: EnvId = "MINDSim-v0",
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    model: str | type | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train ``agent`` in the simulator ``run``, into a folder that ``Policy`` takes. Returns ``agent.json``.

    ``settings`` are the environment's arguments, and ``steps``, ``discount``, ``agent_learning_rate`` and ``seed``.
    """
    given, started = user_values(config_files, settings), time.perf_counter()
    if "split" in given:
        raise InputError(
            "split cannot be set: an agent learns on the training days, and is chosen on validation."
        )
    options = take_options(env, given)
    own = resolve(AgentSettings, defaults() | ({"discount": 0} if agent == "linucb" else {}), given)
    if agent == "linucb" and own.discount:
        raise InputError(
            "discount cannot be set for linucb: as a bandit it learns only what a slate earns now."
        )
    output = output_folder(output, agent)
    if (output / "result.json").is_file():
        raise InputError(f"{output} is a run folder. Name another --output.")
    require_free(output, own.overwrite)
    simulator = Simulator(run, options.device, model, own.cache_dir)

    def make(split: str, users: int) -> MINDSimVectorEnv:
        return vector_env(env, users, simulator, options_for(simulator, options, split))

    summary = {
        "format": FORMAT,
        "agent": agent,
        "env": env,
        "simulator": simulator.folder.fingerprint(),
        "trained_on": simulator.folder.result["dataset"]["name"],
        "settings": own.model_dump(mode="json", exclude=MACHINE_SETTINGS)
        | options.model_dump(exclude={"split"}),
    }
    cache = own.cache_dir or user_cache_path("recbole-mindsim")
    with (
        resumable(cache / "agents" / digest(summary, code_digest())) as work,
        staged(output, SUMMARY, ["tensorboard/agent/events.out.tfevents.*"]) as draft,
    ):
        with (
            torch.random.fork_rng(devices=[]),
            limited_to(1),
            SummaryWriter(str(draft / "tensorboard" / "agent")) as curves,
        ):
            trained, curve = train_agent(agent, make, own, work / "checkpoint.safetensors", curves.add_scalar)
        best = max(curve, key=lambda point: point["valid_return"])
        summary |= {"curve": curve, "best": best, "seconds": round(time.perf_counter() - started, 1)}
        trained.save(draft, summary)
    return summary | {"output": str(output)}
