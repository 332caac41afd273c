"""Defines the command ``agent``, which trains a reinforcement-learning agent in a simulator."""

import time
from typing import Any

import torch
from platformdirs import user_cache_path
from torch.utils.tensorboard import SummaryWriter

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve, user_values
from recbole_mindsim.core.settings import EnvId, Folder
from recbole_mindsim.core.storage import code_digest, digest, resumable
from recbole_mindsim.rl.agent import FORMAT, SUMMARY, AgentName
from recbole_mindsim.rl.training import AgentSettings, train_agent
from recbole_mindsim.runs.folder import RESULT, RunFolder, RunSource
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, output_folder
from recbole_mindsim.studies.report import console


@checked
def agent(
    run: RunSource,
    agent: AgentName = "ppo",
    env: EnvId = "MINDSim-v0",
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    model: str | type | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train an agent in a simulator, into a folder that ``Policy`` takes.

    Args:
        run: A simulator's run folder, or the loaded run.
        agent: The learner.
        env: ``MINDSim-v0``, ``MINDSimLongTerm-v0`` or ``MINDSimVisits-v0``.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        model: The class of a run folder's model, if it is your own.
        **settings: The environment's arguments, ``steps``, ``discount``, ``agent_learning_rate`` and ``seed``.

    Returns:
        The content of ``agent.json``.

    Example:
        >>> recbole_mindsim.agent("saved/mindsim", "slateq", steps=200_000, output="saved/slateq")
    """
    given = user_values(config_files, settings) | {"env": env}
    started = time.perf_counter()
    resolved = _agent_settings(agent, given)
    output = output_folder(output, agent)
    # ``RESULT`` is result.json, which a trained model's run folder holds.
    if (output / RESULT).is_file():
        raise InputError(f"{output} is a run folder. Name another --output.")
    require_free(output, resolved.overwrite)
    # ``machine`` has the settings that concern only this machine, such as the cache folder.
    folder = RunFolder.open(run, model, **resolved.machine)
    simulator = load_simulator(folder, resolved.device)
    summary = {
        "format": FORMAT,
        "agent": agent,
        "env": env,
        "simulator": folder.fingerprint(),
        "trained_on": simulator.dataset["name"],
        # This is the time of the last impression that the simulator learned from.
        "training_until": folder.result["training_until"],
        # These are phrases for what the simulator assumes, and its log could not confirm.
        "assumed": assumptions(simulator, resolved),
        # These are the settings for the summary, without the two that are named.
        "settings": resolved.recorded("env", "split"),
    }
    # The checkpoint's folder is named by the settings and the code, so only the same call resumes from it.
    cache = resolved.cache_dir or user_cache_path("recbole-mindsim")
    checkpoint_folder = cache / "agents" / digest(summary, code_digest())
    stale_files = ["tensorboard/agent/events.out.tfevents.*"]
    # ``work`` holds checkpoints, and survives a crash. The files in ``draft`` move into ``output`` on success, and
    # replace those that match ``stale_files``.
    with (
        resumable(checkpoint_folder) as work,
        staged(output, SUMMARY, resolved.overwrite, stale_files) as draft,
    ):
        tensorboard = SummaryWriter(str(draft / "tensorboard" / "agent"))
        # Forking leaves the caller's random state on the CPU as it was.
        with torch.random.fork_rng(devices=[]), tensorboard:
            trained_agent, learning_curve = train_agent(
                agent, simulator, resolved, work / "checkpoint.safetensors", tensorboard.add_scalar
            )
        # A point's "valid_return" is the agent's mean return on the validation days.
        summary |= {
            "curve": learning_curve,
            "best": max(learning_curve, key=lambda point: point["valid_return"]),
            "seconds": round(time.perf_counter() - started, 1),
        }
        trained_agent.save(draft, summary)
    return console.Summary(summary | {"output": str(output)}, console.agent)


def _agent_settings(agent: AgentName, given: dict[str, Any]) -> AgentSettings:
    """Return the ``given`` settings over the defaults, and refuse those that this learner cannot take."""
    if "split" in given:
        raise InputError(
            "split cannot be set: an agent learns on the training days, and is chosen on validation."
        )
    is_bandit = agent == "linucb"
    bandit_defaults = {"discount": 0} if is_bandit else {}
    settings = resolve(AgentSettings, defaults() | bandit_defaults, given)
    if is_bandit and settings.discount:
        raise InputError(
            "discount cannot be set for linucb: as a bandit it learns only what a slate earns now."
        )
    return settings
