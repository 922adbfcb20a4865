"""Maps the names that saved files use to classes and attributes, so that either can be renamed alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class SavedClass:
    """A class at `location`, which is "module:name" within the package, with its space-separated saved `fields`.

    `renamed` maps a saved field to its attribute where the two names differ.
    """

    location: str
    fields: str
    renamed: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def attributes(self) -> dict[str, str]:
        """The attribute for each saved field."""
        return {name: self.renamed.get(name, name) for name in self.fields.split()}

    def import_class(self) -> Any:
        """Import and return the class at `location`."""
        module_name, class_name = self.location.split(":")
        return getattr(import_module(f"whyso.{module_name}"), class_name)

    def get_fields(self, instance: object) -> dict[str, Any]:
        """Return the attribute values of `instance`, keyed by saved field name."""
        return {name: getattr(instance, attribute) for name, attribute in self.attributes.items()}

    def build_instance(self, saved_fields: Mapping[str, Any]) -> Any:
        """Construct an instance from `saved_fields`. Raise `ValueError` if one of them is not registered."""
        unknown_fields = saved_fields.keys() - self.attributes.keys()
        if unknown_fields:
            raise ValueError(f"it has the unknown field {min(unknown_fields)!r}")
        arguments = {self.attributes[name]: value for name, value in saved_fields.items()}
        return self.import_class()(**arguments)


class Registry:
    """Maps tags to classes and back, without importing a class until a file names it."""

    def __init__(self, classes: Mapping[str, SavedClass]) -> None:
        self.classes = classes
        self._tags = {f"whyso.{saved_class.location}": tag for tag, saved_class in classes.items()}

    def find_tag(self, cls: type) -> str | None:
        """Return the tag of exactly this class, or None if it is not registered."""
        return self._tags.get(f"{cls.__module__}:{cls.__qualname__}")
