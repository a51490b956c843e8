"""A search's options as its model keeps them, and as `from_model` takes them up again.

Every option of `Config` is kept, unless one of the two lists here names it, so a new option needs no code.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from numbers import Integral
from typing import Any, NamedTuple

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
    "study_name",
    "storage",
    "if_exists",
    "warm_start",
    "start_from",
    "tracking",
    "verbose",
    "client",
    "n_jobs",
    "device",
    "sampler",
    "pruner",
    "callbacks",
)
# The model holds these itself, and `with_costs` may have changed them since.
_IN_THE_MODEL = ("costs", "constraints", "rule", "estimator", "preprocessor")

# These are the errors for new rows that lack the weights or the groups which the old model had.
_LACKING = {
    "weights": "The old model was fitted with sample_weight{}. Pass it again, or ones if these rows count alike.",
    "groups": "The old model was fitted with groups{}. Pass them again, or range(len(X)) if these rows are unrelated.",
}


# From a search to its model


def recipe_of(config: Config, data: Dataset, inputs: Inputs, winner: FrozenTrial) -> Recipe:
    """What a model keeps of its search, so that `from_model` can search in the same way again."""
    options = {}
    unsaved_names = []
    for name, value in config.given.items():
        if name in NOT_KEPT or name in _IN_THE_MODEL:
            continue
        try:
            options[name] = _packed_option(name, value)
        except Unstorable:
            unsaved_names.append(name)
    # A role is "weights" or "groups". `beside` says from which column each of those came.
    column_by_role = {role: origin.name for role, origin in data.beside.items()}
    # A function for `search_space` names its own parameters, and needs their values to give the winner again.
    suggested = storable(winner.params) if callable(config.search_space) else {}
    inherited = Inherited(
        weights=column_by_role.get("weights"),
        groups=column_by_role.get("groups"),
        unsure=[role for role, origin in data.beside.items() if not origin.is_sure],
        are_features=[name for name in column_by_role.values() if name in inputs.features],
        rising=data.matrix.classes[data.rising],
        base_rates=config.inherited.base_rates,
        suggested=suggested,
    )
    return Recipe(options, unsaved_names, inherited)


def _packed_option(name: str, value: Any) -> Any:
    """An option's value in a form that a saved model can hold. This raises Unstorable if there is none."""
    if name == "random_state" and not isinstance(value, Integral):
        return packed(None)  # A generator stands for no one seed.
    if name == "search_space" and isinstance(value, Mapping):
        return packed(_without_distributions(value))
    return packed(value)


def _without_distributions(search_space: Mapping[str, Any]) -> dict[str, Any]:
    """The search space, with a `Range` that can be stored in place of each distribution."""
    space = dict(search_space)
    for name, setting in search_space.items():
        if isinstance(setting, CategoricalDistribution):
            # Choices are packed one by one, since Optuna's own JSON would turn a tuple into a list.
            space[name] = Range("choices"), list(setting.choices)
        elif isinstance(setting, BaseDistribution):
            space[name] = Range(distribution_to_json(setting))
    return space


def origin_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What a reviewer needs to tell which rows and code made a model."""
    versions = {
        "costopt": __version__,
        "xgboost": XGBOOST_VERSION,
        "scikit-learn": version("scikit-learn"),
        "optuna": version("optuna"),
    }
    return {
        "versions": versions,
        "fingerprints": {"features": spec["options"]["X"], "labels": spec["options"]["y"]},
        "rows": spec["rows"],
        "seed": spec["options"]["random_state"],
    }


# From a model to a new search


def options_of(model: ModelParts, changes: Mapping[str, Any]) -> tuple[dict[str, Any], Inherited]:
    """The arguments of a `CostSearchCV` like the one that made this model, and what else that search should know."""
    recipe = _guessed_recipe(model, changes) if model.recipe is None else model.recipe
    options = {name: unpacked(value) for name, value in recipe.options.items()}
    if options.get("search_space"):
        options["search_space"] = _restored_search_space(options["search_space"], model)
    options |= _options_in_the_model(model)

    unsaved_names = list(recipe.unsaved)
    if not model.ensemble.boosters and "estimator" not in options:
        unsaved_names.append("estimator")
    missing_names = [name for name in unsaved_names if name not in changes]
    if missing_names:
        raise ValueError(
            f"The model does not keep the objects that its search had as {listed(missing_names)}. Pass them again."
        )

    if model.params:
        options["start_from"] = model
    if "time" in changes and (changes["time"] is None or changes["time"] is False):  # 0 equals False, but is a column.
        options["label_delay"] = None
    inherited = recipe.inherited
    if "costs" in changes and "search_space" in changes:  # Any monotone constraint is new, and about the new costs.
        inherited = replace(inherited, rising=None)
    return options | dict(changes), inherited


def _options_in_the_model(model: ModelParts) -> dict[str, Any]:
    """The model's costs, limits and rule, and unfitted copies of any preprocessor and estimator that it holds."""
    constraints = list(model.constraints) if model.constraints else None
    options = {"costs": model.costs, "constraints": constraints, "rule": model.rule_kind}
    first_member = model.ensemble.members[0]
    if first_member.features.preprocessor is not None:
        options["preprocessor"] = clone(first_member.features.preprocessor.transformer)
    if not model.ensemble.boosters:
        estimators = [estimator for estimator in first_member.predictor.estimators if estimator is not None]
        if estimators:
            options["estimator"] = copy_estimator(estimators[0])
    return options


