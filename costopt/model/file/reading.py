"""A model from the files of its archive. The archive may be damaged, so nothing in it is taken on trust."""

import hashlib
import io
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.files import parse_json
from costopt.data.features.derived import Step, step_from_json
from costopt.data.features.encoding import Encoder
from costopt.data.features.preprocessing import Features, Preprocessor
from costopt.data.row_hashes import TrainingHashes
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import Calibration
from costopt.decisions.constraints.kinds import constraint_from_json
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.costs.stored import costs_from_json
from costopt.decisions.rule import Decider, Rule
from costopt.model.class_averages import ClassAverages
from costopt.model.file.checks import check_derived_columns, check_model, require
from costopt.model.file.layout import DERIVED, DIGESTS, FORMAT, FORMAT_VERSION, MANIFEST, OBJECT_SUFFIX, why_too_large
from costopt.model.members.base import Predictor
from costopt.model.members.companion import CompanionPredictor
from costopt.model.members.ensemble import BOOSTERS, BoosterPredictor, Ensemble, Member
from costopt.model.members.estimator import ESTIMATOR, EstimatorPredictor, plain_features
from costopt.model.members.merging import has_vector_leaves
from costopt.model.old_formats import as_present_predictor, in_present_format
from costopt.model.parts import ModelParts
from costopt.model.profile import Profile
from costopt.model.recipe import Recipe
from costopt.model.row_context import RowContext, Segments
from costopt.model.transformer_file import ModelFileError, load_transformer

# Boosters compress about fivefold. Far beyond that, a small file would be asking for a great deal of memory.
_MOST_EXPANSION = 200
_ANY_FILE_MAY_HOLD = 64 * 2**20  # So many bytes are harmless, however well they compress.


def release_of(version: str) -> tuple[int, ...]:
    """A version's first two numbers, such as (3, 1) for "3.1.2"."""
    return tuple(int(number) for number in version.split(".")[:2])


