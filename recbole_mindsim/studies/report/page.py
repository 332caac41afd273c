"""This module writes a report as one self-contained HTML page, which loads nothing, runs nothing and escapes all text."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from recbole_mindsim.core.errors import printable
from recbole_mindsim.studies.report.tables import Table

_CSS_PIXELS_PER_INCH = 96

# The template tells the kinds of part apart by the attributes that they have.
_TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; } h2 { margin-top: 2.2rem; font-size: 1.25rem; } h3 { font-size: 1rem; margin-bottom: .3rem; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92em; }
th, td { padding: .25rem .7rem; text-align: left; border-bottom: 1px solid #dde2e8; vertical-align: top; }
td:first-child { overflow-wrap: break-word; max-width: 22rem; }
th { border-bottom: 2px solid #1c2430; } tbody tr:hover { background: #f3f6f9; }
.note, figcaption { color: #556070; font-size: .9em; } figure { margin: 1.5rem 0; } img { max-width: 100%; }
pre { background: #f3f6f9; padding: .8rem; white-space: pre-wrap; font-size: .85em; }
</style></head><body>
<h1>{{ title }}</h1>
{% for part in parts %}
{% if part is string %}<p>{{ part }}</p>
{% elif part.heading is defined %}<h2>{{ part.heading }}</h2>
{% elif part.lines is defined %}<pre>{{ part.lines }}</pre>
{% elif part.rows is defined %}<h3>{{ part.title }}</h3>
<div class="scroll"><table><thead><tr>{% for cell in part.header %}<th>{{ cell }}</th>{% endfor %}</tr></thead><tbody>
{% for row in part.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table></div><p class="note">{{ part.note }}</p>
{% else %}<figure><img alt="{{ part.caption }}" width="{{ part.width }}" src="data:image/png;base64,{{ part.png() }}">
<figcaption>{{ part.caption }}</figcaption></figure>
{% endif %}{% endfor %}
</body></html>
"""


@dataclass(frozen=True)
class Heading:
    """This part of a page is the heading of a section."""

    heading: str


@dataclass(frozen=True)
class Verbatim:
    """This part of a page is preformatted text, which keeps its line breaks and spaces."""

    lines: str


@dataclass(frozen=True)
class Plot:
    """This part of a page is a Matplotlib figure with a caption."""

    figure: Figure
    caption: str

    @property
    def width(self) -> int:
        """Return the width at which the page shows the figure, in CSS pixels."""
        return round(self.figure.get_figwidth() * _CSS_PIXELS_PER_INCH)

    def png(self) -> str:
        """Return the figure as a PNG image in base64, to be embedded in the page."""
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=150)
        return base64.b64encode(image.getvalue()).decode()


Part = str | Heading | Verbatim | Table | Plot
"""A page is a list of these parts. A plain string is a paragraph."""


def write_page(path: Path, title: str, parts: list[Part]) -> None:
    """Write an HTML page with ``title`` and then the ``parts`` in order."""
    template = jinja2.Template(_TEMPLATE, autoescape=True, trim_blocks=True)
    page = template.render(title=title, parts=parts)
    # Unprintable characters are replaced line by line, so that the line breaks themselves are kept.
    lines = [printable(line) for line in page.split("\n")]
    path.write_text("\n".join(lines), encoding="utf-8")
