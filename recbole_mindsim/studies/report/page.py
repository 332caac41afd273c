"""This module writes a report as one self-contained HTML page, which loads nothing, runs nothing and escapes all text."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from recbole_mindsim.core.errors import printable
from recbole_mindsim.model.evaluator.intervals import Estimate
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
.note, figcaption { color: #556070; font-size: .9em; } figure { margin: 1.5rem 0; }
figcaption { margin-top: .6rem; } img { max-width: 100%; }
pre { background: #f3f6f9; padding: .8rem; white-space: pre-wrap; font-size: .85em; }
p, li { overflow-wrap: anywhere; max-width: 50rem; } ul { padding-left: 1.2rem; } .prominent { font-size: 1.1em; font-weight: 600; } .prominent li { margin-bottom: .5rem; }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: .2rem 2rem; }
.panels h3 { margin: .5rem 0 .1rem; font-size: .92em; } .panels section { break-inside: avoid; }
.gain { display: grid; grid-template-columns: 30% 1fr 4em; gap: .4rem; align-items: center; font-size: .88em; }
.gain span { overflow-wrap: anywhere; line-height: 1.15; } .gain b { text-align: right; font-variant-numeric: tabular-nums; }
.gain svg { width: 100%; height: 1.6em; display: block; color: #7a8594; } .gain svg.clear { color: #1261a8; }
@media (max-width: 40rem) { body { margin-top: 1rem; } h1 { font-size: 1.3rem; } th, td { padding: .25rem .4rem; } }
@media print { body { margin: 0; font-size: 10.5pt; } .scroll { overflow: visible; } figure, tr { break-inside: avoid; } h2, h3 { break-after: avoid; } }
</style></head><body>
<h1>{{ title }}</h1>
{% for part in parts %}
{% if part is string %}<p>{{ part }}</p>
{% elif part.heading is defined %}<h2>{{ part.heading }}</h2>
{% elif part.remark is defined %}<p class="note">{{ part.remark }}</p>
{% elif part.points is defined %}<ul{% if part.is_prominent %} class="prominent"{% endif %}>
{% for point in part.points %}<li>{{ point }}</li>{% endfor %}</ul>
{% elif part.panels is defined %}<figure><figcaption>{{ part.caption }}</figcaption><div class="panels">
{% for title in part.panels %}<section><h3>{{ title }}</h3>
{% for bar in part.bars(title) %}<div class="gain"><span>{{ bar.label }}</span>
<svg role="img" aria-label="{{ bar.words }}"{% if bar.is_clear %} class="clear"{% endif %}><title>{{ bar.words }}</title>
<line x1="50%" x2="50%" y2="100%" stroke="#1c2430"/>
<line x1="{{ bar.low }}" x2="{{ bar.high }}" y1="50%" y2="50%" stroke="currentColor" stroke-width="3"/>
<circle cx="{{ bar.centre }}" cy="50%" r="4" fill="currentColor"/></svg><b>{{ bar.value }}</b></div>
{% endfor %}</section>
{% endfor %}</div></figure>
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
class Note:
    """This part of a page is a paragraph in small print."""

    remark: str


@dataclass(frozen=True)
class Bullets:
    """This part of a page is a list of sentences."""

    points: list[str]
    is_prominent: bool = False


class _Bar(NamedTuple):
    """One row of a ``GainChart``. The three places are shares of the row's width, such as "62%"."""

    label: str
    value: str
    words: str  # the gain with its interval
    is_clear: bool  # whether the interval excludes zero
    low: str
    centre: str
    high: str


@dataclass(frozen=True)
class GainChart:
    """This part of a page shows relative gains with their intervals, by the title of a panel and then by label.

    It is drawn by the browser, so that its panels wrap on a phone and its text keeps its size.
    """

    panels: dict[str, dict[str, Estimate]]
    caption: str

    def bars(self, title: str) -> list[_Bar]:
        """Return the rows of the panel ``title``, which has zero in its middle."""
        gains = self.panels[title]
        ends = {
            label: np.nan_to_num([gain.low, gain.value, gain.high], nan=gain.value)
            for label, gain in gains.items()
        }
        reach = max(np.abs(list(ends.values())).max(), 0.01)
        return [
            _Bar(
                label,
                f"{gain.value:+.0%}" if abs(gain.value) >= 0.1 else f"{gain.value:+.1%}",
                f"{gain:+.1%}",
                gain.low > 0 or gain.high < 0,
                *(f"{0.5 + 0.46 * end / reach:.1%}" for end in ends[label]),
            )
            for label, gain in gains.items()
        ]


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


Part = str | Heading | Note | Bullets | GainChart | Verbatim | Table | Plot
"""A page is a list of these parts. A plain string is a paragraph."""


def write_page(path: Path, title: str, parts: list[Part]) -> None:
    """Write an HTML page with ``title`` and then the ``parts`` in order."""
    template = jinja2.Template(_TEMPLATE, autoescape=True, trim_blocks=True)
    page = template.render(title=title, parts=parts)
    # Unprintable characters are replaced line by line, so that the line breaks themselves are kept.
    lines = [printable(line) for line in page.split("\n")]
    path.write_text("\n".join(lines), encoding="utf-8")
