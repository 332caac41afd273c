"""The manual's examples run, its links lead somewhere, and it names what is public."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from reader import examples

import recbole_mindsim
from recbole_mindsim.settings.bundled import PROPERTIES, names_in
from recbole_mindsim.simulator.options import EnvOptions, VisitOptions

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.fixture(scope="module")
def small_properties(quick_mindsim, tmp_path_factory):
    folder = shutil.copytree(PROPERTIES, tmp_path_factory.mktemp("manual") / "properties")
    for path in (folder / "overall.yaml", folder / "model" / "MINDSim.yaml"):
        values = yaml.safe_load(path.read_bytes())
        path.write_text(yaml.safe_dump({key: quick_mindsim.get(key, values[key]) for key in values}))
    return folder


# The example of the architecture page is a module, which the contract of user models runs.
RUN = [path for path in PAGES if any(examples(path)) and path.stem != "architecture"]


@pytest.mark.parametrize("page", RUN, ids=lambda path: path.stem)
def test_the_examples_of_a_page_run(page, world, mindsim, small_properties, tmp_path):
    shutil.copytree(mindsim.path, tmp_path / "saved" / "mindsim")
    command = [sys.executable, ROOT / "tests" / "reader.py", page, world, small_properties]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr[-3000:]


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
    assert not (public | {*names_in("model"), *EnvOptions.model_fields, *VisitOptions.model_fields}) - words
