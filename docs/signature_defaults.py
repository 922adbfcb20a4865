"""A Griffe extension for the API reference: each documented parameter shows the default of its signature.

Griffe's NumPy parser otherwise infers it from the docstring. It takes the first choice of `{"a", "b"}`, and it
uses the first name's default for all the names in `a, b : int`.
"""

import griffe


class SignatureDefaults(griffe.Extension):
    """Replaces the defaults in every `Parameters` section of the package."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: object) -> None:
        """Update the package after it is loaded."""
        _copy_defaults(pkg)


def _copy_defaults(owner: griffe.Object) -> None:
    for member in owner.members.values():
        if not member.is_alias:
            _copy_defaults(member)
    if not isinstance(owner, griffe.Class | griffe.Function) or owner.docstring is None:
        return
    defaults = {parameter.name: parameter.default for parameter in owner.parameters}
    for section in owner.docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.parameters:
            for parameter in section.value:
                parameter.value = defaults.get(parameter.name, parameter.value)
