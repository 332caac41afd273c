"""The requirements of ``setup.py`` are bounded below, and allow the versions that the tests run with."""

import ast
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def requirements():
    """Return the allowed versions of each package, by its name. The extras are included."""
    nodes = ast.walk(ast.parse((ROOT / "setup.py").read_text(encoding="utf-8")))
    arguments = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}
    texts = ast.literal_eval(arguments["install_requires"])
    for extra in ast.literal_eval(arguments["extras_require"]).values():
        texts += extra
    return {canonicalize_name(parsed.name): parsed.specifier for parsed in map(Requirement, texts)}


def test_every_requirement_has_a_lower_bound():
    for name, allowed in requirements().items():
        assert any(bound.operator in (">=", "==") for bound in allowed), name


def test_no_version_of_pydantic_on_which_training_fails_is_allowed():
    assert not list(requirements()["pydantic"].filter(["2.9.2", "2.10.6", "2.11.7", "2.12.5"]))


def test_the_tested_versions_are_allowed():
    allowed = requirements()
    for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines():
        name, _, version = line.partition("==")
        if canonicalize_name(name) in allowed:
            assert version in allowed[canonicalize_name(name)], line
