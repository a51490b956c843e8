"""What a user would run in place of costopt. Each learns on one thread and gives decisions for the test rows."""

import tempfile

import numpy as np
import optuna
import pandas as pd
import xgboost
from data import untracked
from sklearn.metrics import make_scorer
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV

from costopt import CostThresholdClassifier
from costopt.decisions.costs.matrix import cost_array

N_TRIALS, FLAML_SECONDS, AUTOGLUON_SECONDS = 50, 15, 30


class Coded:
    """A task as XGBoost wants it: categories for text, and classes by position."""

    def __init__(self, task, seed):
        self.seed, self.classes = seed, np.array(task.costs.classes)
        train, test = (X.drop(columns=task.costs.columns) for X in (task.X_train, task.X_test))
        self.train = train.astype({name: "category" for name in train if train[name].dtype.kind not in "biuf"})
        kinds = self.train.select_dtypes("category").dtypes
        self.test = test.assign(
            **{name: test[name].where(test[name].isin(kind.categories)).astype(kind) for name, kind in kinds.items()}
        )
        self.y = pd.Index(self.classes).get_indexer(task.y_train)
        shape = (len(self.classes),) * 2
        self.train_costs, self.test_costs = (
            np.broadcast_to(cost_array(task.costs, X), (len(X), *shape)) for X in (task.X_train, task.X_test)
        )
        self.folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(self.y, self.y))

    def classifier(self, **parameters):
        return xgboost.XGBClassifier(enable_categorical=True, n_jobs=1, random_state=self.seed, **parameters)

    def least_expected_cost(self, model):
        return self.cheapest(model.predict_proba(self.test))

    def cheapest(self, proba):
        return self.classes[np.einsum("nj,nja->na", proba, self.test_costs).argmin(axis=1)]

    def best_trial(self, objective, pruner=None):
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self.seed), pruner=pruner)
        study.optimize(objective, N_TRIALS)
        return study.best_trial


def suggest_logs(trial, **ranges):
    return {name: trial.suggest_float(name, *bounds, log=True) for name, bounds in ranges.items()}


def optuna_joint(task, seed):
    """The plain study: TPE samples parameters and thresholds, and five-fold cost scores them."""
    coded = Coded(task, seed)
    n_classes = len(coded.classes)

    def candidate(trial):
        parameters = {"n_estimators": trial.suggest_int("n_estimators", 50, 300)}
        parameters |= suggest_logs(trial, eta=(0.01, 0.3)) | {"max_depth": trial.suggest_int("max_depth", 2, 8)}
        parameters |= suggest_logs(trial, gamma=(1e-3, 5), **{"lambda": (0.1, 30)})
        parameters |= suggest_logs(trial, scale_pos_weight=(1, 20)) if n_classes == 2 else {}
        parameters["learning_rate"], parameters["reg_lambda"] = parameters.pop("eta"), parameters.pop("lambda")
        ratios = suggest_logs(trial, **{f"threshold_{k}": (0.02, 50) for k in range(1, n_classes)})
        return coded.classifier(**parameters), np.array([1, *ratios.values()])

    def objective(trial):
        model, thresholds = candidate(trial)
        decided = np.empty_like(coded.y)
        for train, held in coded.folds:
            model.fit(coded.train.iloc[train], coded.y[train])
            decided[held] = np.argmax(model.predict_proba(coded.train.iloc[held]) / thresholds, axis=1)
        return coded.train_costs[np.arange(len(decided)), coded.y, decided].mean()

    model, thresholds = candidate(coded.best_trial(objective))
    return coded.classes[np.argmax(model.fit(coded.train, coded.y).predict_proba(coded.test) / thresholds, axis=1)]


