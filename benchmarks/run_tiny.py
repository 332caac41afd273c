"""Run each benchmark and example once at a tiny size, to see that it still works. The figures mean nothing.

    make benchmarks-tiny
    python benchmarks/run_tiny.py [SCRIPT ...] [--skip SCRIPT ...] [--output FOLDER]

Every script gets synthetic data and a tiny untrained text model, so nothing is downloaded. A script that needs a
missing package is skipped. The exit status is 1 if any script fails. ``ray_speed`` and ``tuning_truth`` start
a local Ray. ``premium_clicks`` and ``ebnerd_forecast`` need EB-NeRD, and are left out.
"""

import argparse
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from command_line import make_parser
from worlds.world import World, WorldSettings

ROOT = Path(__file__).resolve().parents[1]
FAILURE_LINES = 25  # of a failed script's output are shown

TINY_SETTINGS = """\
text_model: {folder}/text-model
cache_dir: {folder}/cache
embedding_size: 16
epochs: 1
per_model:
  MINDSim: {{history_epochs: 1, gan_steps: 5}}
"""


@dataclass(frozen=True)
class Trial:
    """One call of a script. Its paths are relative to the output folder, which is its working directory."""

    script: str  # relative to the repository
    arguments: str
    packages: tuple[str, ...] = ()  # the optional modules that it imports
    after: tuple[str, ...] = ()  # the names of the scripts whose files it reads

    @property
    def name(self) -> str:
        return Path(self.script).stem


CONFIG = "--config_files=tiny.yaml"
TEXT_MODEL = "--text_model=text-model"
# make_world writes the log "log", and visit_truth trains the simulator that most other scripts play.
SIMULATOR = "visits/simulator"
WORLD = "--logged_users=100"
NEEDS_LOG = ("make_world",)
NEEDS_SIMULATOR = ("visit_truth",)

