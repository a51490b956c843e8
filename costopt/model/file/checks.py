"""Whether the parts of a model that was just read fit together, so that a damaged file fails before it decides.

Any error from here tells the user that the file is damaged. So some checks only try a part out.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import xgboost as xgb

from costopt.data.features.encoding import Encoder, Reading
from costopt.data.schema.column_types import NumberColumn
from costopt.decisions.rule import Rule, check_rule
from costopt.model.members.companion import CompanionPredictor
from costopt.model.members.ensemble import BoosterPredictor, Ensemble, Member
from costopt.model.members.estimator import EstimatorPredictor
from costopt.model.parts import ModelParts
from costopt.model.transformer_file import ModelFileError

# These two are within float64's range, which runs from about 1e-308 to 1e308.
_LARGEST = 1e250
_LEAST_POSITIVE = 1e-300
_STEEPEST_SLOPE = 1e6  # No real calibration comes near it.
_ROUNDING = 1e-6  # Shares that should add up to 1 may miss it by so much.


def require(condition: Any, what: str) -> None:
    """Raise an error that names `what` unless the condition holds."""
    if not condition:
        raise ValueError(f"{what} is not valid")


def check_model(parts: ModelParts) -> None:
    require(parts.target is None or isinstance(parts.target, str), "target")
    require(isinstance(parts.params, dict | None), "params")
    _check_averages(parts)
    _check_decider(parts)
    _check_ensemble(parts.ensemble, len(parts.costs.classes))


def check_derived_columns(encoder: Encoder) -> None:
    """Derive the columns of one blank row, which must give as many as the encoder names."""
    cells: dict[int, Any] = dict.fromkeys(encoder.date_columns, np.zeros((1, 1)))
    cells |= dict.fromkeys(encoder.text_columns, [""])
    row = encoder.derive(Reading(np.zeros((1, encoder.n_own)), cells))
    require(row.shape[1] == len(encoder.names), "a derived column")


def _check_averages(parts: ModelParts) -> None:
    averages = parts.averages
    per_class = (len(parts.costs.classes),)
    require(_are_numbers(averages.shares, per_class, least=0), "class_averages")
    for means in (*averages.means.values(), *averages.formulas.values()):
        require(_are_numbers(means, per_class), "class_averages")
    averages.baselines(parts.costs, parts.constraints)  # This tries out the costs and the constraints too.


def _check_decider(parts: ModelParts) -> None:
    costs = parts.costs
    calibration = parts.decider.calibration
    require(isinstance(parts.decider.strategy, str), "strategy")
    require(0 < calibration.slope < _STEEPEST_SLOPE, "calibration")
    require(_are_numbers(calibration.bias, (len(costs.classes),)), "calibration")
    check_rule(parts.rule_kind, costs.classes, costs.actions)
    if parts.rule is None:
        require(costs.actions == costs.classes and not parts.constraints, "rule")
    else:
        _check_stored_rule(parts, parts.rule)
        _check_segments(parts, parts.rule)


def _check_stored_rule(parts: ModelParts, rule: Rule) -> None:
    n_classes = len(parts.costs.classes)
    n_actions = len(parts.costs.actions)
    check_rule(rule.kind, parts.costs.classes, parts.costs.actions)
    require(_are_numbers(rule.thresholds, (n_classes,), least=_LEAST_POSITIVE), "thresholds")
    require(abs(rule.thresholds.sum() - 1) < _ROUNDING, "thresholds")
    require(_are_numbers(rule.scale, (n_classes,), least=_LEAST_POSITIVE), "scale")
    require(rule.prices is None or _are_numbers(rule.prices, (n_classes, n_actions)), "prices")


def _check_segments(parts: ModelParts, rule: Rule) -> None:
    """Each constraint that goes by a column must have its segments, and a table of prices for each of them."""
    segments_by_key = parts.row_context.segments
    constraint_keys = {str(position) for position in range(len(parts.constraints))}
    require(set(rule.row_prices) == set(segments_by_key) <= constraint_keys, "row_prices")
    for key, segments in segments_by_key.items():
        n_tables = len(segments.cell_names)
        if segments.stand_in is None:
            n_tables += 1  # The last is for the rows that are in none of the segments.
        shape = n_tables, len(parts.costs.classes), len(parts.costs.actions)
        require(_are_numbers(rule.row_prices[key], shape), "row_prices")
        require(segments.column in parts.schema.inputs.columns and _are_distinct_texts(segments.names), "segments")
        if segments.stand_in is not None:
            require(_are_numbers(segments.shares, (n_tables,), least=_LEAST_POSITIVE), "segments")


def _check_ensemble(ensemble: Ensemble, n_classes: int) -> None:
    inputs = ensemble.schema.inputs
    require(_are_distinct_texts(inputs.columns) and _are_distinct_texts(inputs.features), "inputs")
    require(inputs.features and set(inputs.features) <= set(inputs.columns), "inputs")
    ensemble.schema.to_frame()  # This tries out the columns' notes and doubts.
    require(_are_numbers(ensemble.offset, (n_classes,)), "offset")
    weights = [member.weight for member in ensemble.members]
    require(abs(sum(weights) - 1) < _ROUNDING and min(weights) > 0, "the boosters' weights")

    for member in ensemble.members:
        predictor = member.predictor
        if isinstance(predictor, EstimatorPredictor):
            classifier = predictor.classifier
            require(classifier.n_classes == n_classes, "an estimator")
            require(set(classifier.present) <= set(range(n_classes)), "an estimator")
        elif isinstance(predictor, CompanionPredictor):
            _check_companion(member, n_classes)
        elif isinstance(predictor, BoosterPredictor):
            _check_encoder(member.features.encoder)
            _check_booster(predictor.booster, member.features.encoder, n_classes)


def _check_companion(member: Member, n_classes: int) -> None:
    """A companion must give a finite margin for each class, on a row of zeros."""
    try:
        margins = member.predictor.margins(_row_of_zeros(member.features.encoder))
    except AttributeError as error:
        raise ModelFileError(
            f"The model's companion {member.name!r} does not work here ({error}). Unless the file is damaged, "
            "another version of scikit-learn fitted it: install that version."
        ) from error
    require(_are_numbers(margins, (1, n_classes)), "a companion")


def _check_encoder(encoder: Encoder) -> None:
    for column in encoder.columns:
        column.check()
    if encoder.is_sparse:
        require(all(isinstance(column, NumberColumn) for column in encoder.columns), "sparse")
    require(all(map(_are_distinct_texts, encoder.levels.values())) and type(encoder.is_sparse) is bool, "features")


def _check_booster(booster: xgb.Booster, encoder: Encoder, n_classes: int) -> None:
    require(booster.num_features() == len(encoder.names), "the number of features")
    feature_types = booster.feature_types if booster.feature_types else None
    require(feature_types == encoder.feature_types, "the features' types")
    margins = booster.inplace_predict(_row_of_zeros(encoder), predict_type="margin")
    n_margins = 1 if n_classes == 2 else n_classes
    require(margins.size == n_margins, "the number of classes")


def _row_of_zeros(encoder: Encoder) -> Any:
    return np.zeros((1, len(encoder.names)), np.float32)


def _are_numbers(values: Any, shape: tuple[int, ...], least: float = -_LARGEST) -> bool:
    """Whether these are finite numbers in this shape, none of them below `least`."""
    array = np.asarray(values, dtype=float)
    return array.shape == shape and bool(((array >= least) & (array <= _LARGEST)).all())


def _are_distinct_texts(values: Collection[Any]) -> bool:
    return all(isinstance(value, str) for value in values) and len(set(values)) == len(values)
