"""What a study's parent run shows from the start: its name, its options and its data set.

All of it comes from the `spec` that the study stores. That is None if the study's objective is not costopt's.
"""

import json
from collections.abc import Mapping
from typing import Any

from costopt._version import __version__
from costopt.decisions.constraints.kinds import constraint_from_json, constraint_in_words
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.costs.stored import costs_from_json
from costopt.decisions.costs.wording import costs_in_words
from costopt.decisions.rule import METACOST
from costopt.search.storage.store import is_generated
from costopt.tracking.runs.run_data import RunData
from costopt.tracking.runs.texts import LONGEST_VALUE, as_params, digest, label_keys, short

# The spec has a fingerprint of the data under each of these options. The run shows them under other names.
_FINGERPRINTS = ("X", "y", "sample_weight", "groups", "folds")


def describe_study(spec: Mapping[str, Any] | None) -> RunData:
    """The params and tags of the parent run.

    MLflow never lets a param be overwritten, so each keeps the value that it had when the study began.
    """
    tags = {"costopt.version": __version__}
    if spec is None:
        return RunData(tags=tags)
    costs = costs_from_json(spec["options"]["costs"])
    legend = _legend_of_labels(costs)
    if legend:
        tags["costopt.labels"] = legend
    # A resume may change the search space, which a param could not show.
    tags["costopt.search_space"] = short(spec["options"]["search_space"])
    return RunData(params=as_params(_shown_options(spec, costs)), tags=tags)


def _legend_of_labels(costs: CostMatrix) -> str:
    """List the labels that are spelt otherwise in the names of metrics and params, as in "below_30 is <30"."""
    keys = label_keys([*costs.classes, *costs.actions])
    entries = [f"{key} is {label}" for label, key in keys.items() if key != label]
    return "; ".join(entries)[:LONGEST_VALUE]


def _shown_options(spec: Mapping[str, Any], costs: CostMatrix) -> dict[str, Any]:
    """The study's options and sizes, with words in place of those that are stored as records."""
    options = spec["options"]
    shown = {name: value for name, value in options.items() if name not in _FINGERPRINTS}
    for name, assumption in costs.assumptions.items():
        shown[f"assume_{name}"] = str(assumption)
    shown["data_fingerprint"] = _rows_digest(spec)
    shown["features_fingerprint"] = options["X"]
    shown["folds_fingerprint"] = options["folds"]
    # Each of these two is stored as a name and a fingerprint, or as None.
    shown["estimator"] = options["estimator"][0] if options.get("estimator") else "XGBoost"
    shown["time"] = options["time"][0] if options.get("time") else None
    costliest_class = spec.get("costliest", 1)  # An old study lacks this position, and the second class is assumed.
    shown["costs"] = costs_in_words(costs, costliest_class)
    constraints = [constraint_in_words(constraint_from_json(stored)) for stored in options["constraints"]]
    shown["constraints"] = "; ".join(constraints) if constraints else "none"
    for name in ("rows", "features", "n_folds"):
        shown[name] = spec[name]
    return shown


def _rows_digest(spec: Mapping[str, Any]) -> str:
    """A fingerprint of what makes two studies' costs comparable. Their features are no part of that."""
    options = spec["options"]
    ingredients = [spec.get("row_costs"), options["y"], options["sample_weight"], options["groups"], options["costs"]]
    return digest(ingredients, length=16)


def title_of(name: str, spec: Mapping[str, Any] | None) -> str:
    """The parent run's name. A study that its user did not name is called by what it is: "churn: XGBoost, 900 rows"."""
    if spec is None or not is_generated(name):
        return name
    options = spec["options"]
    method_words = []
    if options.get("estimator"):
        estimator_name = options["estimator"][0]
        method_words.append(estimator_name)
    strategy = options["strategy"]  # It is one strategy's name, or a list of both.
    if strategy == METACOST:
        method_words.append("MetaCost")
    elif METACOST in strategy:
        method_words.append("both strategies")
    method = ", ".join(method_words) if method_words else "XGBoost"
    if spec.get("companions"):
        method += " with companions"
    target = spec["target"] if spec.get("target") else "study"
    return f"{target}: {method}, {spec['rows']:,} rows"


def dataset_of(spec: Mapping[str, Any]) -> dict[str, str]:
    """The study's table, as the arguments of MLflow's `Dataset`."""
    target = spec["target"] if spec.get("target") else "labels"
    columns = [{"type": kind, "name": name, "required": True} for name, kind in spec.get("columns", {}).items()]
    return {
        "name": target[:200],  # MLflow refuses a name of more than 500 characters.
        "digest": _rows_digest(spec)[:8],  # The digests that MLflow computes itself have eight digits too.
        "source_type": "code",
        "source": json.dumps({"tags": {}}),
        "schema": json.dumps({"mlflow_colspec": columns}, ensure_ascii=False),
        "profile": json.dumps({"num_rows": spec["rows"]}),
    }
