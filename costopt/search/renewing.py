"""A search's options as its model keeps them, and as `from_model` takes them up again.

Every option of `Config` is kept, unless one of the two lists here names it, so a new option needs no code.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial
from sklearn.base import clone

from costopt._base.labels import listed
from costopt._base.tables import as_table, is_partitioned
from costopt._base.wording import Advice
from costopt._version import __version__
from costopt.data.dataset import Dataset
from costopt.data.schema.schema import Inputs, names_in
from costopt.learners.base import storable
from costopt.learners.estimator import copy_estimator
from costopt.model.model_file import XGBOOST_VERSION
from costopt.model.parts import ModelParts
from costopt.model.recipe import Inherited, Range, Recipe, Unstorable, packed, unpacked
from costopt.search.config import Config

# These say where and how a study runs, and not what model it makes.
NOT_KEPT = (
    *("study_name", "storage", "if_exists", "warm_start", "start_from", "tracking", "verbose"),
    *("client", "n_jobs", "device", "sampler", "pruner", "callbacks"),
)
# The model holds these itself, and `with_costs` may have changed them since.
_IN_THE_MODEL = ("costs", "constraints", "rule", "estimator", "preprocessor")


def recipe_of(config: Config, data: Dataset, inputs: Inputs, winner: FrozenTrial) -> Recipe:
    options, unsaved = {}, []
    for name, value in config.given.items():
        if name in (*NOT_KEPT, *_IN_THE_MODEL):
            continue
        if name == "random_state" and not isinstance(value, Integral):
            value = None  # A generator stands for no one seed.
        try:
            options[name] = packed(_without_distributions(value) if name == "search_space" else value)
        except Unstorable:
            unsaved.append(name)
    names = {role: origin.name for role, origin in data.beside.items()}
    inherited = Inherited(
        weights=names.get("weights"),
        groups=names.get("groups"),
        unsure=[role for role, origin in data.beside.items() if not origin.is_sure],
        are_features=[name for name in names.values() if name in inputs.features],
        rising=data.matrix.classes[data.rising],
        base_rates=config.inherited.base_rates,
        suggested=storable(winner.params) if callable(config.search_space) else {},
    )
    return Recipe(options, unsaved, inherited)


def options_of(model: ModelParts, changes: Mapping[str, Any]) -> tuple[dict[str, Any], Inherited]:
    """The arguments of a `CostSearchCV` like the one that made this model, and what else that search should know."""
    recipe = model.recipe or _guessed_recipe(model, changes)
    options = {name: unpacked(value) for name, value in recipe.options.items()}
    if options.get("search_space"):
        options["search_space"] = _with_distributions(options["search_space"])
        signs, features = options["search_space"].get("monotone_constraints"), model.schema.inputs.features
        if isinstance(signs, list | tuple) and model.schema.inputs.named and not model.ensemble.has_preprocessor:
            # The new rows may have their columns in another order.
            options["search_space"]["monotone_constraints"] = dict(zip(features, signs, strict=True))
    options |= {"costs": model.costs, "constraints": list(model.constraints) or None, "rule": model.rule_kind}
    first, unsaved = model.ensemble.members[0], list(recipe.unsaved)
    if first.features.preprocessor is not None:
        options["preprocessor"] = clone(first.features.preprocessor.transformer)
    if not model.ensemble.boosters:
        estimators = [estimator for estimator in first.predictor.estimators if estimator is not None]
        if estimators:
            options["estimator"] = copy_estimator(estimators[0])
        else:
            unsaved.append("estimator")
    missing = [name for name in unsaved if name not in changes]
    if missing:
        raise ValueError(
            f"The model does not keep the objects that its search had as {listed(missing)}. Pass them again."
        )
    if model.params:
        options["start_from"] = model
    if "time" in changes and changes["time"] in (None, False):
        options["label_delay"] = None
    inherited = recipe.inherited
    if "costs" in changes and "search_space" in changes:  # Any monotone constraint is new, and about the new costs.
        inherited = replace(inherited, rising=None)
    return options | dict(changes), inherited


def _guessed_recipe(model: ModelParts, changes: Mapping[str, Any]) -> Recipe:
    if "half_life" in (model.params or {}) and "time" not in changes:
        raise ValueError(
            "This model was tuned in time, but does not record by which column. Pass " + Advice("time=.", "--time.")
        )
    warnings.warn(
        "This model does not record its search's options, as from costopt 1.3 on a search's does. The new search "
        "has its costs, limits, strategy and ignored columns. Pass any other option again.",
        stacklevel=4,
    )
    return Recipe({}).with_options(strategy=model.decider.strategy, ignore=model.schema.inputs.ignored or None)


def _without_distributions(search_space: Any) -> Any:
    """Choices are packed one by one, since Optuna's own JSON would turn a tuple into a list."""
    if not isinstance(search_space, Mapping):
        return search_space
    space = dict(search_space)
    for name, setting in search_space.items():
        if isinstance(setting, CategoricalDistribution):
            space[name] = Range("choices"), list(setting.choices)
        elif isinstance(setting, BaseDistribution):
            space[name] = Range(distribution_to_json(setting))
    return space


