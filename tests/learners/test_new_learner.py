import re
import sys
from pathlib import Path

import numpy as np
from support import REPOSITORY, loans, quick

import costopt
from costopt import learners


def test_the_manuals_one_file_is_a_whole_learner(monkeypatch):
    (code,) = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs" / "architecture.md").read_text("utf-8"), re.DOTALL)
    Path("logistic.py").write_text(code)
    monkeypatch.setattr(learners, "__path__", [*learners.__path__, str(Path.cwd())])
    X, y = loans(2000)
    try:
        for n_trials in (2, 4):
            search = quick(strategy=["threshold", "logistic"], study_name="s", n_trials=n_trials).fit(X, y)
        search.best_estimator_.save("model")
        search.report("report.html")
        loaded = costopt.load("model", trusted=["costopt.learners.logistic.Linear"])
    finally:
        sys.modules.pop("costopt.learners.logistic", None)
    assert search.best_strategy_ == "logistic"  # The risk is linear in the log odds.
    np.testing.assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))
