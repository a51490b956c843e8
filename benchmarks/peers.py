"""costopt, and what a user would run in its place.

Each contender takes a task and a seed, learns on one thread, and gives its decisions for the test rows. It gives None
for a task that it cannot take.
"""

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

N_TRIALS = 50
FLAML_SECONDS = 15
AUTOGLUON_SECONDS = 30


def costs_of_each_row(costs, X):
    """The costs by row, true class and decision."""
    n_classes = len(costs.classes)
    return np.broadcast_to(cost_array(costs, X), (len(X), n_classes, n_classes))


class CodedTask:
    """A task as XGBoost wants it: categories for text, and classes by position."""

    def __init__(self, task, seed):
        self.seed = seed
        self.classes = np.array(task.costs.classes)
        self.y = pd.Index(self.classes).get_indexer(task.y_train)
        self.folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(self.y, self.y))
        self.train_costs = costs_of_each_row(task.costs, task.X_train)
        self.test_costs = costs_of_each_row(task.costs, task.X_test)

        train = task.X_train.drop(columns=task.costs.columns)
        text_columns = [name for name in train if train[name].dtype.kind not in "biuf"]
        self.train = train.astype(dict.fromkeys(text_columns, "category"))
        self.test = task.X_test.drop(columns=task.costs.columns)
        for name in text_columns:
            dtype = self.train[name].dtype
            is_known = self.test[name].isin(dtype.categories)
            self.test[name] = self.test[name].where(is_known).astype(dtype)

    def classifier(self, **parameters):
        return xgboost.XGBClassifier(enable_categorical=True, n_jobs=1, random_state=self.seed, **parameters)

    def least_expected_cost(self, proba):
        """The decision of least expected cost for each test row, given its probabilities."""
        expected_costs = np.einsum("nj,nja->na", proba, self.test_costs)
        return self.classes[expected_costs.argmin(axis=1)]


def best_trial(objective, seed, pruner=None):
    """The best of `N_TRIALS` trials that TPE samples."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.optimize(objective, N_TRIALS)
    return study.best_trial


def suggest_model_and_thresholds(trial, coded):
    """A trial's unfitted classifier, and the thresholds that its probabilities are divided by. The first is 1."""
    n_classes = len(coded.classes)
    parameters = {
        "n_estimators": trial.suggest_int("n_estimators", 50, 300),
        "learning_rate": trial.suggest_float("eta", 0.01, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 2, 8),
        "gamma": trial.suggest_float("gamma", 1e-3, 5, log=True),
        "reg_lambda": trial.suggest_float("lambda", 0.1, 30, log=True),
    }
    if n_classes == 2:
        parameters["scale_pos_weight"] = trial.suggest_float("scale_pos_weight", 1, 20, log=True)
    thresholds = np.ones(n_classes)
    for position in range(1, n_classes):
        thresholds[position] = trial.suggest_float(f"threshold_{position}", 0.02, 50, log=True)
    return coded.classifier(**parameters), thresholds


def optuna_joint(task, seed):
    """The plain study: TPE samples parameters and thresholds, and five-fold cost scores them."""
    coded = CodedTask(task, seed)

    def objective(trial):
        model, thresholds = suggest_model_and_thresholds(trial, coded)
        decisions = np.empty_like(coded.y)
        for train, held_out in coded.folds:
            model.fit(coded.train.iloc[train], coded.y[train])
            proba = model.predict_proba(coded.train.iloc[held_out])
            decisions[held_out] = np.argmax(proba / thresholds, axis=1)
        return coded.train_costs[np.arange(len(decisions)), coded.y, decisions].mean()

    model, thresholds = suggest_model_and_thresholds(best_trial(objective, seed), coded)
    proba = model.fit(coded.train, coded.y).predict_proba(coded.test)
    return coded.classes[np.argmax(proba / thresholds, axis=1)]


