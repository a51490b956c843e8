"""The saved model: a zip of versioned JSON and XGBoost's own files. docs/formats.md describes it."""

import os
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path

import xgboost as xgb

from costopt._base.files import atomic_write
from costopt.model.classifier import keeps_rows
from costopt.model.file.layout import OBJECT_SUFFIX, why_too_large
from costopt.model.file.reading import ModelReader, release_of
from costopt.model.file.writing import files_of
from costopt.model.members.estimator import ESTIMATOR
from costopt.model.parts import ModelParts
from costopt.model.transformer_file import ModelFileError, untrusted_types

XGBOOST_VERSION = xgb.__version__


def write_model(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    """Save a model. A file that is already at `path` is replaced only once the new one is whole."""
    files = files_of(parts)
    sizes = {name: len(content) for name, content in files.items()}
    refusal = why_too_large(sizes, len(parts.ensemble.members))
    if refusal is not None:
        raise ModelFileError(f"This model could not be loaded again, so it is not saved: {refusal}.")
    keepers = _parts_that_keep_rows(parts)
    if keepers:
        warnings.warn(
            f"The saved model holds training rows, which {' and '.join(keepers)} needs. They can be read back. Guard "
            "the file as you do the data, or choose parts that keep no rows.",
            stacklevel=3,
        )
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def _parts_that_keep_rows(parts: ModelParts) -> list[str]:
    """In words, each part of the model that holds training rows."""
    keepers = set()
    transformers = []
    for member in parts.ensemble.members:
        if keeps_rows(member.predictor.estimators):
            keepers.add("its estimator" if member.name == ESTIMATOR else f"the companion {member.name!r}")
        if member.features.preprocessor is not None:
            transformers.append(member.features.preprocessor.transformer)
    descriptions = sorted(keepers)
    if keeps_rows(transformers):
        descriptions.append("its preprocessor")
    return descriptions


def read_model(path: str | os.PathLike[str], trusted: Collection[str | type] | None) -> ModelParts:
    """Open a saved model of any format. `trusted` names the types that it may hold beyond those that skops trusts."""
    if release_of(xgb.__version__) < (3, 1):
        raise ModelFileError(
            f"{path} needs XGBoost 3.1 or later, and this is {xgb.__version__}, which would misread its boosters "
            "and decide wrongly. Upgrade XGBoost."
        )
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return ModelReader(archive, Path(path), trusted).parts()
        except ModelFileError:
            raise
        # Damage can surface as nearly any error, from zipfile, zlib, json, NumPy, skops or XGBoost.
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            cause = f"{type(error).__name__}: {first_line:.200}"
            raise ModelFileError(f"{path} is damaged, or is not a costopt model ({cause}).") from error


def types_to_trust(path: Path) -> list[str]:
    """What `trusted` must name for this file to load. Only a file that was just written should be asked."""
    return sorted({name for content in stored_objects(path) for name in untrusted_types(content)})


def stored_objects(path: Path) -> list[bytes]:
    """A saved model's preprocessors, estimators and companions, as skops wrote them."""
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(OBJECT_SUFFIX)]
