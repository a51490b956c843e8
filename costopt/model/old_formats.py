"""A model from an earlier release, rewritten as today's. No other code knows how the formats differ.

Each `_from_format_N` turns the JSON of format N into that of the next, and may change its argument.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from costopt._base.numbers import units_in
from costopt.data.features.encoding import Encoder
from costopt.data.schema.type_inference import Stated
from costopt.model.classifier import Fitted
from costopt.model.members.base import Predictor
from costopt.model.members.estimator import ESTIMATOR, EstimatorPredictor
from costopt.model.recipe import Inherited, Range, Recipe


def in_present_format(stored: dict[str, Any]) -> dict[str, Any]:
    """A model's JSON of any format, as today's."""
    conversions = (_from_format_1, _from_format_2, _from_format_3, _from_format_4)
    for convert in conversions[stored["format_version"] - 1 :]:
        stored = convert(stored)
    return stored


def as_present_predictor(stored: Any, encoder: Encoder) -> Predictor:
    """A member that was stored as a whole object. Format 2 stored a wrapper's classifier with no predictor round it."""
    if isinstance(stored, Fitted):
        return EstimatorPredictor(stored, encoder)
    return stored


def _from_format_4(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 4 kept some of the search's options in the profile, and gave pooled segments no price of their own."""
    _add_later_entries(stored)
    for segments in stored["segments"].values():
        segments |= {"is_pool_priced": False, "derived": []}

    stored["recipe"] = None
    profile = stored["profile"]
    if not profile:
        return stored
    options = profile.pop("options", None)
    rising = profile["origin"].pop("rising", None) if profile.get("origin") else None
    _convert_profile_of_format_4(profile, stored["schema"])
    if options:
        stored["recipe"] = _recipe_of_format_4(options, rising, stored).to_json()
    return stored


def _add_later_entries(stored: dict[str, Any]) -> None:
    """Fill in the entries that some releases did not write yet, with the values that mean "not recorded"."""
    stored.setdefault("segments", {})
    stored.setdefault("profile", None)
    stored.setdefault("training_rows", None)
    stored.setdefault("blended_params", [])
    stored.setdefault("class_order", list(range(len(stored["costs"]["classes"]))))
    for features in stored["features"]:
        if features is not None and "file" in features:
            features.setdefault("transform_output", None)
    for member in stored["boosters"]:
        for role in ("companion", ESTIMATOR):
            if role in member:
                member[role].setdefault("transform_output", None)


def _convert_profile_of_format_4(profile: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """Move the rates to `held_out`, and estimate how many of the held-out rows had a new level.

    Format 4 counted every level of training as known, though a held-out row would have found some rare ones new.
    A spread's `shares` and `other_shares` are the two ends of what the monitor takes as usual, in either order. So the
    stored shares stay, and the estimate becomes the other end.
    """
    profile["held_out"] = {"n_rows": profile["scores"]["n_rows"], "rates": profile["scores"].pop("rates")}
    n_levels = {column["name"]: len(column.get("levels", ())) for column in schema["columns"]}
    for spread in profile["spreads"]:
        if spread["kind"] == "levels":
            *common, rare, new, missing = spread["shares"]
            n_rare_levels = n_levels[spread["name"]] - len(common)
            # The most that can be new is one row of each rare level.
            unfamiliar = min(rare, n_rare_levels / profile["n_rows"])
            spread["other_shares"] = [*common, rare - unfamiliar, new + unfamiliar, missing]


def _recipe_of_format_4(options: dict[str, Any], rising: int | None, stored: Mapping[str, Any]) -> Recipe:
    """The recipe that a profile's `options` stand for.

    Three of their entries are no options. "unsaved" names those that could not be stored, and "ranges" has the
    distributions of the search space. "beside" has the names of the columns of "weights" and "groups", and under "na"
    the user's marks for a missing cell. `rising` is the position of the class that monotone constraints are about.
    """
    unsaved = options.pop("unsaved")
    beside = options.pop("beside")
    ranges = {name: Range(text) for name, text in options.pop("ranges").items()}
    features = [column["name"] for column in stored["schema"]["columns"]]

    options["search_space"] = options["search_space"] | ranges
    options["ignore"] = [name for name in stored["schema"]["inputs"] if name not in features]
    if not isinstance(options["thresholds"], str):
        options["thresholds"] = dict(options["thresholds"])
    if beside["na"]:
        kinds = options["column_types"]
        options["column_types"] = replace(Stated.of(kinds, list(kinds)), na=tuple(beside["na"]))
    # Format 4 had an empty value for an option that was not given.
    for name in ("search_space", "label_delay", "ignore", "column_types"):
        if not options[name]:
            options[name] = None

    rising_class = None if rising is None else stored["costs"]["classes"][rising]
    inherited = Inherited(
        weights=beside.get("weights"),
        groups=beside.get("groups"),
        are_features=[beside[role] for role in ("weights", "groups") if beside.get(role) in features],
        rising=rising_class,
    )
    return Recipe(options={}, unsaved=unsaved, inherited=inherited).with_options(**options)


def _from_format_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had a feature's currency only in its note."""
    for column in stored["schema"]["columns"]:
        currency = re.search(r"from amounts in ([^\s,;]+)", column.get("note", ""))
        if currency:
            column["unit"] = "".join(units_in(pa.array([currency[1]])))
    return stored


def _from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept a number's `decimal` comma, and otherwise read it as a comma-separated file would have it."""
    schema = stored["schema"]
    number_names = set()
    for column in schema["columns"]:
        if column["type"] == "number":
            number_names.add(column["name"])
            has_comma = column.pop("decimal", ".") == ","
            column["written"] = _number_format(has_comma, had_units="from amounts" in column.get("note", ""))
    schema["others"] = [
        {"type": "number", "name": name, "written": _number_format(name in schema["decimal_commas"], had_units=False)}
        for name in schema["inputs"]
        if name not in number_names
    ]
    return stored


def _number_format(has_decimal_comma: bool, had_units: bool) -> dict[str, Any]:
    """The JSON of the `NumberFormat` under which a column is read as format 2 read it.

    Cells such as "1,5" had a decimal comma, and amounts such as "$1.50" otherwise had a point. For the rest, no mark is
    stated, but only that commas part the cells of their file.
    """
    if has_decimal_comma:
        return {"decimal": ","}
    if had_units:
        return {"decimal": "."}
    return {"separator": ","}


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no schema, so one is made from the first encoding, or from what its preprocessor read."""
    encodings = stored["features"]
    preprocessor = encodings[0]["preprocessor"]
    features: list[dict[str, Any] | None]
    if preprocessor is None:
        schema = _encoder_of_format_1(encodings[0])
        features = [None] * len(encodings)
    else:
        schema = _preprocessors_input_of_format_1(preprocessor, stored["inputs"]["features"])
        features = [
            {"file": encoding["preprocessor"]["file"], "dates_as_numbers": False, **_encoder_of_format_1(encoding)}
            for encoding in encodings
        ]
    rule_kind = stored["rule"]["kind"] if stored["rule"] else "expected_cost"
    return stored | {
        "schema": schema | {"inputs": stored["inputs"]["columns"], "decimal_commas": [], "doubts": {}},
        "features": features,
        "params": None,
        "rule_kind": rule_kind,
        "learnt_costs": stored["strategy"] == "metacost",
    }


def _encoder_of_format_1(encoding: Mapping[str, Any]) -> dict[str, Any]:
    """An encoding's columns with their types. One that has levels is a category."""
    columns = []
    for column in encoding["columns"]:
        if column["levels"] is None:
            columns.append({"type": "number", "name": column["name"], "note": "numbers"})
        else:
            columns.append({"type": "category", "note": f"categories: {len(column['levels']):,} levels", **column})
    return {"columns": columns, "sparse": encoding["sparse"]}


def _preprocessors_input_of_format_1(preprocessor: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """The columns that a preprocessor reads, with their types. Those that were no numbers are left unread."""
    is_sparse = preprocessor["form"] == "sparse"
    columns = []
    for position, name in enumerate(names):
        if is_sparse or position in preprocessor["number_columns"]:
            columns.append({"type": "number", "name": name, "note": "numbers"})
        else:
            columns.append({"type": "raw", "name": name, "note": "passed to the preprocessor as it is"})
    return {"columns": columns, "sparse": is_sparse}
