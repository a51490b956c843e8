"""The code in the README and the manual."""

import functools
import re
from pathlib import Path

import pytest
from support import REPOSITORY

import costopt

pytestmark = pytest.mark.usefixtures("no_pictures")


def shorten_searches(monkeypatch, **options):
    fit = costopt.CostSearchCV.fit

    @functools.wraps(fit)
    def short_fit(search, *arguments, **named):
        search.set_params(**{"n_trials": 2, "n_bags": 2, "n_jobs": 1, "tracking": False} | options)
        return fit(search, *arguments, **named)

    monkeypatch.setattr(costopt.CostSearchCV, "fit", short_fit)


def run_examples(page, names):
    for example in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(example, str(page), "exec"), names)
    return names


@pytest.mark.slow
def test_the_readmes_example_saves_money_and_the_manuals_examples_follow_on_from_it(monkeypatch):
    Path("studies").symlink_to(REPOSITORY / "studies")
    with monkeypatch.context() as patch:
        shorten_searches(patch, n_trials=4, tracking=True)
        names = run_examples(REPOSITORY / "README.md", {})
    assert names["search"].evaluate(names["X_test"], names["y_test"]).savings > 0.1
    shorten_searches(monkeypatch)
    for page in sorted((REPOSITORY / "docs").glob("*.md")):
        run_examples(page, dict(names))
