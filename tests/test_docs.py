"""The manual's examples run, its links lead somewhere, and it names what is public."""

import inspect
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import in_a_fork
from manual_examples import examples_of, notebook_of, run_command, run_python
from shorter_fit import ROUGH_FIT, shorten_fits

import recbole_mindsim
from recbole_mindsim.core.bundled import PROPERTIES, names_in
from recbole_mindsim.core.resolve import _bundled, model_properties
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.options import EnvOptions

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = {path: path.read_text(encoding="utf-8") for path in [README, *sorted((ROOT / "docs").glob("*.md"))]}


PROMISED = {
    command: re.findall(r"`(\w+\.\w+|\w+/)`", files.partition(";")[0])
    for command, files in re.findall(
        r"(?m)^\| \[?`(?!tune --run)(\w+) --.*? \| (.*?) \|", PAGES[ROOT / "docs" / "commands.md"]
    )
} | {"train": ["result.json", "config.yaml", "model.safetensors"], "convert": ["dataset.json"]}
"""The files that the manual's table lists for each command."""
PRINTED = {
    "events.head": r" +user +time +impression +item +clicked.*\n(.+\n){3}",
    '["reader"]': r"\{'auc': 0\.[5-9]\d*\}\n",
    "rm.fidelity": r"This simulator passes \d+ of \d+ checks.*\n.*tau is 0\.\d.*\nsaved/fidelity.*\n",
    "FavouriteSections": r"(?s)In each .* served .* 3 days.*\nmine (gets|is not) [^\n]* today.*95% interval.*",
    '"trending"': r"trending (gets|is not) .* today.*95% interval.*\n",
    "rm.backtest": r" +arm +figure +gain +actual +adjusted +miss\n0 +b +clicks( +-?0\.\d+){3} +False\n",
    "rm.benchmark": r"(\w+ +AUC 0\.\d+ \[0\.\d+, 0\.\d+\]\n){4}Random +AUC 0\.(4[6-9]|5[0-3]).*\n",
    "rm.tune": r"The best of 4 trials of Trending has prior=.*\nIn clicks it gains [+-]\d.*\nIn breadth it gains .*\n",
    "mine.reindex": r"(?s) +gain +gain_low +gain_high\nfigure *\nclicks +-?\d.*\nbreadth +-\d.*",
    "run.top_k": r"(?s) +user +rank +item .*\n5 +U2 +3 +N\d+ .*\[\('(Coach|Senate)[^']*', -?\d[\d.e-]+\), .*\]\n",
    "simulated_weight": r"(0\.0|0\.25|0\.5|0\.75|1\.0)\n",
    "run_recbole": r"AUC 0\.[5-9]\d*\n",
    "env.render": r"(read  \[\w+\] .+\n)*((shown|CLICK) \[\w+\] .+\n){10}",
    "headlines=": r"Striker wins the final 0\.\d+\nSenate passes the budget 0\.\d+\n",
}
"""What a Python example prints, by some words of it. Any other prints nothing."""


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


def expected_output(example):
    return next((pattern for words, pattern in PRINTED.items() if words in example.code), "")


def follow(page):
    session = {}
    for example in examples_of(PAGES[page]):
        if example.language == "python":
            printed = run_python(example.code, session)
            assert re.fullmatch(expected_output(example), printed), (example.code, printed)
            for words, check in FURTHER_CHECKS.items():
                if words in example.code:
                    check(session, printed)
        for command in example.commands if page != README else ():
            printed = run_command(
                [re.sub(r"^--(steps|num_seeds|trials)=.*", r"--\1=1", word) for word in command]
            )
            folder = Path(re.findall(r"saved/\S+", printed)[-1])  # each command names it last
            names = PROMISED["train" if command[0].startswith("--") else command[0]]
            assert names and all((folder / name).exists() for name in names), (command, names)
            assert not re.search(r"\bnan\b", printed), printed


RUN = [
    path
    for path, text in PAGES.items()
    if any(example.language == "python" or example.commands for example in examples_of(text))
]


def test_the_commands_of_the_readme_are_run_with_other_pages():
    commands = {
        path: {tuple(command) for example in examples_of(text) for command in example.commands}
        for path, text in PAGES.items()
    }
    in_readme = commands.pop(README)
    assert len(in_readme) == 3 and in_readme <= set().union(*commands.values())


def test_the_output_on_a_page_has_the_form_that_its_example_gives():
    for text in PAGES.values():
        for example in examples_of(text):
            assert example.output != "", example.code
            if example.language == "python":
                assert re.fullmatch(expected_output(example), example.output or ""), example.code


def test_the_notebook_is_the_tutorial():
    notebook = (ROOT / "docs" / "tutorial.ipynb").read_text(encoding="utf-8")
    assert notebook == notebook_of(PAGES[ROOT / "docs" / "tutorial.md"])
    assert [cell["cell_type"] for cell in json.loads(notebook)["cells"]].count("code") == 5


def test_the_python_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.rst").read_text(encoding="utf-8")
    assert set(dir(recbole_mindsim)) <= set(re.findall(r"(?m)^\.\. auto\w+:: (\w+)", reference))


@pytest.mark.usefixtures("without_ray", "without_recboles_pause", "small_fidelity_samples")
@pytest.mark.parametrize("page", RUN, ids=lambda path: path.stem)
def test_the_examples_of_a_page_give_what_it_says(page, world, mindsim, quick_mindsim, tmp_path, monkeypatch):
    """Only defaults and sample sizes are swapped, for small ones."""
    shutil.copytree(mindsim.path, tmp_path / "saved" / "mindsim")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.setattr("recbole_mindsim.data.sources.SAMPLE", world)
    monkeypatch.setattr("recbole_mindsim.rl.training._VALID_USERS", 20)
    for values in (_bundled(PROPERTIES / "overall.yaml"), model_properties("MINDSim")):
        for key in values.keys() & quick_mindsim.keys():
            monkeypatch.setitem(values, key, (quick_mindsim | {"epochs": 1})[key])
    monkeypatch.setitem(_bundled(PROPERTIES / "overall.yaml"), "replications", 4)
    if page.stem != "tutorial":  # whose simulator has to pass a check
        shorten_fits(ROUGH_FIT, monkeypatch.setattr)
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
