"""A fitted preprocessor or classifier as bytes, without pickle. skops stores functions and classes by name alone."""

import warnings
from collections.abc import Collection
from importlib import import_module
from typing import Any

from costopt._base.labels import listed

# skops does not trust these two types, though each holds only plain data. The first is a list of columns, which
# scikit-learn 1.6 keeps in every ColumnTransformer. The second has the arrays of a network's optimiser.
# They are private to scikit-learn, but stored files name them so, and they have no public name. Neither is imported
# from here. If one is renamed, `load` only asks the user to trust the new name.
_HARMLESS = (
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
)
_MOST_TYPES_LISTED = 50  # The user must name every type to trust it, so this is more than a message usually lists.


class ModelFileError(ValueError):
    """A file that cannot be opened as a model, and why."""


def untrusted_types(content: bytes) -> list[str]:
    """The full names of the types in these bytes that skops does not trust by default."""
    import skops.io

    return list(skops.io.get_untrusted_types(data=content))


def dump_transformer(transformer: Any, role: str = "preprocessor") -> bytes:
    """The object as bytes, unless it could never be loaded again. `role` names it in messages."""
    import skops.io

    content = skops.io.dumps(transformer)
    names = untrusted_types(content)
    unreachable = [name for name in names if _why_missing(name)]
    if unreachable:
        raise ValueError(
            f"The model could never be loaded, so it is not saved: its {role} uses {listed(unreachable)}. A lambda, "
            "or anything defined inside a function, cannot be found again by name. Define it at the top of a module."
        )
    in_script = [name for name in names if name.startswith("__main__.")]
    if in_script:
        warnings.warn(
            f"The {role} uses {listed(in_script)}, defined in this script or notebook (__main__). The model will "
            "load only where that is defined again, and cannot be served. Move it to a module of its own.",
            stacklevel=1,
        )
    return bytes(content)


def load_transformer(content: bytes, trusted: Collection[str], what: str) -> Any:
    """The object in these bytes, if all its types are trusted and can be imported. `what` names it in an error."""
    import skops.io

    names = untrusted_types(content)
    untrusted = [name for name in names if name not in trusted and name not in _HARMLESS]
    if untrusted:
        raise ModelFileError(
            f"{what} uses types that are not trusted by default: {listed(untrusted, _MOST_TYPES_LISTED)}. "
            "If you trust the file and these types, name them in load(path, trusted=[...]), or with --trust."
        )
    for name in names:
        cause = _why_missing(name)
        if cause is not None:
            raise ModelFileError(f"{what} needs {name}, but {cause}.")
    return skops.io.loads(content, trusted=names)


def _why_missing(name: str) -> str | None:
    """Why the class or function of this full name cannot be imported, or None if it can."""
    module, _, attribute = name.rpartition(".")
    try:
        if hasattr(import_module(module), attribute):
            return None
    except ModuleNotFoundError as error:
        return f"the module {error.name!r} is missing. Install it, or put its folder on PYTHONPATH"
    return f"the module {module!r} has no {attribute!r} here. Define it there, or use the same version"
