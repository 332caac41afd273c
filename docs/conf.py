"""Sphinx's settings. ``make docs`` builds from the repository's root, so the pages' relative links work unchanged."""

project = "recbole-mindsim"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
html_theme = "furo"
html_title = project
html_show_copyright = False
