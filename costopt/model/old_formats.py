"""The JSON of a model from an earlier release, rewritten as today's. No other code asks for a model's version."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from costopt._base.numbers import units_in
from costopt.data.schema.type_inference import Stated
from costopt.model.recipe import Inherited, Range, Recipe


def in_present_format(stored: dict[str, Any]) -> dict[str, Any]:
    conversions = (_from_format_1, _from_format_2, _from_format_3, _from_format_4)
    for convert in conversions[stored["format_version"] - 1 :]:
        stored = convert(stored)
    return stored


def _from_format_4(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 4 kept some of the search's options in the profile, and gave pooled segments no price of their own."""
    for segments in stored.setdefault("segments", {}).values():
        segments |= {"is_pool_priced": False, "derived": []}
    profile = stored.get("profile") or {}
    options, rising = profile.pop("options", None), (profile.get("origin") or {}).pop("rising", None)
    if profile:
        _convert_profile_of_format_4(profile, stored["schema"])
    stored["recipe"] = None
    if options:
        stored["recipe"] = _recipe_of_format_4(options, rising, stored).to_json()
    return stored


def _convert_profile_of_format_4(profile: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """It counted every level of training as known, though a held-out row would have found some of the rare ones new."""
    profile["held_out"] = {"n_rows": profile["scores"]["n_rows"], "rates": profile["scores"].pop("rates")}
    n_levels = {column["name"]: len(column.get("levels", ())) for column in schema["columns"]}
    for spread in profile["spreads"]:
        if spread["kind"] == "levels":
            *common, rare, new, missing = spread["shares"]
            # At most, each rare level had a single row.
            unfamiliar = min(rare, (n_levels[spread["name"]] - len(common)) / profile["n_rows"])
            spread["other_shares"] = [*common, rare - unfamiliar, new + unfamiliar, missing]


def _recipe_of_format_4(options: dict[str, Any], rising: int | None, stored: Mapping[str, Any]) -> Recipe:
    unsaved, beside = options.pop("unsaved"), options.pop("beside")
    features = [column["name"] for column in stored["schema"]["columns"]]
    ranges = {name: Range(text) for name, text in options.pop("ranges").items()}
    options["search_space"] = options["search_space"] | ranges or None
    if not isinstance(options["thresholds"], str):
        options["thresholds"] = dict(options["thresholds"])
    options["label_delay"] = options["label_delay"] or None
    options["ignore"] = [name for name in stored["schema"]["inputs"] if name not in features] or None
    kinds = options["column_types"]
    options["column_types"] = kinds or None
    if beside["na"]:
        options["column_types"] = replace(Stated.of(kinds, list(kinds)), na=tuple(beside["na"]))
    inherited = Inherited(
        weights=beside.get("weights"),
        groups=beside.get("groups"),
        are_features=[beside[role] for role in ("weights", "groups") if beside.get(role) in features],
        rising=None if rising is None else stored["costs"]["classes"][rising],
    )
    return Recipe({}, unsaved, inherited).with_options(**options)


def _from_format_3(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had a feature's currency only in its note."""
    for one in stored["schema"]["columns"]:
        if found := re.search(r"from amounts in ([^\s,;]+)", one.get("note", "")):
            one["unit"] = "".join(units_in(pa.array([found[1]])))
    return stored


def _from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept a number's `decimal` comma, and otherwise read it as a comma-separated file would have it."""
    schema, numbers = stored["schema"], set()

    def written(has_commas: bool, had_units: bool = False) -> dict[str, Any]:
        return {"decimal": ","} if has_commas else {"decimal": "."} if had_units else {"separator": ","}

    for one in schema["columns"]:
        if one["type"] == "number":
            numbers.add(one["name"])
            one["written"] = written(one.pop("decimal", ".") == ",", "from amounts" in one.get("note", ""))
    schema["others"] = [
        {"type": "number", "name": name, "written": written(name in schema["decimal_commas"])}
        for name in schema["inputs"]
        if name not in numbers
    ]
    return stored


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no schema: each encoding listed its columns' levels, or which a preprocessor took as numbers."""

    def encoding(old: Mapping[str, Any]) -> dict[str, Any]:
        columns = [
            {"type": "number", "name": one["name"], "note": "numbers"}
            if one["levels"] is None
            else {"type": "category", "note": f"categories: {len(one['levels']):,} levels", **one}
            for one in old["columns"]
        ]
        return {"columns": columns, "sparse": old["sparse"]}

    first, features = stored["features"][0], [None] * len(stored["features"])
    schema = encoding(first)
    if (preprocessor := first["preprocessor"]) is not None:
        is_sparse = preprocessor["form"] == "sparse"
        columns = [
            {"type": "number", "name": name, "note": "numbers"}
            if is_sparse or position in preprocessor["number_columns"]
            else {"type": "raw", "name": name, "note": "passed to the preprocessor as it is"}
            for position, name in enumerate(stored["inputs"]["features"])
        ]
        schema = {"columns": columns, "sparse": is_sparse}
        features = [
            {"file": one["preprocessor"]["file"], "dates_as_numbers": False, **encoding(one)}  # type: ignore[misc]
            for one in stored["features"]
        ]
    schema |= {"inputs": stored["inputs"]["columns"], "decimal_commas": [], "doubts": {}}
    stored |= {"params": None, "rule_kind": stored["rule"]["kind"] if stored["rule"] else "expected_cost"}
    return stored | {"schema": schema, "features": features, "learnt_costs": stored["strategy"] == "metacost"}
