"""From what ``--model`` names to a class and its defaults."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.resolve import defaults, known_model, model_properties, resolve
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.model.base import NewsRecommender


@dataclass(frozen=True)
class ModelKind:
    name: str
    cls: type[NewsRecommender]
    is_bundled: bool

    def settings(self, given: dict[str, Any]) -> Settings:
        return resolve(self.cls.schema(), defaults(self.nearest_bundled()), given)

    def nearest_bundled(self) -> str | None:
        """A user's subclass of one of our models starts from that model's defaults."""
        if self.is_bundled:
            return self.name
        names = {model_properties(name)["class"]: name for name in names_in("model")}
        places = (f"{base.__module__}:{base.__name__}" for base in self.cls.__mro__)
        return next((names[place] for place in places if place in names), None)


def find_model(model: str | type) -> ModelKind:
    """A bundled model by its name, or the user's own as a class or as ``module:Class``."""
    if isinstance(model, str) and ":" not in model:
        return ModelKind(known_model(model), resolve_name(model_properties(model)["class"]), True)
    try:
        cls = resolve_name(model) if isinstance(model, str) else model
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"The model {excerpt(model)} cannot be imported as module:Class: {error}."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, NewsRecommender)):
        raise InputError(f"The model {excerpt(model)} is not a subclass of recbole_mindsim.NewsRecommender.")
    return ModelKind(cls.__name__, cls, False)
