"""The code in docs/architecture.md, run as a contributor would write it."""

import re
import runpy
from pathlib import Path

import pytest
from support import REPOSITORY, loans, mlflow_client, quick

import costopt

(CONSTRAINT,) = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs/architecture.md").read_text("utf-8"), re.DOTALL)
pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_constraint_is_met_tracked_reported_and_saved():
    Path("own_constraint.py").write_text(CONSTRAINT, encoding="utf-8")
    limit = runpy.run_path("own_constraint.py")["MaxFalseAlarms"]("bad", 0.1)
    search = quick(constraints=[limit], tracking=True).fit(*loans(2000))
    (X, y) = loans(10_000, seed=1)
    assert (search.predict(X)[y == "good"] == "bad").mean() == pytest.approx(0.1, abs=0.025)
    words = "At most 10% of the other cases get “bad”"
    assert mlflow_client().get_run(search.run_id_).data.params["constraints"] == words
    search.report("report.html")
    assert words in Path("report.html").read_text(encoding="utf-8")
    assert costopt.load(search.model_uri_).constraints == (limit,)
