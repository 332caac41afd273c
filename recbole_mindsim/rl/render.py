"""A user's history and last slate, as text or as a picture."""

import numpy as np

from recbole_mindsim.core.errors import printable
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.users.catalogue import Catalogue

_WIDTH, _LINE = 800, 20  # pixels


def as_text(observation: Observation, catalogue: Catalogue) -> str:
    lines = [("read", news) for news in observation.get("history", ())]
    shown = zip(observation["slate"], observation["clicks"], strict=True)
    lines += [("CLICK" if clicked else "shown", news) for news, clicked in shown]
    return "\n".join(
        printable(f"{mark:5} [{catalogue.categories[news]}] {catalogue.titles[news]}")
        for mark, news in lines
        if news
    )


def as_picture(observation: Observation, catalogue: Catalogue) -> np.ndarray:
    """[height, width, 3]. Every frame of an environment has the same size, as a video needs."""
    from PIL import Image, ImageDraw

    lines = len(observation.get("history", ())) + len(observation["slate"])
    picture = Image.new("RGB", (_WIDTH, _LINE * (lines + 1)), "white")
    for number, line in enumerate(as_text(observation, catalogue).splitlines()):
        colour = "darkgreen" if line.startswith("CLICK") else "black"
        ImageDraw.Draw(picture).text((10, _LINE * (number + 0.5)), line[:200], colour, font_size=14)
    return np.array(picture)
