"""What other libraries keep for a thread or a process: scikit-learn's configuration, imports and autologging."""

import json

import numpy as np
import pytest
import sklearn
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import finish, loans, noted, quick, start_python

import costopt

X, y = loans(300)


@pytest.mark.parametrize("option", ["estimator", "preprocessor"])
def test_scikit_learns_output_setting_reaches_the_threads_and_stays_with_the_model(option):
    by_name = make_pipeline(StandardScaler(), ColumnTransformer([("two", "passthrough", ["income", "debt"])]))
    part = make_pipeline(by_name, LogisticRegression()) if option == "estimator" else by_name
    with sklearn.config_context(transform_output="pandas"):
        searches = [quick(n_trials=1, n_jobs=n_jobs, ignore="region", **{option: part}).fit(X, y) for n_jobs in (1, 2)]
    searches[1].best_estimator_.save("model")
    loaded = costopt.load("model", trusted=["numpy.dtype"])
    assert np.allclose(loaded.predict_proba(X), searches[0].predict_proba(X))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="This scikit-learn has no such setting")
def test_text_under_sparse_arrays():
    with sklearn.config_context(sparse_interface="sparray"):
        as_arrays = quick(n_trials=1).fit(*noted())
    assert as_arrays.best_cost_ == quick(n_trials=1).fit(*noted()).best_cost_ < 0.4


IMPORTS_BESIDE_TRAINING = """
import json, sys, threading
import costopt, optuna
from sklearn.linear_model import LogisticRegression
from support import *
from costopt.learners.trainer import Trainer
skip_pictures()
training, late, fit = set(), [], Trainer.fit

def watched_fit(*arguments):
    training.add(threading.get_ident())
    try:
        return fit(*arguments)
    finally:
        training.discard(threading.get_ident())

def watch(event, arguments):
    is_beside = training - {threading.get_ident()} or threading.current_thread().name == "costopt-mlflow" and trials
    if event == "import" and is_beside and not ended:
        late.append(arguments[0])

def note(study, trial):
    trials.append(trial)
    ended.extend([True] * (len(trials) == 14))

trials, ended = [], []
Trainer.fit = watched_fit
sys.addaudithook(watch)
quick(tracking=True, n_jobs=2, n_trials=14, callbacks=[note]).fit(*noted())
print(json.dumps([name for name in late if name in sys.modules]))
"""


@pytest.mark.slow
def test_nothing_is_imported_on_one_thread_while_another_trains():
    out, _ = finish(start_python(IMPORTS_BESIDE_TRAINING))
    assert json.loads(out) == []


@pytest.mark.slow
def test_an_own_study_under_autologging_leaves_no_stray_runs():
    code = """
import costopt, mlflow, optuna
from sklearn.linear_model import LogisticRegression
from support import *
mlflow.set_tracking_uri("sqlite:///own.db")
mlflow.sklearn.autolog(log_models=False, silent=True), mlflow.xgboost.autolog(log_models=False, silent=True)
X, y = noted()
X = X.assign(sex=np.where(X.noise > 0, "f", "m"))
options = {"constraints": [costopt.MinRatio("good", 0.5, by="sex")], "companions": {"linear": LogisticRegression()}}
objective, study = costopt.CostObjective(X, y, COSTS, cv=2, **options), optuna.create_study()
study.optimize(objective, n_trials=3, n_jobs=2)
objective.best_model(study)
assert len(mlflow.search_runs()) == 0
LogisticRegression().fit(X[["noise"]], y)
assert len(mlflow.search_runs()) == 1
"""
    finish(start_python(code))