class ModelReader:
    """It reads one open archive. Making it checks the sizes and the format, and `parts` then gives the model, once."""

    def __init__(self, archive: zipfile.ZipFile, path: Path, trusted: Collection[str | type] | None) -> None:
        self._archive = archive
        self._path = path
        self._trusted = _full_names(trusted)
        self._refuse_if_large(archive)
        manifest = parse_json(self._unpack(MANIFEST))
        self._check_format(manifest)
        self._refuse_if_large(archive, max(len(manifest["boosters"]), len(manifest["features"])))
        self._manifest = in_present_format(manifest)

    def parts(self) -> ModelParts:
        stored = self._manifest
        schema = Schema.from_json(stored["schema"])
        steps = self._steps()
        all_features = [self._features(entry, schema, steps) for entry in stored["features"]]
        members = [self._member(entry, all_features) for entry in stored["boosters"]]
        segments = {key: self._segments(entry, steps) for key, entry in stored["segments"].items()}
        profile = Profile.from_json(stored["profile"]) if stored["profile"] else None
        recipe = Recipe.from_json(stored["recipe"]) if stored["recipe"] else None
        parts = ModelParts(
            costs=self._costs(),
            constraints=tuple(constraint_from_json(entry) for entry in stored["constraints"]),
            ensemble=Ensemble(schema, members, np.array(stored["offset"], dtype=float)),
            decider=self._decider(),
            averages=ClassAverages.from_json(stored["class_averages"]),
            target=stored["target"],
            rule_kind=stored["rule_kind"],
            params=stored["params"],
            training_rows=self._training_rows(),
            blended_params=tuple(map(dict, stored["blended_params"])),
            profile=profile,
            row_context=RowContext(segments),
            recipe=recipe,
        )
        check_model(parts)
        return parts

    # The parts of the model

    def _costs(self) -> CostMatrix:
        """The costs, which remember the order in which the user listed the classes."""
        costs = costs_from_json(self._manifest["costs"])
        order = tuple(map(int, self._manifest["class_order"]))
        require(sorted(order) == list(range(len(costs.classes))), "class_order")
        costs._stated_order = order
        return costs

    def _decider(self) -> Decider:
        stored = self._manifest
        rule = None if stored["rule"] is None else Rule.from_json(stored["rule"])
        return Decider(
            stored["strategy"], Calibration.from_json(stored["calibration"]), rule, stored["learnt_costs"] is True
        )

    def _steps(self) -> list[Step]:
        """All the steps that make derived columns. Other entries name them by their positions in this list."""
        if DERIVED not in self._manifest["sha256"]:
            return []
        return [step_from_json(entry) for entry in parse_json(self._file(DERIVED))]

    def _training_rows(self) -> TrainingHashes | None:
        entry = self._manifest["training_rows"]
        if not entry:
            return None
        return TrainingHashes.from_json(entry, self._file(DIGESTS))

    def _features(self, entry: Mapping[str, Any] | None, schema: Schema, steps: list[Step]) -> Features:
        """What makes a member's matrix: the schema alone, the schema with derived columns, or a preprocessor."""
        if entry is None:
            return plain_features(schema)
        if "derived" in entry:
            features = plain_features(schema).with_steps([steps[position] for position in entry["derived"]])
            check_derived_columns(features.encoder)
            return features
        transformer = self._object(entry["file"], "preprocessor")
        preprocessor = Preprocessor(transformer, bool(entry["dates_as_numbers"]), entry["transform_output"])
        return Features(Encoder.from_json(entry), preprocessor)

    def _member(self, entry: Mapping[str, Any], all_features: list[Features]) -> Member:
        features = all_features[entry["features"]]
        predictor = self._predictor(entry, features.encoder)
        return Member(predictor, features, float(entry["weight"]), str(entry.get("name", BOOSTERS)))

    def _predictor(self, entry: Mapping[str, Any], encoder: Encoder) -> Predictor:
        """Load a member's file: a booster, a companion, the user's estimator, or an object that was stored whole."""
        name = entry["file"]
        if not name.endswith(OBJECT_SUFFIX):
            return BoosterPredictor(self._booster(name))
        if "companion" in entry:
            return CompanionPredictor.from_json(entry["companion"], self._object(name, "companion"))
        if ESTIMATOR in entry:
            return EstimatorPredictor.from_json(entry[ESTIMATOR], self._object(name, ESTIMATOR), encoder)
        return as_present_predictor(self._object(name, "predictor"), encoder)

    def _segments(self, entry: Mapping[str, Any], steps: list[Step]) -> Segments:
        """The segments of one limit's column, with any booster that guesses a row's group."""
        stand_in = None if entry["stand_in"] is None else self._booster(entry["stand_in"])
        return Segments(
            column=entry["column"],
            names=tuple(entry["names"]),
            pooled=tuple(entry["pooled"]),
            is_pool_priced=entry["is_pool_priced"] is True,
            shares=tuple(entry["shares"]),
            stand_in=stand_in,
            steps=tuple(steps[position] for position in entry["derived"]),
        )

    # The files of the archive

    def _booster(self, name: str) -> xgb.Booster:
        booster = xgb.Booster(model_file=bytearray(self._file(name)))
        writer = self._manifest["written_by"]["xgboost"]
        if release_of(writer) > release_of(xgb.__version__) and has_vector_leaves(booster):
            raise ModelFileError(
                f"{self._path} has trees of multi_strategy='multi_output_tree' from XGBoost {writer}. This is "
                f"{xgb.__version__}, which would misread them and decide wrongly. Upgrade XGBoost."
            )
        return booster

    def _object(self, name: str, role: str) -> Any:
        """The Python object in a file of skops, which is an archive itself. `role` names it in an error."""
        content = self._file(name)
        self._refuse_if_large(zipfile.ZipFile(io.BytesIO(content)))
        return load_transformer(content, self._trusted, f"The {role} in {self._path}")

    def _file(self, name: str) -> bytes:
        """A file's content, if it has the checksum that the manifest states."""
        content = self._unpack(name)
        # Taking the checksum out stops one large file from being loaded many times over.
        checksum = self._manifest["sha256"].pop(name)
        require(hashlib.sha256(content).hexdigest() == checksum, f"the checksum of {name}")
        return content

    def _unpack(self, name: str) -> bytes:
        # Reading the stated size and no more keeps an entry that understates it from filling the memory.
        with self._archive.open(name) as entry:
            return entry.read(self._archive.getinfo(name).file_size + 1)

    def _check_format(self, manifest: Mapping[str, Any]) -> None:
        require(manifest["format"] == FORMAT, "format")
        version = manifest["format_version"]
        require(type(version) is int and version >= 1, "format_version")
        if version > FORMAT_VERSION:
            raise ModelFileError(
                f"{self._path} has format version {version}, from a newer costopt. This one reads up to version "
                f"{FORMAT_VERSION}: upgrade costopt to open it."
            )

    def _refuse_if_large(self, archive: zipfile.ZipFile, n_boosters: int = 0) -> None:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        refusal = why_too_large(sizes, n_boosters)
        most_bytes = max(self._path.stat().st_size * _MOST_EXPANSION, _ANY_FILE_MAY_HOLD)
        if refusal is None and sum(sizes.values()) > most_bytes:
            refusal = f"it unpacks to more than the limit of {_MOST_EXPANSION} times its size"
        if refusal is not None:
            raise ModelFileError(f"{self._path} is too large to be a model: {refusal}.")


def _full_names(trusted: Collection[str | type] | None) -> list[str]:
    """The trusted types by their full names. A single type or name counts as a list of one."""
    if isinstance(trusted, str | type):
        trusted = [trusted]
    if not trusted:
        return []
    return [entry if isinstance(entry, str) else f"{entry.__module__}.{entry.__name__}" for entry in trusted]