def optuna_logloss(task, seed):
    """The expert's study: log loss with early stopping and pruning, then the decision of least expected cost."""
    from optuna_integration import XGBoostPruningCallback

    coded = Coded(task, seed)
    matrix = xgboost.DMatrix(coded.train, coded.y, enable_categorical=True, nthread=1)
    metric, fixed = "logloss", {"objective": "binary:logistic"}
    if len(coded.classes) > 2:
        metric, fixed = "mlogloss", {"objective": "multi:softprob", "num_class": len(coded.classes)}

    def objective(trial):
        parameters = suggest_logs(trial, learning_rate=(0.02, 0.3)) | {
            "max_depth": trial.suggest_int("max_depth", 2, 8)
        }
        parameters |= suggest_logs(trial, gamma=(1e-3, 5), reg_lambda=(0.1, 30), min_child_weight=(0.1, 10))
        parameters |= {
            name: trial.suggest_float(name, low, 1) for name, low in (("subsample", 0.6), ("colsample_bytree", 0.3))
        }
        history = xgboost.cv(
            parameters | fixed | {"nthread": 1, "seed": seed},
            matrix,
            500,
            folds=coded.folds,
            metrics=metric,
            early_stopping_rounds=20,
            callbacks=[XGBoostPruningCallback(trial, f"test-{metric}")],
        )
        trial.set_user_attr("rounds", len(history))
        return history[f"test-{metric}-mean"].iloc[-1]

    best = coded.best_trial(objective, optuna.pruners.MedianPruner(n_warmup_steps=30, interval_steps=10))
    return coded.least_expected_cost(
        coded.classifier(n_estimators=best.user_attrs["rounds"], **best.params).fit(coded.train, coded.y)
    )


def flaml(task, seed):
    """FLAML's XGBoost search on log loss, then the decision of least expected cost."""
    from flaml import AutoML

    coded, model = Coded(task, seed), AutoML(mlflow_logging=False)
    options = {"metric": "log_loss", "estimator_list": ["xgboost"], "eval_method": "cv", "time_budget": FLAML_SECONDS}
    model.fit(coded.train, coded.y, task="classification", n_jobs=1, seed=seed, verbose=0, **options)
    return coded.least_expected_cost(model)


def autogluon(task, seed):
    """AutoGluon's bagged ensemble on log loss, then the decision of least expected cost."""
    from autogluon.tabular import TabularPredictor

    coded = Coded(task, seed)
    with tempfile.TemporaryDirectory() as scratch:
        predictor = TabularPredictor(
            "__class__", eval_metric="log_loss", path=scratch, verbosity=0, learner_kwargs={"random_state": seed}
        )
        predictor.fit(
            coded.train.assign(__class__=coded.y),
            hyperparameters={name: {} for name in ("GBM", "XGB", "CAT", "RF", "XT", "LR")},
            num_bag_folds=5,
            time_limit=AUTOGLUON_SECONDS,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        # It drops classes with very few rows.
        proba = predictor.predict_proba(coded.test).reindex(columns=range(len(coded.classes)), fill_value=0)
    return coded.cheapest(proba.to_numpy())


def sklearn_threshold(task, seed):
    """Default XGBoost under scikit-learn's tuner, which takes only two classes and one matrix."""
    if len(task.costs.classes) > 2 or task.costs.columns:
        return None
    coded = Coded(task, seed)
    scoring = make_scorer(lambda y, decided: -coded.train_costs[0][y, decided].mean())
    return coded.classes[
        TunedThresholdClassifierCV(coded.classifier(), scoring=scoring).fit(coded.train, coded.y).predict(coded.test)
    ]


def cost_threshold(task, seed):
    """The same XGBoost under CostThresholdClassifier."""
    if len(task.costs.classes) > 2 or task.costs.columns:
        return None
    coded = Coded(task, seed)
    return (
        CostThresholdClassifier(coded.classifier(), task.costs, random_state=seed)
        .fit(coded.train, task.y_train)
        .predict(coded.test)
    )


def costopt(task, seed, n_trials=N_TRIALS):
    return (
        untracked(task.costs, n_trials=n_trials, random_state=seed).fit(task.X_train, task.y_train).predict(task.X_test)
    )


def companions(task, seed):
    search = untracked(task.costs, companions="auto", random_state=seed)
    return search.fit(task.X_train, task.y_train).predict(task.X_test)


def first_trial(task, seed):
    return costopt(task, seed, n_trials=1)


CONTENDERS = {
    one.__name__: one
    for one in (
        costopt,
        companions,
        first_trial,
        optuna_joint,
        optuna_logloss,
        flaml,
        autogluon,
        cost_threshold,
        sklearn_threshold,
    )
}
