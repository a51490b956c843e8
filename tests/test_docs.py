"""The README and the manual: each page's code runs by itself, and each link leads somewhere."""

import functools
import re
from pathlib import Path

import optuna
import pandas as pd
import pytest
from support import REPOSITORY

import costopt
from costopt.decisions.costs.matrix import cost_array

README = REPOSITORY / "README.md"
MANUAL = sorted((REPOSITORY / "docs").glob("*.md"))
NEEDS_MLFLOW = {"serving.md"}

pytestmark = pytest.mark.usefixtures("no_pictures")


def examples(page):
    """Blocks marked `python`. One marked `py` needs what the page cannot set up, such as a cluster."""
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_examples(page, monkeypatch, n_trials=1):
    """Run the page in a fresh namespace, with every search cut short, and give its variables."""
    fit = costopt.CostSearchCV.fit
    optimize = optuna.Study.optimize

    @functools.wraps(fit)
    def short_fit(search, *arguments, **named):
        search.set_params(n_trials=n_trials, n_jobs=1, tracking=page.name in NEEDS_MLFLOW)
        return fit(search, *arguments, **named)

    def short_optimize(study, objective, **named):
        optimize(study, objective, **named | {"n_trials": n_trials})

    monkeypatch.setattr(costopt.CostSearchCV, "fit", short_fit)
    monkeypatch.setattr(optuna.Study, "optimize", short_optimize)
    Path("studies").symlink_to(REPOSITORY / "studies")
    names = {}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)
    return names


@pytest.mark.slow
def test_the_readmes_example_saves_money(monkeypatch):
    names = run_examples(README, monkeypatch, n_trials=4)
    assert names["search"].evaluate(names["X_test"], names["y_test"]).savings > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_by_itself(page, monkeypatch):
    assert run_examples(page, monkeypatch).keys() > {"__builtins__"}


def test_the_manuals_formulas_give_what_a_calculator_does():
    names = {"CostMatrix": costopt.CostMatrix}
    exec(next(code for code in examples(REPOSITORY / "docs" / "costs.md") if "fraud" in code), names)
    loan = pd.DataFrame({"amount": [1000], "months": [24]})
    assert cost_array(names["credit"], loan).ravel() == pytest.approx([0, 102.5, 620, 0])
    assert cost_array(names["fraud"], loan).ravel() == pytest.approx([0, 8, 20, 1000, 158, 0])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """The names that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield page.parent / (path or page.name), anchor


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(MANUAL) <= {to for to, _ in links(README)}


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("costopt", "studies") for path in (REPOSITORY / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/([\w-]+\.md)", path.read_text(encoding="utf-8"))}
    assert named
    assert named <= {page.name for page in MANUAL}
