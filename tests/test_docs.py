"""The manual's Python examples run, its links lead somewhere, and it names what is public."""

import re
import shutil
from pathlib import Path

import pytest

import recbole_mindsim
from recbole_mindsim.settings.bundled import names_in
from recbole_mindsim.simulator.options import EnvOptions

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
SIMULATOR_EXAMPLES = [
    code
    for text in PAGES.values()
    for code in re.findall(r"```python\n(.*?)```", text, re.S)
    if "gym.make" in code
]


@pytest.mark.parametrize("code", SIMULATOR_EXAMPLES, ids=range(len(SIMULATOR_EXAMPLES)))
def test_an_example_of_the_environment_runs(code, mindsim, tmp_path, monkeypatch, capsys):
    shutil.copytree(mindsim.path, tmp_path / "saved" / "mindsim")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_links_lead_to_files():
    for path, text in PAGES.items():
        for target in re.findall(r"\]\(([^)#]+)", text):
            assert (path.parent / target).exists(), f"{path.name}: {target}"


def test_every_public_name_model_and_argument_of_the_environment_is_in_the_manual():
    words = set(re.findall(r"\w+", " ".join(PAGES.values())))
    public = {name.removeprefix("Vector") for name in dir(recbole_mindsim)}
    assert not (public | {*names_in("model"), *EnvOptions.model_fields}) - words
