"""The saved model: a zip of versioned JSON and XGBoost's own files. docs/formats.md describes it."""

import hashlib
import io
import json
import os
import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.ceilings import MAX_BOOSTERS, MAX_MANIFEST_BYTES, MAX_MODEL_BYTES
from costopt._base.files import atomic_write, parse_json
from costopt._version import __version__
from costopt.data.features.derived import Step, step_from_json
from costopt.data.features.encoding import Encoder, Reading
from costopt.data.features.preprocessing import Features, Preprocessor
from costopt.data.row_hashes import TrainingRows
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import Calibration
from costopt.decisions.constraints.kinds import constraint_from_json, constraint_to_json
from costopt.decisions.costs.matrix import costs_from_json, costs_to_json
from costopt.decisions.rule import Decider, Rule, check_rule
from costopt.model.class_averages import ClassAverages
from costopt.model.classifier import Fitted, keeps_rows
from costopt.model.members.companion import CompanionPredictor
from costopt.model.members.ensemble import BOOSTERS, BoosterPredictor, Ensemble, Member
from costopt.model.members.estimator import ESTIMATOR, EstimatorPredictor, plain_features
from costopt.model.members.merging import has_vector_leaves
from costopt.model.old_formats import in_present_format
from costopt.model.parts import ModelParts
from costopt.model.profile import Profile
from costopt.model.recipe import Recipe
from costopt.model.row_context import RowContext, Segments
from costopt.model.transformer_file import ModelFileError, dump_transformer, load_transformer, untrusted_types

FORMAT, FORMAT_VERSION = "costopt-model", 5
XGBOOST_VERSION = xgb.__version__
_MANIFEST, _DERIVED, _DIGESTS = "model.json", "derived.json", "training-rows.bin"
# Boosters compress about fivefold. Far beyond that, a small file would be asking for a great deal of memory.
_MOST_EXPANSION, _ANY_FILE_MAY_HOLD = 200, 64 * 2**20


def write_model(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    files: dict[str, bytes] = {}
    manifest = _manifest(parts, files)
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[_MANIFEST] = json.dumps(manifest, indent=1, allow_nan=False).encode()
    if refusal := _too_large({name: len(content) for name, content in files.items()}, len(parts.ensemble.members)):
        raise ModelFileError(f"This model could not be loaded again, so it is not saved: {refusal}.")
    keepers = {
        "its estimator" if one.name == ESTIMATOR else f"the companion {one.name!r}"
        for one in parts.ensemble.members
        if keeps_rows(one.predictor.estimators)
    }
    preprocessors = [own.transformer for one in parts.ensemble.members if (own := one.features.preprocessor)]
    if keeper := " and ".join(sorted(keepers) + ["its preprocessor"] * keeps_rows(preprocessors)):
        warnings.warn(
            f"The saved model holds training rows, which {keeper} needs. They can be read back. Guard the file as you "
            "do the data, or choose parts that keep no rows.",
            stacklevel=3,
        )
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def _manifest(parts: ModelParts, files: dict[str, bytes]) -> dict[str, Any]:
    ensemble, decider = parts.ensemble, parts.decider
    distinct = list(dict.fromkeys(member.features for member in ensemble.members))
    features: list[dict[str, Any] | None] = []
    boosters = []
    steps = [step for one in distinct for step in one.encoder.steps]
    steps = list(dict.fromkeys(steps + [step for one in parts.row_context.segments.values() for step in one.steps]))
    if steps:
        files[_DERIVED] = json.dumps([step.to_json() for step in steps], allow_nan=False).encode()
    for number, one in enumerate(distinct):
        if one.preprocessor is None:
            features.append({"derived": list(map(steps.index, one.encoder.steps))} if one.encoder.steps else None)
            continue
        files[name := f"preprocessor-{number}.skops"] = dump_transformer(one.preprocessor.transformer)
        form = {
            "dates_as_numbers": one.preprocessor.dates_as_numbers,
            "transform_output": one.preprocessor.transform_output,
        }
        features.append({"file": name, **form, **one.encoder.to_json()})
    for number, member in enumerate(ensemble.members):
        pattern, content, own = member.predictor.saved()
        files[name := pattern.format(number)] = content
        entry = {"file": name, "weight": member.weight, "features": distinct.index(member.features)}
        boosters.append(entry | own | ({} if member.name == BOOSTERS else {"name": member.name}))
    segments = {}
    for key, split in parts.row_context.segments.items():
        segments[key] = {
            name: getattr(split, name) for name in ("column", "names", "pooled", "is_pool_priced", "shares")
        }
        segments[key] |= {"stand_in": None, "derived": [steps.index(step) for step in split.steps]}
        if split.stand_in is not None:
            segments[key]["stand_in"] = name = f"stand-in-{key}.ubj"
            files[name] = bytes(split.stand_in.save_raw("ubj"))
    if parts.training_rows:
        files[_DIGESTS] = parts.training_rows.digests.astype("<u4").tobytes()
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": {"costopt": __version__, "xgboost": xgb.__version__},
        "target": parts.target,
        "params": parts.params,
        "blended_params": parts.blended_params,
        "rule_kind": parts.rule_kind,
        "costs": costs_to_json(parts.costs),
        "class_order": parts.costs._stated_order,
        "constraints": [constraint_to_json(constraint) for constraint in parts.constraints],
        "strategy": decider.strategy,
        "learnt_costs": decider.learnt_costs,
        "calibration": decider.calibration.to_json(),
        "rule": None if decider.rule is None else decider.rule.to_json(),
        "schema": ensemble.schema.to_json(),
        "features": features,
        "boosters": boosters,
        "offset": ensemble.offset.tolist(),
        "class_averages": parts.averages.to_json(),
        "training_rows": parts.training_rows and parts.training_rows.to_json(),
        "segments": segments,
        "profile": parts.profile and parts.profile.to_json(),
        "recipe": parts.recipe and parts.recipe.to_json(),
    }


