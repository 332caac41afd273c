"""Finds the class and the default settings of the model that ``--model`` names."""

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
    """A model's class and name. A *bundled* model comes with this package, and has a YAML file of defaults."""

    name: str
    cls: type[NewsRecommender]
    is_bundled: bool

    def settings(self, given: dict[str, Any]) -> Settings:
        """Return the model's checked settings, with the ``given`` values in place of the defaults."""
        return resolve(self.cls.schema(), defaults(self.nearest_bundled()), given)

    def nearest_bundled(self) -> str | None:
        """Return the name of the bundled model whose defaults apply: this model, or its nearest bundled base class.

        The result is None for a user's model that derives from no bundled one.
        """
        if self.is_bundled:
            return self.name
        # ``names_in("model")`` lists the bundled models. "class" in each one's YAML file is its ``module:Class``.
        names_by_class_path = {model_properties(name)["class"]: name for name in names_in("model")}
        for base in self.cls.__mro__:
            class_path = f"{base.__module__}:{base.__name__}"
            if class_path in names_by_class_path:
                return names_by_class_path[class_path]
        return None


def find_model(model: str | type) -> ModelKind:
    """Find a bundled model by its name, or a user's model given as a class or as ``module:Class``."""
    if isinstance(model, str) and ":" not in model:
        return ModelKind(known_model(model), resolve_name(model_properties(model)["class"]), is_bundled=True)
    try:
        cls = resolve_name(model) if isinstance(model, str) else model
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"The model {excerpt(model)} cannot be imported as module:Class: {error}."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, NewsRecommender)):
        raise InputError(f"The model {excerpt(model)} is not a subclass of recbole_mindsim.NewsRecommender.")
    return ModelKind(cls.__name__, cls, is_bundled=False)
