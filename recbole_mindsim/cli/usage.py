"""Lists the commands and builds their help. Nothing here imports torch, so ``--help`` answers at once.

``PROPERTIES`` is the folder of the package's YAML files. It has the defaults in ``overall.yaml``, and a file for
each model and each preset, which ``names_in`` lists. A preset is a named file of settings.
"""

import textwrap

from recbole_mindsim.core.bundled import PROPERTIES, names_in
from recbole_mindsim.core.resolve import PLUG_INS, known_model

COMMANDS = {
    "train": (
        "--model=NAME [--dataset=D] [--start_from=RUN]",
        "Train and evaluate a model, and write its run folder. This is the default command. With "
        "--build_simulator=true, the folder of any model is a simulator. With --start_from, a run goes on "
        "training on a newer log.",
    ),
    "convert": (
        "--dataset=D [--columns=user:HEADING] [--click_values=A,B] [--shown_values=A,B] [--units=time:ms]",
        "Write a log as RecBole atomic files, and print how it was read. Every command that reads your own log "
        "takes these flags, and a refusal names the one that you need.",
    ),
    "benchmark": (
        "--models=A,B [--num_seeds=3] [--dataset=D] [--trials=N] [--search_space=FILE]",
        "Compare models and the three controls on one split. A+key=value sets a key for one row, and "
        "--trials first tunes each model. Run again with the same --output, it skips the runs that are finished.",
    ),
    "tune": (
        "--model=NAME [--dataset=D] [--trials=16] [--search_space=FILE] [--search_alg=optuna]",
        "Search a model's settings with Ray Tune, and write best.yaml and the best run. Run again with the "
        "same --output, it resumes. With --run=DIR --policy=module:Class --search_space=FILE, it searches a "
        "recommender's arguments on the simulated site instead, under --constraints=breadth:-0.02.",
    ),
    "predict": (
        "--run=DIR --dataset=D [--refit=false]",
        "Rank every impression of D, or of its test part, in the format of its leaderboard.",
    ),
    "fidelity": (
        "--run=DIR [--dataset=D] [--split=test] [--ablations=false] [--trained_policies=A,B] [--second_seed=true]",
        "Report how far a trained simulator can be trusted, on held-out days of the log that it learned from.",
    ),
    "augment": (
        "[--dataset=D] [--real_users=N] [--simulated_users=1000] [--models=A,B] [--num_seeds=5] [--curve=N,M]",
        "Find out whether adding simulated users to a small log helps, beside two controls.",
    ),
    "agent": (
        "--run=DIR [--agent=ppo] [--env=MINDSim-v0] [--steps=1000000] [--discount=0.97]",
        "Train linucb, reinforce, slateq or ppo in a simulator, into a folder that --policy and --policies take. "
        "The env can also be MINDSimLongTerm-v0 or MINDSimVisits-v0, and its arguments are flags too.",
    ),
    "compare": (
        "--run=DIR[,DIR] --policies=A,B [--days=N] [--users=N] [--replications=10] [--retrain_hours=24] [--env=ID]",
        "Forecast an A/B test: each policy serves a simulated site on the log's last days, up to seven, with the "
        "same readers and random draws. The first "
        "is the baseline. A policy is logged, which imitates the log's recommender; any of simulate; or your "
        "recommender as module:Class, with its arguments as +key=value. --segments=A splits the result by a user "
        "attribute. After a policy may stand +exploration=0.1, +pin=fresh@1, +pin=ITEM@2 or +cap=CATEGORY:3. "
        "With --env it plays separate episodes. "
        "It refuses a recommender whose scores do not follow their rows, and a policy that was trained on the days "
        "that are played, unless you pass --skip_checks=order or --skip_checks=future.",
    ),
    "backtest": (
        "--dataset=D --control=ARM [--policies=ARM=POLICY,ARM=POLICY]",
        "Forecast a past A/B test from the days before it and from its control arm, and put that beside what "
        "happened. The log needs a column arm. Without the arms' recommenders it replays their logged slates, "
        "which checks clicks alone. It takes the settings of train.",
    ),
    "simulate": (
        "--run=DIR [--users=1000] [--policy=random] [--exploration=0] [--env=MINDSim-v0] [--minari=false]",
        "Run a policy in a trained simulator, and write the log and the trajectories. The policy is random, "
        "popular, content, oracle, lookahead, the folder of a run or an agent, or module:function. The "
        "environment's arguments are flags too: --slate_size, --pool_size, --episode_length, --split and so on. "
        "Histories that are real, or may copy real ones, are written only with --real_histories=true.",
    ),
}
"""For every command, this holds its main arguments and a summary."""

_LINE_WIDTH = 100
_SUMMARY_INDENT = 6

_COMMON_HELP = """\
Every command also takes:
  --output=DIR            where to write; by default a new folder in saved/
  --config_files=A,B      YAML files of settings, or presets: {presets}
  --key=value             any setting, such as --epochs=5; "train --help" lists them

Every command with --run needs --model=module:Class again for a run of your own model.

tune, benchmark, augment, simulate and compare spread their work with --ray_workers=N, and over a running
Ray cluster with --ray_address=HOST:PORT.

D is a folder or zip of MIND's or EB-NeRD's files; your own log as CSV, TSV, Parquet, JSON Lines or
Excel, or a pattern for many such files; a folder of RecBole's or of converted files; or MINDdemo,
MINDsmall or MINDlarge. Left out, it is the bundled synthetic sample.

{models}"""


def help_text(command: str | None, model: str | None) -> str:
    """Return the help for ``command``, or for all commands if it is None.

    The help for ``train`` or for a ``model`` also lists the settings with their defaults.
    """
    lines = ["usage: recbole-mindsim [COMMAND] [--key=value ...]", ""]
    for name, (arguments, summary) in COMMANDS.items():
        if command in (None, name):
            wrapped_summary = textwrap.fill(summary, _LINE_WIDTH - _SUMMARY_INDENT)
            lines += [f"  {name} {arguments}", textwrap.indent(wrapped_summary, " " * _SUMMARY_INDENT)]
    model_names = ", ".join(names_in("model"))
    models = textwrap.fill(f"Models: {model_names}, or your own as module:Class.", _LINE_WIDTH)
    lines += ["", _COMMON_HELP.format(presets=", ".join(names_in("preset")), models=models)]
    if command == "train" or model:
        lines += ["", (PROPERTIES / "overall.yaml").read_text(encoding="utf-8")]
    if model and ":" not in model:  # A model given as module:Class has no YAML file.
        model_name = known_model(model)
        model_yaml = (PROPERTIES / "model" / f"{model_name}.yaml").read_text(encoding="utf-8")
        lines.append(f"# {model_name}")
        # The keys in ``PLUG_INS`` name the model's classes. They are not settings, so the help leaves them out.
        lines += [line for line in model_yaml.splitlines() if not line.startswith(PLUG_INS)]
    return "\n".join(lines)
