"""The code that a served model needs: the packages to install, and the modules that it carries with it."""

import sys
import zipfile
from importlib.metadata import Distribution, distribution, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from costopt.model.model_file import XGBOOST_VERSION

# Types from these modules add no requirement: each is required anyway, or is carried, or cannot be.
_ALWAYS_THERE = ("__main__", "costopt", "numpy", "pandas", "scipy", "sklearn", "xgboost")


class Requirements(NamedTuple):
    """What must be importable where the model is served."""

    packages: list[str]  # As lines of a requirements.txt.
    user_modules: list[str]  # These are in no published package, so the model carries them.


def requirements_of(has_objects: bool, trusted: list[str]) -> Requirements:
    """What a model needs, given whether it holds scikit-learn objects, and the full names of its `trusted` types.

    Only a package that was installed from an index is required. The name of any other may be a stranger's on PyPI.
    """
    names = ["mlflow", "numpy", "pandas", "pyarrow", "scipy"]
    if has_objects:
        names += ["scikit-learn", "skops"]

    modules = {type_name.rpartition(".")[0] for type_name in trusted}
    provided = {*sys.stdlib_module_names, *_ALWAYS_THERE}
    other_modules = sorted(module for module in modules if _top_level(module) not in provided)
    # This reads every installed package, so it is done only if needed.
    packages_by_module = packages_distributions() if other_modules else {}

    user_modules = []
    for module in other_modules:
        providers = packages_by_module.get(_top_level(module), [])
        published = [name for name in providers if _is_published(distribution(name))]
        if published:
            names += published
        else:
            user_modules.append(module)

    packages = [f"{name}=={version(name)}" for name in dict.fromkeys(names)]
    packages.append(f"xgboost=={XGBOOST_VERSION}")
    return Requirements(packages, user_modules)


def zip_code(target: Path, user_modules: list[str]) -> None:
    """Zip the Python files of costopt, and of the top-level module that each of the user's belongs to."""
    top_level_names = dict.fromkeys(["costopt", *map(_top_level, user_modules)])
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name in top_level_names:
            spec = find_spec(name)
            if spec is None:
                continue
            if spec.submodule_search_locations:
                for folder in spec.submodule_search_locations:
                    _add_package(archive, Path(folder))
            elif spec.origin:
                archive.write(spec.origin, Path(spec.origin).name)


def _add_package(archive: zipfile.ZipFile, folder: Path) -> None:
    """Add a package's Python files and its folders. Python needs a folder's own entry if it has no __init__.py."""
    for path in [folder, *sorted(folder.rglob("*"))]:
        is_package = path.is_dir() and path.name.isidentifier() and path.name != "__pycache__"
        if path.suffix == ".py" or is_package:
            archive.write(path, path.relative_to(folder.parent))


def _top_level(module: str) -> str:
    return module.partition(".")[0]


def _is_published(package: Distribution) -> bool:
    """Whether a package was installed from an index.

    One installed from a folder or a URL records that place. So does conda's, with the folder that it was built in.
    """
    installer = package.read_text("INSTALLER")
    if installer is None:
        return False  # It may be the .egg-info folder that setuptools leaves beside the user's own code.
    return package.read_text("direct_url.json") is None or installer.strip() == "conda"