def _too_large(sizes: Mapping[str, int], n_boosters: int) -> str | None:
    if sum(sizes.values()) > MAX_MODEL_BYTES:
        return f"its contents pass the limit of {MAX_MODEL_BYTES:,} bytes"
    if sizes.get(_MANIFEST, 0) > MAX_MANIFEST_BYTES:
        return f"its {_MANIFEST} passes the limit of {MAX_MANIFEST_BYTES:,} bytes"
    return f"it passes the limit of {MAX_BOOSTERS:,} boosters" if n_boosters > MAX_BOOSTERS else None


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in version.split(".")[:2])


def read_model(path: str | os.PathLike[str], trusted: Collection[str | type] | None) -> ModelParts:
    if _release(xgb.__version__) < (3, 1):
        raise ModelFileError(
            f"{path} needs XGBoost 3.1 or later, and this is {xgb.__version__}, which would misread its boosters "
            "and decide wrongly. Upgrade XGBoost."
        )
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _Reader(archive, Path(path), trusted).parts()
        except ModelFileError:
            raise
        # Damage can surface as nearly any error, from zipfile, zlib, json, NumPy, skops or XGBoost.
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
            raise ModelFileError(f"{path} is damaged, or is not a costopt model ({cause}).") from error


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, path: Path, trusted: Collection[str | type] | None) -> None:
        self.archive, self.path = archive, path
        named = [trusted] if isinstance(trusted, str | type) else list(trusted or [])
        self.trusted = [one if isinstance(one, str) else f"{one.__module__}.{one.__name__}" for one in named]
        self._refuse_if_large(archive)
        self.manifest = parse_json(self._unpack(_MANIFEST))
        _require(self.manifest["format"] == FORMAT, "format")
        version = self.manifest["format_version"]
        _require(type(version) is int and version >= 1, "format_version")
        if version > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {version}, from a newer costopt. This one reads up to version "
                f"{FORMAT_VERSION}: upgrade costopt to open it."
            )
        self._refuse_if_large(archive, max(len(self.manifest["boosters"]), len(self.manifest["features"])))

    def _refuse_if_large(self, archive: zipfile.ZipFile, n_boosters: int = 0) -> None:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        refusal = _too_large(sizes, n_boosters)
        if sum(sizes.values()) > max(self.path.stat().st_size * _MOST_EXPANSION, _ANY_FILE_MAY_HOLD):
            refusal = refusal or f"it unpacks to more than the limit of {_MOST_EXPANSION} times its size"
        if refusal:
            raise ModelFileError(f"{self.path} is too large to be a model: {refusal}.")

    def _unpack(self, name: str) -> bytes:
        # Reading the stated size and no more keeps an entry that understates it from filling the memory.
        with self.archive.open(name) as entry:
            return entry.read(self.archive.getinfo(name).file_size + 1)

    def _file(self, name: str) -> bytes:
        content = self._unpack(name)
        # Taking the digest out also stops one large file from being loaded many times over.
        _require(hashlib.sha256(content).hexdigest() == self.manifest["sha256"].pop(name), f"the checksum of {name}")
        return content

    def parts(self) -> ModelParts:
        stored = in_present_format(self.manifest)
        schema = Schema.from_json(stored["schema"])
        steps = list(map(step_from_json, parse_json(self._file(_DERIVED)))) if _DERIVED in stored["sha256"] else []
        features = [self._features(one, schema, steps) for one in stored["features"]]
        members = [self._member(one, features) for one in stored["boosters"]]
        rule = None if stored["rule"] is None else Rule.from_json(stored["rule"])
        costs = costs_from_json(stored["costs"])
        order = tuple(map(int, stored.get("class_order", costs._stated_order)))
        _require(tuple(sorted(order)) == costs._stated_order, "class_order")
        costs._stated_order = order
        parts = ModelParts(
            costs,
            tuple(constraint_from_json(one) for one in stored["constraints"]),
            Ensemble(schema, members, np.array(stored["offset"], dtype=float)),
            Decider(
                stored["strategy"], Calibration.from_json(stored["calibration"]), rule, stored["learnt_costs"] is True
            ),
            ClassAverages.from_json(stored["class_averages"]),
            stored["target"],
            stored["rule_kind"],
            stored["params"],
            TrainingRows.from_json(known, self._file(_DIGESTS)) if (known := stored.get("training_rows")) else None,
            tuple(map(dict, stored.get("blended_params", ()))),
            Profile.from_json(stored["profile"]) if stored.get("profile") else None,
            RowContext({key: self._segments(one, steps) for key, one in stored["segments"].items()}),
            Recipe.from_json(stored["recipe"]) if stored["recipe"] else None,
        )
        _check_decisions(parts)
        _check_ensemble(parts.ensemble, len(parts.costs.classes))
        return parts

    def _segments(self, stored: Mapping[str, Any], steps: list[Step]) -> Segments:
        return Segments(
            stored["column"],
            tuple(stored["names"]),
            tuple(stored["pooled"]),
            stored["is_pool_priced"] is True,
            tuple(stored["shares"]),
            None if stored["stand_in"] is None else self._booster(stored["stand_in"]),
            tuple(steps[position] for position in stored["derived"]),
        )

    def _booster(self, name: str) -> xgb.Booster:
        booster = xgb.Booster(model_file=bytearray(self._file(name)))
        writer = self.manifest["written_by"]["xgboost"]
        if _release(writer) > _release(xgb.__version__) and has_vector_leaves(booster):
            raise ModelFileError(
                f"{self.path} has trees of multi_strategy='multi_output_tree' from XGBoost {writer}. This is "
                f"{xgb.__version__}, which would misread them and decide wrongly. Upgrade XGBoost."
            )
        return booster

    def _member(self, stored: Mapping[str, Any], features: list[Features]) -> Member:
        own = features[stored["features"]]
        if not (name := stored["file"]).endswith(".skops"):
            predictor: Any = BoosterPredictor(self._booster(name))
        elif "companion" in stored:
            predictor = CompanionPredictor.from_json(stored["companion"], self._object(name, "companion"))
        elif ESTIMATOR in stored:
            predictor = EstimatorPredictor.from_json(stored[ESTIMATOR], self._object(name, ESTIMATOR), own.encoder)
        else:
            predictor = self._object(name, "predictor")
            predictor = EstimatorPredictor(predictor, own.encoder) if isinstance(predictor, Fitted) else predictor
        return Member(predictor, own, float(stored["weight"]), str(stored.get("name", BOOSTERS)))

    def _features(self, stored: Mapping[str, Any] | None, schema: Schema, steps: list[Step]) -> Features:
        if stored is None:
            return plain_features(schema)
        if "derived" in stored:
            found = plain_features(schema).with_steps([steps[at] for at in stored["derived"]])
            cells: dict[int, Any] = dict.fromkeys(schema.encoder.date_columns, np.zeros((1, 1)))
            cells |= dict.fromkeys(schema.encoder.text_columns, [""])
            row = found.encoder.derive(Reading(np.zeros((1, schema.encoder.n_own)), cells))
            _require(row.shape[1] == len(found.encoder.names), "a derived column")
            return found
        transformer = self._object(stored["file"], "preprocessor")
        preprocessor = Preprocessor(transformer, bool(stored["dates_as_numbers"]), stored.get("transform_output"))
        return Features(Encoder.from_json(stored), preprocessor)

    def _object(self, name: str, role: str) -> Any:
        content = self._file(name)
        self._refuse_if_large(zipfile.ZipFile(io.BytesIO(content)))
        return load_transformer(content, self.trusted, f"The {role} in {self.path}")


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")


