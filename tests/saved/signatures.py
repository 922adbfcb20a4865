"""The documented names and parameters of a release, and a check that a call written for it still binds."""

import inspect
import re
from functools import reduce
from inspect import Parameter

from saved.files import PUBLIC_FIELDS

import whyso

MODULE_NAMES = ("maskers", "methods", "surrogates", "trees", "hmil", "llm")
CALLABLE_PATHS = (
    "Explainer Game Correlations.fit configure load plot.draw core.masks.pack core.masks.unpack core.masks.mask_hash "
    "distributed.attribute distributed.reason distributed.contrast"
)
RESULT_NAMES = ("Attribution", "Semantics", "Interactions", "Reason", "Contrast", "Reasons", "Verdict", "Many")
RETURNED_CLASS_PATHS = ("WhysoError", "hmil.Model", "trees.Ensemble")
POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

# The documented keywords that the release takes through `**options`.
ATTRIBUTION_OPTIONS = "method index budget precision"
SHARED_OPTIONS = "method target interval timeout weights feasible score budget"
REASON_OPTIONS = f"{SHARED_OPTIONS} exclude smallest missing widen rel_tol abs_tol"
CONTRAST_OPTIONS = f"{SHARED_OPTIONS} frozen ranges blank"
VARIADIC_KEYWORDS = {
    "Explainer.reason": REASON_OPTIONS,
    "Explainer.reason_each": REASON_OPTIONS,
    "Explainer.contrast": CONTRAST_OPTIONS,
    "Explainer.contrast_each": CONTRAST_OPTIONS,
    "Explainer.attribute_each": ATTRIBUTION_OPTIONS,
    "Explainer.zoom": "method budget precision",
    "Explainer.check": "interval missing timeout",
    "Explainer.reasons": "interval missing timeout",
    "Explainer.report": "rows ids title output frozen timeout method budget",
    "Explainer.stream_to": "keep",
}


def resolve_path(path):
    return reduce(getattr, path.split("."), whyso)


def has_attribute(path):
    """Return whether `path` exists. A dataclass field without a default exists only as an annotation."""
    owner_path, _, name = path.rpartition(".")
    owner = resolve_path(owner_path) if owner_path else whyso
    return hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ())


def describe_signature(function, documented_words, variadic_keywords=""):
    """Return the positional parameters, the keywords, the required count and the literal defaults of `function`.

    A positional parameter whose name is not documented is recorded as None, so it can be renamed.
    """
    parameters = inspect.signature(function).parameters.values()
    positional = [parameter for parameter in parameters if parameter.kind in POSITIONAL_KINDS]
    required_count = sum(parameter.default is Parameter.empty for parameter in positional)
    # Trailing optional parameters are part of the interface only if they are documented.
    while len(positional) > required_count and positional[-1].name not in documented_words:
        positional.pop()
    documented = [parameter for parameter in parameters if parameter.name in documented_words]
    keywords = [parameter.name for parameter in documented if parameter.kind is Parameter.KEYWORD_ONLY]
    literals = [parameter for parameter in documented if isinstance(parameter.default, str | int | float)]
    return {
        "positional": [parameter.name if parameter in documented else None for parameter in positional],
        "required_count": required_count,
        "keywords": keywords + variadic_keywords.split(),
        "defaults": {parameter.name: repr(parameter.default) for parameter in literals},
    }


def find_incompatibilities(function, released):
    """Return a message for each way in which `function` breaks a call that the `released` signature accepted."""
    signature = inspect.signature(function)
    # Each argument is its own index, so that the binding shows which parameter received it.
    arguments = list(range(len(released["positional"])))
    try:
        signature.bind(*arguments[: released["required_count"]])
        bound = signature.bind(*arguments, **dict.fromkeys(released["keywords"]))
    except TypeError as error:
        return [str(error)]
    messages = []
    for index, name in enumerate(released["positional"]):
        if name is None:
            continue
        has_same_index = bound.arguments.get(name) == index
        if not has_same_index or signature.parameters[name].kind is Parameter.POSITIONAL_ONLY:
            messages.append(f"{name} must be accepted by name and at index {index}")
    for name, default in released["defaults"].items():
        if name in signature.parameters and repr(signature.parameters[name].default) != default:
            messages.append(f"the default of {name} must be {default}")
    return messages


def describe_member(path, documented_words):
    """Return the signature of a function or constructor, or None if only the name is documented."""
    member = reduce(lambda owner, name: getattr(owner, name, None), path.split("."), whyso)
    has_private_constructor = path in (*RESULT_NAMES, *RETURNED_CLASS_PATHS) or hasattr(member, "fit")
    if not callable(member) or has_private_constructor:
        return None
    parameter_names = {"players", "render", "weights"} if path == "maskers.Masked" else documented_words - {"self"}
    return describe_signature(member, parameter_names, VARIADIC_KEYWORDS.get(path, ""))


def extract_manual_code(checkout):
    """Return the Python blocks and the inline code of the manual in `checkout`, as one string."""
    page_paths = [checkout / "README.md", *checkout.glob("docs/*.md")]
    text = "\n".join(path.read_text("utf-8") for path in page_paths)
    return " ".join(re.findall(r"```python.*?```|`[^`\n]+`", text, re.DOTALL))


def find_member_names(checkout, manual_code):
    """Return the names that the manual uses as attributes or lists on its reference page."""
    attribute_names = re.findall(r"\.(\w+)", manual_code)
    reference_page = (checkout / "docs/reference.md").read_text("utf-8")
    reference_names = re.findall(r"`(\w+)", reference_page)
    return {*attribute_names, *reference_names} - {"absence", "index", "notes"}


def list_documented_members(class_path, member_names):
    """Return the paths of the documented attributes and methods of a class."""
    if class_path == "trees.Ensemble":
        return ["trees.Ensemble.predict"]
    names = member_names & set(dir(resolve_path(class_path)))
    names.update(PUBLIC_FIELDS.get(class_path, "").split())
    return [f"{class_path}.{name}" for name in names]


def describe_interface(checkout):
    """Map each path that the manual in `checkout` documents to the result of `describe_member`."""
    manual_code = extract_manual_code(checkout)
    documented_words = set(re.findall(r"\w+", manual_code))
    member_names = find_member_names(checkout, manual_code)
    paths = [*CALLABLE_PATHS.split(), *RESULT_NAMES, *RETURNED_CLASS_PATHS]
    for module_name in MODULE_NAMES:
        exported_names = resolve_path(module_name).__all__
        paths += [f"{module_name}.{name}" for name in exported_names if name in documented_words]
    class_paths = [path for path in paths if inspect.isclass(resolve_path(path))]
    for class_path in class_paths:
        paths += list_documented_members(class_path, member_names)
    return {path: describe_member(path, documented_words) for path in sorted(paths)}
