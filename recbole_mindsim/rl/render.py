"""Rendering of a user's history and last slate, as text or as a picture."""

import numpy as np

from recbole_mindsim.core.errors import printable
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.users.catalogue import Catalogue

# The layout of a picture, in pixels.
_WIDTH = 800
_LINE_HEIGHT = 20
_LEFT_MARGIN = 10
_FONT_SIZE = 14

_MAX_LINE_CHARACTERS = 200


def as_text(observation: Observation, catalogue: Catalogue) -> str:
    """Return a line with the category and title of each article in one user's history and last slate.

    Each line is marked "read" for the history, and "CLICK" or "shown" for the slate.
    """
    marked_articles = [("read", article) for article in observation.get("history", ())]
    for article, clicked in zip(observation["slate"], observation["clicks"], strict=True):
        marked_articles.append(("CLICK" if clicked else "shown", article))
    return "\n".join(
        printable(f"{mark:5} [{catalogue.categories[article]}] {catalogue.titles[article]}")
        for mark, article in marked_articles
        if article  # The number 0 is padding.
    )


def as_picture(observation: Observation, catalogue: Catalogue) -> np.ndarray:
    """Draw the lines of ``as_text`` as an RGB image [height, width, 3], with the clicks in green.

    The height allows for a full history and slate, because a video needs all its frames to have one size.
    """
    from PIL import Image, ImageDraw

    max_lines = len(observation.get("history", ())) + len(observation["slate"])
    picture = Image.new("RGB", (_WIDTH, _LINE_HEIGHT * (max_lines + 1)), "white")
    for line_number, line in enumerate(as_text(observation, catalogue).splitlines()):
        colour = "darkgreen" if line.startswith("CLICK") else "black"
        top_left = (_LEFT_MARGIN, _LINE_HEIGHT * (line_number + 0.5))
        ImageDraw.Draw(picture).text(top_left, line[:_MAX_LINE_CHARACTERS], colour, font_size=_FONT_SIZE)
    return np.array(picture)