TRIALS = [
    # user_models needs 100 users with a list of ten on each held-out day.
    Trial("benchmarks/make_world.py", "log --users=250 --days=4 --news=1000 --candidates=25 --history=8"),
    Trial("benchmarks/visit_truth.py", f"visits {WORLD} --users=20 --epochs=1 {CONFIG}"),
    Trial(
        "benchmarks/agent_truth.py", f"visits {WORLD} --steps=1 --seeds=1 --users=20", after=NEEDS_SIMULATOR
    ),
    Trial(
        "benchmarks/live_test_power.py",
        f"{SIMULATOR} {WORLD} --tests=2 --batch_size=200",
        after=NEEDS_SIMULATOR,
    ),
    Trial(
        "benchmarks/site_truth.py",
        f"{SIMULATOR} ours {WORLD} --plays=1 --hours=12 --replications=2",
        after=NEEDS_SIMULATOR,
    ),
    Trial("benchmarks/site_real.py", f"{SIMULATOR} --resamples=5 --min_showings=15", after=NEEDS_SIMULATOR),
    Trial(
        "benchmarks/site_speed.py", f"{SIMULATOR} --readers=200 --days=0.5 --steps=2", after=NEEDS_SIMULATOR
    ),
    Trial(
        "benchmarks/agents.py",
        f"agents {SIMULATOR} {SIMULATOR} --steps=1 --seeds=1 --users=20 --user_source=log",
        after=NEEDS_SIMULATOR,
    ),
    Trial(
        "benchmarks/compare_errors.py",
        f"{SIMULATOR} --tests=2 --users=20 --replications=2 --seeds=2 --episodes=20 --pairing_episodes=50",
        after=NEEDS_SIMULATOR,
    ),
    Trial(
        "benchmarks/seconds_or_clicks.py",
        f"{SIMULATOR} --users=20 --no_click_leaving=0.25",
        after=NEEDS_SIMULATOR,
    ),
    Trial("benchmarks/recommend_speed.py", f"{SIMULATOR} --headlines=10 --repeats=1", after=NEEDS_SIMULATOR),
    Trial(
        "benchmarks/simulator_speed.py",
        f"{SIMULATOR} --seconds=0.05 --rounds=1 --batch=16 --simulated_users=20 --memory_slates 2000 4000",
        packages=("sardine",),
        after=NEEDS_SIMULATOR,
    ),
    # The checkout is compared with itself. The figures that are measured once have no tiny size.
    Trial(
        "benchmarks/against_checkout.py",
        f"{SIMULATOR} {shlex.quote(str(ROOT))} {SIMULATOR} one features ppo "
        "--rounds=1 --seconds=0.05 --agent_steps=1 --test_users=20",
        after=NEEDS_SIMULATOR,
    ),
    Trial("benchmarks/public_calls.py", f"calls convert from_frames train top_k --scale=0.3 {CONFIG}"),
    Trial("benchmarks/caum_speed.py", "caum.png --candidates 1 5 --repeats=1"),
    Trial(
        "benchmarks/training_speed.py",
        f"--users=100 --articles=1000 --layers=1 --batch_sizes=128 --repeats=1 {TEXT_MODEL}",
    ),
    Trial(
        "benchmarks/reading.py", f"reading --clicks=5000 --files=4 --users=300 --articles=1000 {TEXT_MODEL}"
    ),
    Trial("benchmarks/scale.py", f"scale small --share=0.005 --gan_steps=5 {TEXT_MODEL}"),
    Trial(
        "benchmarks/known_truth.py",
        f"known tau.png --logged_users=50 --episodes=20 --gan_steps=5 "
        f"--ppo_at=50 --ppo_steps=10 --ppo_users=8 {CONFIG}",
        packages=("stable_baselines3",),
    ),
    # The log keeps its full size, because a simulator needs 1,500 returning visits to model them.
    Trial(
        "benchmarks/sardine_truth.py",
        f"sardine-worlds bored --fresh_users=10 --episodes=50 {CONFIG}",
        packages=("sardine",),
    ),
    Trial(
        "benchmarks/newsroom_truth.py",
        f"newsrooms --worlds=cascade --seeds=1 --readers=200 --plays=2 --replications=2 --challengers=2 {CONFIG}",
    ),
    Trial(
        "benchmarks/backtest_truth.py",
        f"backtests --worlds=cascade --readers=300 --plays=2 --replications=2 --challengers=2 {CONFIG}",
    ),
    Trial(
        "benchmarks/tuning_truth.py",
        f"tuning --readers=200 --plays=1 --grid=2 --trials=2 {CONFIG}",
    ),
    Trial(
        "benchmarks/augmentation_truth.py",
        f"augmentation --worlds=factors --seeds=1 --models=FM --readers=200 --plays=1 {CONFIG}",
    ),
    Trial(
        "benchmarks/user_models.py",
        f"log user-models --models=FM --users=20 --batch=8 --seconds=0.05 {CONFIG}",
        after=NEEDS_LOG,
    ),
    Trial(
        "benchmarks/papers_claims.py",
        "log claims tiny.yaml --seeds=1 --epochs=1 --context_epochs=1",
        after=NEEDS_LOG,
    ),
    Trial("benchmarks/ray_speed.py", f"log --models=FM --seeds=1 {CONFIG}", after=NEEDS_LOG),
    Trial("examples/off_policy.py", f"{SIMULATOR} --users=200", after=NEEDS_SIMULATOR),
    Trial("examples/own_recommender.py", f"{SIMULATOR} --days=1", after=NEEDS_SIMULATOR),
    Trial("examples/http_service.py", f"{SIMULATOR} --days=0.5 --replications=2", after=NEEDS_SIMULATOR),
    Trial(
        "examples/matrix_factorisation.py",
        f"{SIMULATOR} --days=1.5 --replications=2",
        packages=("implicit",),
        after=NEEDS_SIMULATOR,
    ),
    Trial(
        "examples/ppo.py",
        f"{SIMULATOR} --steps=10 --train_users=8 --valid_users=20 --test_users=20",
        packages=("stable_baselines3",),
        after=NEEDS_SIMULATOR,
    ),
    Trial(
        "examples/libraries.py", f"{SIMULATOR} dqn", packages=("stable_baselines3",), after=NEEDS_SIMULATOR
    ),
    Trial(
        "examples/offline_rl.py",
        f"{SIMULATOR} --users=20 --steps=10",
        packages=("d3rlpy",),
        after=NEEDS_SIMULATOR,
    ),
]


