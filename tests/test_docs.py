"""The manual's examples run, its links lead somewhere, and it names what is public."""

import contextlib
import inspect
import io
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from conftest import in_a_fork

import recbole_mindsim
from recbole_mindsim.cli import main
from recbole_mindsim.core.bundled import PROPERTIES, names_in
from recbole_mindsim.core.resolve import _bundled, model_properties
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.options import EnvOptions

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def examples(page):
    """Python blocks, and as lists of words those of our commands that need no file of the reader's own."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", PAGES[page], re.S):
        if language == "python":
            yield code
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("recbole-mindsim") and not re.search("--dataset|--ray_address", line):
                yield shlex.split(re.sub(r"--(steps|num_seeds|trials)=\d+", r"--\1=1", line), comments=True)[
                    1:
                ]


PROMISED = {
    command: re.findall(r"`(\w+\.\w+|\w+/)`", files.partition(";")[0])
    for command, files in re.findall(
        r"(?m)^\| \[?`(?!tune --run)(\w+) --.*? \| (.*?) \|", PAGES[ROOT / "docs" / "commands.md"]
    )
} | {"train": ["result.json", "config.yaml", "model.safetensors"]}
"""The files that the manual's table lists for each command."""
PRINTED = {
    "events.head": r" +user +time +impression +item +clicked.*\n(.+\n){3}",
    '["reader"]': r"\{'auc': 0\.[5-9]\d*\}\n",
    "rm.fidelity": r"This simulator passes \d+ of \d+ checks.*\n.*'outcome': .*tau is 0\.\d.*\nsaved/fidelity.*\n",
    "FavouriteSections": r"(?s)In each .* served .* 3 days.*\nmine (gets|cannot) [^\n]* today.*95% interval.*",
    "Trending": r"The best of 4 trials of Trending has prior=.*\nIn clicks it gains [+-]\d.*\nIn breadth it gains .*\n",
    "mine.reindex": r"(?s) +gain +gain_low +gain_high\nfigure *\nclicks +-?\d.*\nbreadth +-\d.*",
    "run.top_k": r"(?s) +user +rank +item .*\n5 +U2 +3 +N\d+ .*\[\('(Coach|Senate)[^']*', -?\d[\d.e-]+\), .*\]\n",
    "simulated_weight": r"(0\.0|0\.25|0\.5|0\.75|1\.0)\n",
    "run_recbole": r"(?s).*'auc': 0\.\d+.*",
    "env.render": r"(read  \[\w+\] .+\n)*((shown|CLICK) \[\w+\] .+\n){10}",
    "headlines=": r"Striker wins the final 0\.\d+\nSenate passes the budget 0\.\d+\n",
}
"""What a Python example prints, by some words of it. Any other prints nothing."""
SMALL_SAMPLES = {
    "studies.fidelity.decisions._DRAWS": 2000,
    "studies.fidelity.clicks._SLATES": 3000,
    "studies.fidelity.exploits._USERS": 500,
    "studies.fidelity.likeness._DRAWN": 50,
    "studies.fidelity.optimiser._USERS": 48,
    "studies.fidelity.optimiser._ROUNDS": 1,
    "rl.training._VALID_USERS": 20,
}


def check_the_weight(session, printed):
    """The printed weight is the one that was used: the scores are those without added users exactly if it is 0."""
    run = session["run"]
    without = recbole_mindsim.train("FM", output="without")
    is_unchanged = (run.path / "scores.tsv").read_bytes() == (without.path / "scores.tsv").read_bytes()
    assert is_unchanged == (float(printed) == 0)
    assert run.result["valid"]["auc"] >= without.result["valid"]["auc"]


def check_the_count_of_passes(session, printed):
    """The printed count is that of the report, and a check of clicks is among those that pass."""
    outcomes = {name: verdict["outcome"] for name, verdict in session["report"]["verdicts"].items()}
    assert f"passes {list(outcomes.values()).count('pass')} of " in printed
    assert "pass" in (outcomes["click_choice"], outcomes["click_rate"]), outcomes


FURTHER_CHECKS = {"simulated_weight": check_the_weight, "rm.fidelity": check_the_count_of_passes}
"""These look beyond the form of what an example prints, which is found by the same words as in ``PRINTED``."""


def follow(page):
    session = {}
    for example in examples(page):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example, session) if isinstance(example, str) else main(example)
        if isinstance(example, str):
            expected = next((pattern for words, pattern in PRINTED.items() if words in example), "")
            assert re.fullmatch(expected, printed.getvalue()), (example, printed.getvalue())
            for words, check in FURTHER_CHECKS.items():
                if words in example:
                    check(session, printed.getvalue())
        else:
            folder = Path(printed.getvalue().rpartition(": ")[2].strip())  # each command ends by naming it
            names = PROMISED["train" if example[0].startswith("--") else example[0]]
            assert names and all((folder / name).exists() for name in names), (example, names)
            assert not re.search(r"\bnan\b", printed.getvalue()), printed.getvalue()


RUN = [path for path in PAGES if any(examples(path))]


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("page", RUN, ids=lambda path: path.stem)
def test_the_examples_of_a_page_give_what_it_says(page, world, mindsim, quick_mindsim, tmp_path, monkeypatch):
    """Only defaults and sample sizes are swapped, for small ones."""
    shutil.copytree(mindsim.path, tmp_path / "saved" / "mindsim")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.setattr("recbole_mindsim.data.sources.SAMPLE", world)
    for name, value in SMALL_SAMPLES.items():
        monkeypatch.setattr(f"recbole_mindsim.{name}", value)
    for values in (_bundled(PROPERTIES / "overall.yaml"), model_properties("MINDSim")):
        for key in values.keys() & quick_mindsim.keys():
            monkeypatch.setitem(values, key, (quick_mindsim | {"epochs": 1})[key])
    in_a_fork(follow, page)


def public_objects():
    yield from (getattr(recbole_mindsim, name) for name in dir(recbole_mindsim))
    yield from (
        Run,
        Run.score,
        Run.recommend,
        Run.top_k,
        Run.news_vectors,
        Run.user_vectors,
        recbole_mindsim.Policy.chances,
        recbole_mindsim.Log.from_frames,
    )


@pytest.mark.parametrize("public", list(public_objects()), ids=lambda public: public.__name__)
def test_a_public_docstring_has_the_arguments_the_result_and_an_example(public):
    text = inspect.getdoc(public)
    assert re.search(r"Example:\n +>>> ", text)
    # Users do not call these. FramesLog is exported as Log.
    if public.__name__ not in ("InputError", "Batch", "Settings", "FramesLog", "Run"):
        signature = inspect.signature(public)
        assert all(re.search(rf"\n +\**{name}: ", text) for name in signature.parameters.keys() - {"self"})
        assert "Returns:" in text or inspect.isclass(public) or signature.return_annotation is None


def test_links_lead_to_files_and_headings():
    for path, text in PAGES.items():
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), f"{path.name}: {name}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{path.name}: {name}#{anchor}"


def test_every_public_name_model_and_argument_of_the_environment_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(PAGES.values())))
    public = {name.removeprefix("Vector") for name in dir(recbole_mindsim)}
    assert not (public | {*names_in("model"), *EnvOptions.model_fields}) - words


def test_the_architecture_page_names_only_files_that_exist():
    names = re.findall(r"`(\w+/[\w/.]*)`", PAGES[ROOT / "docs" / "architecture.md"])
    assert len(names) > 40
    assert [
        name for name in names if not any((top / name).exists() for top in (ROOT, ROOT / "recbole_mindsim"))
    ] == []