def _numbers(values: Any, shape: tuple[int, ...], least: float = -1e250) -> bool:
    array = np.asarray(values, dtype=float)
    return array.shape == shape and bool(((array >= least) & (array <= 1e250)).all())


def _check_decisions(parts: ModelParts) -> None:
    costs, decider, rule = parts.costs, parts.decider, parts.decider.rule
    per_class = (len(costs.classes),)
    _require(isinstance(decider.strategy, str), "strategy")
    _require(parts.target is None or isinstance(parts.target, str), "target")
    _require(0 < decider.calibration.slope < 1e6 and _numbers(decider.calibration.bias, per_class), "calibration")
    _require(_numbers(parts.averages.shares, per_class, 0), "class_averages")
    stored_means = [*parts.averages.means.values(), *parts.averages.formulas.values()]
    _require(all(_numbers(means, per_class) for means in stored_means), "class_averages")
    parts.averages.baselines(costs, parts.constraints)
    check_rule(parts.rule_kind, costs.classes, costs.actions)
    _require(isinstance(parts.params, dict | None), "params")
    if rule is None:
        _require(costs.actions == costs.classes and not parts.constraints, "rule")
        return
    check_rule(rule.kind, costs.classes, costs.actions)
    _require(_numbers(rule.thresholds, per_class, 1e-300) and abs(rule.thresholds.sum() - 1) < 1e-6, "thresholds")
    _require(_numbers(rule.scale, per_class, 1e-300), "scale")
    _require(rule.prices is None or _numbers(rule.prices, (*per_class, len(costs.actions))), "prices")
    segments = parts.row_context.segments
    _require(set(rule.row_prices) == set(segments) <= set(map(str, range(len(parts.constraints)))), "row_prices")
    for key, one in segments.items():
        n_tables = len(one.cell_names) + (one.stand_in is None)
        _require(_numbers(rule.row_prices[key], (n_tables, *per_class, len(costs.actions))), "row_prices")
        _require(one.column in parts.schema.inputs.columns and _distinct_text(one.names), "segments")
        _require(one.stand_in is None or _numbers(one.shares, (n_tables,), 1e-300), "segments")


