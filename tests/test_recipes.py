"""The code in docs/architecture.md, run as a contributor would write it."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY, loans, mlflow_client, quick

import costopt

LEARNER, CONSTRAINT = re.findall(
    r"```py\n(.*?)```", (REPOSITORY / "docs/architecture.md").read_text("utf-8"), re.DOTALL
)
pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_learner_is_searched_resumed_wrapped_in_metacost_and_saved(monkeypatch):
    Path("own_learner.py").write_text(LEARNER)
    monkeypatch.syspath_prepend(Path.cwd())
    X, y = loans()
    for n_trials in (2, 4):
        search = quick(strategy=["threshold", "metacost"], n_bags=2, study_name="s", n_trials=n_trials, pruner=None)
        search.learner = __import__("own_learner").Logistic()
        search.fit(X, y)
    tried = [(trial.params["strategy"], trial.params["strength"]) for trial in search.study_.trials]
    assert tried[:2] == [("threshold", 1), ("metacost", 1)] and len(set(tried)) == 4
    assert "eta" not in search.best_params_
    search.best_estimator_.save("model")
    loaded = costopt.load("model", trusted=["own_learner.Linear"])
    np.testing.assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))


def test_a_constraint_is_met_tracked_reported_and_saved():
    Path("own_constraint.py").write_text(CONSTRAINT, encoding="utf-8")
    limit = runpy.run_path("own_constraint.py")["MaxFalseAlarms"]("bad", 0.1)
    search, (X, y) = quick(constraints=[limit], tracking=True).fit(*loans(2000)), loans(10_000, seed=1)
    assert (search.predict(X)[y == "good"] == "bad").mean() == pytest.approx(0.1, abs=0.025)
    words = "At most 10% of the other cases get “bad”"
    assert mlflow_client().get_run(search.run_id_).data.params["constraints"] == words
    search.report("report.html")
    assert words in Path("report.html").read_text(encoding="utf-8")
    assert costopt.load(search.model_uri_).constraints == (limit,)
