import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupKFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit, cross_validate
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from support import COSTS, PLAIN, loans, quick

import costopt
from costopt import CostMatrix, MinRecall, cost_scorer, mean_cost

EVEN = CostMatrix.binary("bad", fn=1, fp=1)


def assert_survives_saving(search, X, trusted=None):
    search.best_estimator_.save("model")
    loaded = costopt.load("model", trusted=trusted)
    assert np.array_equal(loaded.predict(X), search.predict(X))
    assert np.array_equal(loaded.predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize(
    "options", [{}, {"strategy": "metacost", "n_bags": 2}, {"constraints": [MinRecall("bad", 0.95)]}]
)
def test_a_zero_weight_is_a_dropped_row_and_the_unit_does_not_matter(options):
    X, y = loans()
    weights = np.random.default_rng(0).integers(0, 3, 600)
    kept = weights > 0
    poisoned = X.assign(debt=X.debt.where(kept, 1e6), region=X.region.where(kept, "aaa"))
    with_zeros = quick(**options).fit(poisoned, y, sample_weight=weights)
    without = quick(**options).fit(X[kept], y[kept], sample_weight=weights[kept] * 1024)
    assert np.array_equal(with_zeros.predict_proba(X), without.predict_proba(X))
    assert (with_zeros.best_cost_, with_zeros.estimated_cost_) == (without.best_cost_, without.estimated_cost_)
    assert_survives_saving(with_zeros, X)


def test_weights_count_in_calibration_costs_and_constraints():
    X, y = loans(3000)
    weights = np.where((y == "bad") & (X.debt < 0), 6.0, 1.0)
    search = quick(constraints=[MinRecall("bad", 0.97)]).fit(X, y, sample_weight=weights)
    X, y = loans(20_000, seed=1)
    weights = np.where((y == "bad") & (X.debt < 0), 6.0, 1.0)
    evaluation = search.evaluate(X, y, sample_weight=weights)
    assert np.average(search.predict_proba(X)[:, 0], weights=weights) == pytest.approx(
        np.average(y == "bad", weights=weights), abs=0.03
    )
    assert evaluation.cost == pytest.approx(mean_cost(y, search.predict(X), COSTS, sample_weight=weights))
    assert evaluation.cost == pytest.approx(search.best_cost_, rel=0.1)
    assert evaluation.recall["bad"] > 0.95


@pytest.mark.parametrize("options", [{"cv": 5}, {"cv": GroupKFold(3)}, {"strategy": "metacost", "n_bags": 2}])
def test_repeated_rows_with_random_labels_score_at_chance(options):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(200), 5)
    X = random.normal(size=(200, 5))[groups]
    y = random.choice(["bad", "good"], 200)[groups]
    X += random.normal(size=X.shape) / 1000  # Exact copies would stay together without groups.
    search = quick(EVEN, n_trials=1, **options).fit(X, y, groups=groups)
    assert search.best_cost_ > 0.4
    assert search.estimated_cost_.high - search.estimated_cost_.low > 0.12
    assert_survives_saving(search, X)
    if options == {"cv": 5}:
        assert quick(EVEN, n_trials=1).fit(X, y).best_cost_ < 0.15


def test_rows_never_held_out_are_not_costed_and_get_a_single_refit():
    X, y = loans(800)
    X["loss"] = np.where(X.index < 200, 1e6, 5.0)
    search = quick(
        CostMatrix.binary("bad", fn=5, fp=1, tp="loss", tn="loss"),
        cv=TimeSeriesSplit(3),
        ignore="loss",
        search_space=PLAIN,
    ).fit(X, y)
    assert search.best_cost_ < 6
    assert len(search.best_estimator_.boosters_) == 1
    assert_survives_saving(search, X)


@pytest.mark.parametrize(
    "cv",
    [
        ShuffleSplit(1, test_size=0.3),
        RepeatedKFold(n_splits=2, n_repeats=2),
        [(np.arange(600) < 400, np.arange(600) >= 400)],
    ],
)
def test_other_splitters(cv):
    assert -quick(cv=cv).fit(*loans()).score(*loans(3000, seed=1)) < 0.55


def test_metadata_routing():
    X, y = loans()
    weights = X.amount.to_numpy()
    groups = np.arange(600) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        search = quick(n_trials=1).set_fit_request(sample_weight=True, groups=True)
        routed = cross_validate(
            search,
            X,
            y,
            cv=GroupKFold(2),
            scoring=cost_scorer(COSTS),
            params={"sample_weight": weights, "groups": groups},
        )
    train, test = next(GroupKFold(2).split(X, y, groups))
    by_hand = quick(n_trials=1).fit(X.iloc[train], y[train], weights[train], groups[train])
    assert routed["test_score"][0] == by_hand.score(X.iloc[test], y[test], weights[test])


def test_a_target_encoder_on_random_identifiers_gains_nothing():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": random.integers(0, 700, 1000).astype(str)})
    y = random.choice(["bad", "good"], 1000)
    search = quick(EVEN, preprocessor=TargetEncoder()).fit(X, y)
    assert search.best_cost_ > 0.44
    assert quick(EVEN).fit(TargetEncoder().fit(X, y).transform(X), y).best_cost_ < 0.25
    assert_survives_saving(search, X)


def test_the_preprocessor_is_fitted_once_per_fold_on_training_rows_alone():
    fitted_on = []

    class Spy(StandardScaler):
        def fit(self, X, y=None):
            fitted_on.append(X.shape)
            return super().fit(X)

    X, y = loans()
    costs = CostMatrix.binary("bad", fn="amount", fp=1)
    search = quick(costs, preprocessor=Spy(), ignore=["region", "amount"], n_trials=5, refit="average").fit(X, y)
    assert fitted_on == [(400, 2)] * 3
    first, second, _ = search.best_estimator_.transform(X)
    assert not np.array_equal(first, second)
    assert search.expected_costs(X)["good"].to_numpy() == pytest.approx(search.predict_proba(X)[:, 0] * X.amount)


def test_sparse_output_stays_sparse_and_keeps_its_names():
    X, y = loans()
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["region"]), (SimpleImputer(), ["debt"]), sparse_threshold=1
    )
    search = quick(preprocessor=encode).fit(X, y)
    assert all(sparse.issparse(matrix) for matrix in search.best_estimator_.transform(X))
    assert search.feature_importances_.idxmax() == "simpleimputer__debt"
    assert_survives_saving(search, X, trusted=["numpy.dtype"])


def doubled(values):
    return values * 2


def test_a_preprocessor_loads_only_with_its_types_named():
    X, y = loans()
    search = quick(preprocessor=FunctionTransformer(doubled), ignore="region").fit(X, y)
    search.best_estimator_.save("model")
    with pytest.raises(ValueError, match="not trusted.*test_weights_and_groups.doubled"):
        costopt.load("model")
    assert_survives_saving(search, X, trusted=[doubled])
