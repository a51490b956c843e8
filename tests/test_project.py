"""The order of the packages, and the example studies."""

import ast
import functools
import graphlib
import itertools
import re
import runpy
import sys
from pathlib import Path

import pytest
from support import REPOSITORY, loans

import costopt

LAYERS = ["_base", "decisions", "data", "model", "validation", "learners", "search", "reporting"]
LAYERS += ["distributed", "api", "tracking", "estimators", "cli"]
pytestmark = pytest.mark.usefixtures("no_pictures")


@functools.cache
def imports(path):
    """The names that a file imports, each split at its dots. Those inside functions and in quotes count too."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and re.search("import_module|__import__", ast.unparse(node.func)):
            names += re.findall(r"costopt[\w.]*", ast.unparse(node))
    return [name.split(".") for name in names]


def test_imports_are_seen_wherever_they_stand():
    Path("a.py").write_text("def f():\n from costopt import cli\n import_module('costopt.api.x').g()")
    assert {name[1] for name in imports(Path("a.py"))} == {"cli", "api"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    imported = [name for path in (REPOSITORY / "costopt" / layer).rglob("*.py") for name in imports(path)]
    imported_layers = {name[1] for name in imported if name[0] == "costopt" and len(name) > 1}
    assert imported_layers - {"_version"} <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize(
    ("library", "layers"),
    [("xgboost", {"model", "learners", "distributed", "api"}), ("mlflow", {"tracking"}), ("dask", {"distributed"})],
)
def test_only_some_layers_import_a_large_library(library, layers):
    def imports_library(layer):
        paths = (REPOSITORY / "costopt" / layer).rglob("*.py")
        return any(name[0] == library for path in paths for name in imports(path))

    assert set(filter(imports_library, LAYERS)) == layers


def test_no_modules_import_each_other_in_a_circle():
    path_by_module = {}
    for path in (REPOSITORY / "costopt").rglob("[a-z]*.py"):
        path_by_module[".".join(path.relative_to(REPOSITORY).with_suffix("").parts)] = path

    graph = graphlib.TopologicalSorter()
    for module, path in path_by_module.items():
        for name in imports(path):
            # An imported name is a module, or something in a module.
            graph.add(module, *path_by_module.keys() & {".".join(name), ".".join(name[:-1])})
    graph.prepare()  # This raises if there is a circle.


def test_each_folder_can_be_taken_in_at_a_glance():
    folders = [path.parent for path in (REPOSITORY / "costopt").rglob("__init__.py")]
    assert max(len(list(folder.glob("[a-z]*.py"))) for folder in folders) <= 13


def test_every_export_exists():
    assert all(getattr(costopt, name) for name in costopt.__all__)


def shorten_searches(monkeypatch, n_whole=0, **options):
    """Every search after the first `n_whole` is cut down to a few untracked trials."""
    fit = costopt.CostSearchCV.fit
    count = itertools.count()

    @functools.wraps(fit)
    def short_fit(search, *arguments, **named):
        search.set_params(n_jobs=1)
        if next(count) >= n_whole:
            search.set_params(**{"n_trials": 2, "n_bags": 2, "tracking": False} | options)
        return fit(search, *arguments, **named)

    monkeypatch.setattr(costopt.CostSearchCV, "fit", short_fit)


def run_study(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(REPOSITORY / "studies" / f"{name}.py"))


@pytest.mark.slow
def test_german_credit(monkeypatch):
    shorten_searches(monkeypatch, n_whole=1, n_trials=1)
    five_to_one = run_study("german_credit", monkeypatch)["rows"][0]
    assert five_to_one["held out"] < 0.60
    assert five_to_one["pruned"] > 0


@pytest.mark.parametrize(
    "name",
    [
        "multiclass",
        "three_families",
        "own_optuna_study",
        "pareto_front",
        "review_queue",
        "bank_churn",
        "lender",
        "tickets",
    ],
)
@pytest.mark.slow
@pytest.mark.long
def test_the_other_studies_save_money(name, monkeypatch, capsys):
    shorten_searches(monkeypatch)
    X, y = loans(3000)
    X.assign(RowNumber=X.index, CustomerId=X.index, Surname="x", Exited=(y == "bad").astype(int)).to_csv(
        "churn.csv", index=False
    )
    run_study(name, monkeypatch, "churn.csv")
    assert re.search(
        r"(constant decision( in training)?|one permitted) \(\S+\): [\d.]+ per row", capsys.readouterr().out
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["design_card", "design_card_three_classes"])
def test_the_design_cards_study_compares_both_strategies(name, monkeypatch, capsys):
    shorten_searches(monkeypatch, cv=2)
    run_study(name, monkeypatch)
    assert re.search(r"threshold.*\n?.*metacost|metacost.*\n?.*threshold", capsys.readouterr().out, re.IGNORECASE)


@pytest.mark.slow
@pytest.mark.long
def test_the_fraud_study_finds_that_renewing_pays(monkeypatch, capsys):
    shorten_searches(monkeypatch, n_trials=5)  # Enough to choose trees as shallow as the whole study does.
    run_study("fraud", monkeypatch)
    costs = {name: float(cost) for name, cost in re.findall(r"(.*, every .): ([\d.]+)", capsys.readouterr().out)}
    assert costs["refit, every M"] < costs["refit, every Q"] < costs["never, every M"]


@pytest.mark.slow
def test_the_retention_study_finds_its_break_even(monkeypatch, capsys):
    shorten_searches(monkeypatch, n_trials=1)
    names = run_study("retention", monkeypatch)
    offered = names["search"].predict(names["X_test"]) == "offer"
    leaves = names["y_test"] == "leaves"
    spent = 10 * offered.sum() + 50 * (offered & ~leaves).sum()
    even = spent / (names["X_test"].value - 50)[offered & leaves].sum()
    assert f"breaks even at a take-up of {even:.1%}" in capsys.readouterr().out
    assert f"is below {even:.3g}" in Path("retention.html").read_text(encoding="utf-8")