def _check_ensemble(ensemble: Ensemble, n_classes: int) -> None:
    inputs = ensemble.schema.inputs
    _require(_distinct_text(inputs.columns) and _distinct_text(inputs.features), "inputs")
    _require(inputs.features and set(inputs.features) <= set(inputs.columns), "inputs")
    ensemble.schema.to_frame()
    _require(_numbers(ensemble.offset, (n_classes,)), "offset")
    weights = [member.weight for member in ensemble.members]
    _require(abs(sum(weights) - 1) < 1e-6 and min(weights) > 0, "the boosters' weights")
    for member in ensemble.members:
        if isinstance(member.predictor, EstimatorPredictor):
            fitted = member.predictor.classifier
            _require(fitted.n_classes == n_classes and set(fitted.present) <= set(range(n_classes)), "an estimator")
        if isinstance(member.predictor, CompanionPredictor):
            row = np.zeros((1, len(member.features.encoder.names)), "f")
            try:
                margins = member.predictor.margins(row)
            except AttributeError as error:
                raise ModelFileError(
                    f"The model's companion {member.name!r} does not work here ({error}). Unless the file is damaged, "
                    "another version of scikit-learn fitted it: install that version."
                ) from error
            _require(_numbers(margins, (1, n_classes)), "a companion")
    for booster, member in ensemble.boosters:
        encoder = member.features.encoder
        for column in encoder.columns:
            column.check()
        _require(not encoder.is_sparse or all(isinstance(column, NumberColumn) for column in encoder.columns), "sparse")
        _require(all(map(_distinct_text, encoder.levels.values())) and type(encoder.is_sparse) is bool, "features")
        _require(booster.num_features() == len(encoder.names), "the number of features")
        _require((booster.feature_types or None) == encoder.feature_types, "the features' types")
        margins = booster.inplace_predict(np.zeros((1, len(encoder.names)), "f"), predict_type="margin")
        _require(margins.size == (1 if n_classes == 2 else n_classes), "the number of classes")


def _distinct_text(values: Collection[Any]) -> bool:
    return all(isinstance(value, str) for value in values) and len(set(values)) == len(values)


def types_to_trust(path: Path) -> list[str]:
    """What `trusted` must name for this file to load. Only a file that was just written should be asked."""
    return sorted({name for content in stored_objects(path) for name in untrusted_types(content)})


def stored_objects(path: Path) -> list[bytes]:
    """Its preprocessors, estimators and companions."""
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(".skops")]