def _guessed_recipe(model: ModelParts, changes: Mapping[str, Any]) -> Recipe:
    """A recipe for a model that has none, from what the model itself shows. The user is warned that it is partial."""
    was_tuned_in_time = model.params is not None and "half_life" in model.params
    if was_tuned_in_time and "time" not in changes:
        raise ValueError(
            "This model was tuned in time, but does not record by which column. Pass " + Advice("time=.", "--time.")
        )
    warnings.warn(
        "This model does not record its search's options, as from costopt 1.3 on a search's does. The new search "
        "has its costs, limits, strategy and ignored columns. Pass any other option again.",
        stacklevel=4,
    )
    ignore = model.schema.inputs.ignored if model.schema.inputs.ignored else None
    return Recipe({}).with_options(strategy=model.decider.strategy, ignore=ignore)


def _restored_search_space(stored: Mapping[str, Any], model: ModelParts) -> dict[str, Any]:
    """The stored search space with its distributions again, and with monotone constraints by name where it can."""
    space = _with_distributions(stored)
    signs = space.get("monotone_constraints")
    inputs = model.schema.inputs
    if isinstance(signs, list | tuple) and inputs.named and not model.ensemble.has_preprocessor:
        # The new rows may have their columns in another order.
        space["monotone_constraints"] = dict(zip(inputs.features, signs, strict=True))
    return space


def _with_distributions(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `_without_distributions`."""
    space = dict(stored)
    for name, setting in stored.items():
        if isinstance(setting, Range):
            space[name] = json_to_distribution(setting.text)
        elif isinstance(setting, tuple) and setting[:1] == (Range("choices"),):
            with warnings.catch_warnings(action="ignore"):  # Optuna has warned of any odd choices before.
                space[name] = CategoricalDistribution(setting[1])
    return space


# The new search's rows


class Renewal(NamedTuple):
    """The options, weights and groups with which a renewing search is fitted."""

    config: Config
    sample_weight: Any
    groups: Any


def renewed_rows(config: Config, X: Any, sample_weight: Any, groups: Any) -> Renewal:
    """The options, weights and groups with which a renewing search fits X.

    If the old model had weights or groups, so does the new one, and their column is no feature unless it was one.
    """
    inherited = config.inherited
    if inherited == Inherited():
        return Renewal(config, sample_weight, groups)
    table = X if is_partitioned(X) else as_table(X)
    columns = {str(name): name for name in getattr(table, "columns", ())}

    def old_column(role: str, name: str) -> Any:
        """The column of X from which the old model had its weights or its groups."""
        if name not in columns or role in inherited.unsure:
            under_the_name = f", under the name {name!r}" if name else ""
            raise ValueError(_LACKING[role].format(under_the_name))
        return table[columns[name]]

    if sample_weight is None and inherited.weights is not None:
        sample_weight = old_column("weights", inherited.weights)
    if groups is None and inherited.groups is not None:
        groups = old_column("groups", inherited.groups)
    if not columns:
        return Renewal(config, sample_weight, groups)

    no_features = [name for name in (inherited.weights, inherited.groups) if name not in inherited.are_features]
    # A column that the old model ignored need not be among the new rows.
    ignored_names = [name for name in dict.fromkeys([*names_in(config.ignore), *no_features]) if name in columns]
    ignore = ignored_names if ignored_names else None
    return Renewal(replace(config, ignore=ignore), sample_weight, groups)


def at_base_rates(data: Dataset, base_rates: list[Any] | None) -> Dataset:
    """The rows, weighted so that the classes have the shares that were stated for the old model.

    `base_rates` has pairs of a label and its share. With None the rows stay as they are.
    """
    if base_rates is None:
        return data
    share_by_label = dict(base_rates)
    shares = np.array([share_by_label.get(label, 0.0) for label in data.matrix.classes])
    class_totals = np.bincount(data.y, data.weights, len(shares))
    if (class_totals[shares == 0] > 0).any():
        raise ValueError(
            f"The old model's base rates are for {listed(share_by_label)}, but these rows have other classes too."
        )
    # A class that should be 30% of the weight, and is 10% of it, has each of its rows count three times.
    factors = shares[data.y] * class_totals.sum() / class_totals[data.y]
    weights = factors if data.weights is None else factors * data.weights
    return replace(data, weights=weights)