def _with_distributions(stored: Mapping[str, Any]) -> dict[str, Any]:
    space = dict(stored)
    for name, setting in stored.items():
        if isinstance(setting, Range):
            space[name] = json_to_distribution(setting.text)
        elif isinstance(setting, tuple) and setting[:1] == (Range("choices"),):
            with warnings.catch_warnings(action="ignore"):  # Optuna has warned of any odd choices before.
                space[name] = CategoricalDistribution(setting[1])
    return space


def renewed_rows(config: Config, X: Any, sample_weight: Any, groups: Any) -> tuple[Config, Any, Any]:
    """The options, weights and groups with which a renewing search fits X.

    If the old model had weights or groups, so does the new one, and their column is no feature unless it was one.
    """
    inherited, given = config.inherited, {"weights": sample_weight, "groups": groups}
    if inherited == Inherited():
        return config, sample_weight, groups
    table = X if is_partitioned(X) else as_table(X)
    columns = {str(name): name for name in getattr(table, "columns", ())}
    apart = []
    for role, name in (("weights", inherited.weights), ("groups", inherited.groups)):
        if name in columns and name not in inherited.are_features:
            apart.append(name)
        if name is None or given[role] is not None:
            continue
        if name not in columns or role in inherited.unsure:
            raise ValueError(_LACKING[role].format(f", under the name {name!r}" if name else ""))
        given[role] = table[columns[name]]
    if columns:
        # A column that the old model ignored need not be among the new rows.
        ignored = [name for name in names_in(config.ignore) if name in columns]
        config = replace(config, ignore=list(dict.fromkeys([*ignored, *apart])) or None)
    return config, given["weights"], given["groups"]


_LACKING = {
    "weights": "The old model was fitted with sample_weight{}. Pass it again, or ones if these rows count alike.",
    "groups": "The old model was fitted with groups{}. Pass them again, or range(len(X)) if these rows are unrelated.",
}


def at_base_rates(data: Dataset, base_rates: list[Any] | None) -> Dataset:
    """The rows, weighted so that the classes have the shares that were stated for the old model."""
    if base_rates is None:
        return data
    stated = dict(base_rates)
    shares = np.array([stated.get(label, 0.0) for label in data.matrix.classes])
    totals = np.bincount(data.y, data.weights, len(shares))
    if (totals[shares == 0] > 0).any():
        raise ValueError(f"The old model's base rates are for {listed(stated)}, but these rows have other classes too.")
    factors = shares[data.y] * totals.sum() / totals[data.y]
    return replace(data, weights=factors if data.weights is None else factors * data.weights)


def origin_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What a reviewer needs to tell which rows and code made a model."""
    versions = {"costopt": __version__, "xgboost": XGBOOST_VERSION}
    versions |= {name: version(name) for name in ("scikit-learn", "optuna")}
    return {
        "versions": versions,
        "fingerprints": {"features": spec["options"]["X"], "labels": spec["options"]["y"]},
        "rows": spec["rows"],
        "seed": spec["options"]["random_state"],
    }