def optuna_logloss(task, seed):
    """The expert's study: log loss with early stopping and pruning, then the decision of least expected cost."""
    from optuna_integration import XGBoostPruningCallback

    coded = CodedTask(task, seed)
    matrix = xgboost.DMatrix(coded.train, coded.y, enable_categorical=True, nthread=1)
    fixed = {"nthread": 1, "seed": seed}
    if len(coded.classes) == 2:
        metric = "logloss"
        fixed |= {"objective": "binary:logistic"}
    else:
        metric = "mlogloss"
        fixed |= {"objective": "multi:softprob", "num_class": len(coded.classes)}

    def objective(trial):
        parameters = {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "max_depth": trial.suggest_int("max_depth", 2, 8),
            "gamma": trial.suggest_float("gamma", 1e-3, 5, log=True),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.1, 30, log=True),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.1, 10, log=True),
            "subsample": trial.suggest_float("subsample", 0.6, 1),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1),
        }
        history = xgboost.cv(
            parameters | fixed,
            matrix,
            num_boost_round=500,
            folds=coded.folds,
            metrics=metric,
            early_stopping_rounds=20,
            callbacks=[XGBoostPruningCallback(trial, f"test-{metric}")],
        )
        trial.set_user_attr("rounds", len(history))
        return history[f"test-{metric}-mean"].iloc[-1]

    pruner = optuna.pruners.MedianPruner(n_warmup_steps=30, interval_steps=10)
    best = best_trial(objective, seed, pruner)
    model = coded.classifier(n_estimators=best.user_attrs["rounds"], **best.params).fit(coded.train, coded.y)
    return coded.least_expected_cost(model.predict_proba(coded.test))


def flaml(task, seed):
    """FLAML's XGBoost search on log loss, then the decision of least expected cost."""
    from flaml import AutoML

    coded = CodedTask(task, seed)
    model = AutoML(mlflow_logging=False)
    model.fit(
        coded.train,
        coded.y,
        task="classification",
        metric="log_loss",
        estimator_list=["xgboost"],
        eval_method="cv",
        time_budget=FLAML_SECONDS,
        n_jobs=1,
        seed=seed,
        verbose=0,
    )
    return coded.least_expected_cost(model.predict_proba(coded.test))


def autogluon(task, seed):
    """AutoGluon's bagged ensemble on log loss, then the decision of least expected cost."""
    from autogluon.tabular import TabularPredictor

    coded = CodedTask(task, seed)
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
    return coded.least_expected_cost(proba.to_numpy())


def has_two_classes_and_one_matrix(task):
    return len(task.costs.classes) == 2 and not task.costs.columns


def sklearn_threshold(task, seed):
    """Default XGBoost under scikit-learn's tuner, which takes only two classes and one matrix."""
    if not has_two_classes_and_one_matrix(task):
        return None
    coded = CodedTask(task, seed)
    matrix = coded.train_costs[0]

    def negative_cost(y, decisions):
        return -matrix[y, decisions].mean()

    tuner = TunedThresholdClassifierCV(coded.classifier(), scoring=make_scorer(negative_cost))
    decisions = tuner.fit(coded.train, coded.y).predict(coded.test)
    return coded.classes[decisions]


def cost_threshold(task, seed):
    """The same XGBoost under CostThresholdClassifier, on the same tasks."""
    if not has_two_classes_and_one_matrix(task):
        return None
    coded = CodedTask(task, seed)
    model = CostThresholdClassifier(coded.classifier(), task.costs, random_state=seed)
    return model.fit(coded.train, task.y_train).predict(coded.test)


def study_decisions(task, seed, **options):
    search = untracked(task.costs, random_state=seed, **options)
    return search.fit(task.X_train, task.y_train).predict(task.X_test)


def costopt(task, seed):
    """A default study."""
    return study_decisions(task, seed, n_trials=N_TRIALS)


def companions(task, seed):
    """A study that may blend in models of other kinds."""
    return study_decisions(task, seed, companions="auto")


def first_trial(task, seed):
    """A study of one trial, which shows what the search adds."""
    return study_decisions(task, seed, n_trials=1)


CONTENDERS = {
    "costopt": costopt,
    "companions": companions,
    "first_trial": first_trial,
    "optuna_joint": optuna_joint,
    "optuna_logloss": optuna_logloss,
    "flaml": flaml,
    "autogluon": autogluon,
    "cost_threshold": cost_threshold,
    "sklearn_threshold": sklearn_threshold,
}