def write_text_model(folder: Path) -> None:
    """Save a tiny untrained BERT that knows the words of the synthetic worlds' titles."""
    import torch
    import transformers

    words = sorted(set(re.findall(r"\w+", " ".join(World(WorldSettings()).titles).lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=96,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(
        folder
    )


def select_trials(chosen_names: list[str]) -> list[Trial]:
    """Return the trials of the chosen scripts and of those whose files they read, or all if none is chosen."""
    if not chosen_names:
        return TRIALS
    names = set(chosen_names)
    for trial in TRIALS:
        if trial.name in chosen_names:
            names.update(trial.after)
    return [trial for trial in TRIALS if trial.name in names]


def reason_to_skip(trial: Trial, skipped_names: list[str], passed_names: set[str]) -> str | None:
    """Return why ``trial`` cannot or should not run, or None if it should."""
    if trial.name in skipped_names:
        return "--skip names it"
    for package in trial.packages:
        if importlib.util.find_spec(package) is None:
            return f"it needs the optional package {package}"
    for name in trial.after:
        if name not in passed_names:
            return f"it needs the files of {name}, which did not pass"
    return None


def run_trial(trial: Trial, folder: Path) -> bool:
    """Run ``trial`` in ``folder``, where its output is kept as NAME.txt. Print a line, and return whether it passed."""
    search_path = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),  # this checkout, even if another one is installed
        "XDG_CACHE_HOME": str(folder / "cache"),  # for the commands that get no cache_dir
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",  # at these sizes, more threads only wait for each other
    }
    command = [sys.executable, ROOT / trial.script, *shlex.split(trial.arguments)]
    output_file = folder / f"{trial.name}.txt"
    started = time.perf_counter()
    with output_file.open("w") as output:
        process = subprocess.run(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    passed = process.returncode == 0
    print(
        f"{trial.name:22}{'passed' if passed else 'FAILED'} in {time.perf_counter() - started:.0f} s",
        flush=True,
    )
    if not passed:
        print(*output_file.read_text().splitlines()[-FAILURE_LINES:], sep="\n", flush=True)
    return passed


def run_trials(folder: Path, arguments: argparse.Namespace) -> list[str]:
    """Run the selected trials in ``folder``, and return the names of those that failed."""
    write_text_model(folder / "text-model")
    (folder / "tiny.yaml").write_text(TINY_SETTINGS.format(folder=folder))
    passed_names: set[str] = set()
    failed_names = []
    for trial in select_trials(arguments.scripts):
        reason = reason_to_skip(trial, arguments.skip, passed_names)
        if reason:
            print(f"{trial.name:22}skipped: {reason}", flush=True)
        elif run_trial(trial, folder):
            passed_names.add(trial.name)
        else:
            failed_names.append(trial.name)
    return failed_names


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("scripts", nargs="*", default=[], help="names without .py, to run only those")
    parser.add_argument("--skip", nargs="+", default=[], metavar="SCRIPT", help="scripts to leave out")
    parser.add_argument("--output", type=Path, help="a folder that is kept, in place of a temporary one")
    arguments = parser.parse_args()
    known_names = [trial.name for trial in TRIALS]
    for name in [*arguments.scripts, *arguments.skip]:
        if name not in known_names:
            parser.error(f"{name} is not among the scripts: {', '.join(known_names)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="benchmarks-tiny-") as scratch:
        folder = (arguments.output or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        failed_names = run_trials(folder, arguments)
    if failed_names:
        sys.exit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
