import copy
import json
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.model_selection import RepeatedKFold
from sklearn.preprocessing import FunctionTransformer
from support import GRADE_COSTS, REPOSITORY, finish, graded, loans, quick, start_python, tiny

import costopt
from costopt import Column, CostMatrix, MaxRate
from costopt.model.model_file import ModelFileError

X, y = loans(300)
COSTS = CostMatrix(
    [[0, 1, 2], [Column("amount", 2), 1, 0]],
    rows="true",
    classes=["good", "bad"],
    actions=["approve", "review", "decline"],
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.costopt"
    options = {"constraints": [MaxRate("review", 0.1)], "n_trials": 2, "cv": 2, "search_space": {"n_estimators": 10}}
    quick(COSTS, **options).fit(X, y).best_estimator_.save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, **replaced):
    with zipfile.ZipFile("changed", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members(path) | replaced).items():
            archive.writestr(name, content)
    return "changed"


def with_manifest(path, manifest):
    return rewritten(path, **{"model.json": json.dumps(manifest)})


def derived_as_documented(step, inputs):
    if step["kind"] == "directions":
        return (
            (inputs[:, step["columns"]].clip(step["low"], step["high"]) - step["centre"])
            / step["scale"]
            @ step["loadings"]
        )
    left, right = inputs[:, step["left"]], inputs[:, step["right"]]
    if step["kind"] == "arithmetic":
        return np.choose(step["operator"], [left / right, left - right, left * right])
    rows = {key: row for row, key in enumerate(step["keys"], 1)}
    keys = left + right * 2**0.5 + np.array(step["tags"]) * 3**0.5
    return np.array(step["table"])[np.vectorize(rows.get)(keys, 0), step["part"]]


def test_the_documented_format_is_enough_to_predict(saved):
    files = members(saved)
    model = json.loads(files["model.json"])
    margins = np.tile(model["offset"], (len(X), 1))
    for entry in model["boosters"]:
        columns = [
            X[column["name"]].map(column["levels"].index) if column["type"] == "category" else X[column["name"]]
            for column in model["schema"]["columns"]
        ]
        inputs = np.column_stack(columns).astype("f").astype(float)
        for at in (model["features"][entry["features"]] or {}).get("derived", []):
            columns.append(derived_as_documented(json.loads(files["derived.json"])[at], inputs))
        booster = xgboost.Booster(model_file=bytearray(files[entry["file"]]))
        margins[:, 1] += entry["weight"] * booster.inplace_predict(
            np.column_stack(columns).astype("f"), predict_type="margin"
        )
    proba = softmax(model["calibration"]["slope"] * margins + model["calibration"]["bias"], axis=1)
    rule = model["rule"]
    decisions = []
    for p, (_, row) in zip(proba, X.iterrows(), strict=True):
        costs = [
            [row[c["name"]] * c["times"] + c["plus"] if isinstance(c, dict) else c for c in cells]
            for cells in model["costs"]["values"]
        ]
        priced = np.array(costs) + rule["prices"]
        shape = (priced - priced.min(axis=1, keepdims=True)) / np.array(rule["scale"])[:, None]
        decisions.append(model["costs"]["actions"][np.argmin(p / rule["thresholds"] @ shape)])
    np.testing.assert_allclose(costopt.load(saved).predict_proba(X), proba, atol=1e-6)
    assert costopt.load(saved).predict(X).tolist() == decisions
    assert len(set(decisions)) == 3


def test_loading_and_predicting_import_neither_optuna_nor_mlflow(saved):
    code = """
import sys, costopt, pandas
rows = pandas.DataFrame({"income": [0], "debt": [3], "region": ["north"], "amount": [9]})
print(costopt.evaluate(costopt.load(sys.argv[1]), rows, ["bad"]).cost, {"optuna", "mlflow"} & set(sys.modules))"""
    assert finish(start_python(code, saved))[0] == "0.0 set()\n"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")
@pytest.mark.parametrize(
    "ending",
    ["signal.signal(signal.SIGXFSZ, signal.SIG_IGN)", "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"],
    ids=["full disk", "kill"],
)
def test_a_save_that_is_cut_short_leaves_the_old_model_whole(saved, ending):
    Path("model").write_bytes(saved.read_bytes())
    code = f"""
import resource, signal, costopt
model = costopt.load("model")
{ending}
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
model.save("model")"""
    process = start_python(code)
    assert "File too large" in process.communicate()[1] or process.returncode < 0
    assert Path("model").read_bytes() == saved.read_bytes()
    assert process.returncode < 0 or [path.name for path in Path().iterdir()] == ["model"]


def test_a_newer_format_says_so(saved):
    with pytest.raises(ValueError, match="format version 99, from a newer costopt"):
        costopt.load(with_manifest(saved, {"format": "costopt-model", "format_version": 99}))


@pytest.mark.parametrize(
    ("options", "most_folds"),
    [({"cv": 250}, 249), ({"cv": RepeatedKFold(n_repeats=50)}, 249), ({"cv": 125, "companions": "auto"}, 124)],
)
def test_a_blend_that_could_not_be_saved_is_refused_before_the_first_trial(options, most_folds):
    trials = []
    with pytest.raises(ValueError, match=f"1,000 boosters.*cv at most {most_folds} folds, or pass refit='single'"):
        quick(callbacks=[lambda study, trial: trials.append(trial)], **options).fit(X, y)
    assert not trials


def test_a_pickle_is_not_run():
    Path("model").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(ValueError, match="not a costopt model"):
        costopt.load("model")
    assert not Path("ran").exists()


def test_a_changed_booster_is_noticed(saved):
    with pytest.raises(ValueError, match="checksum of booster-0.ubj"):
        costopt.load(rewritten(saved, **{"booster-0.ubj": members(saved)["booster-1.ubj"]}))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")
@pytest.mark.slow
def test_refusals_past_the_limits_are_quick_under_a_cap_on_memory_and_time(saved):
    manifest = json.loads(members(saved)["model.json"])
    Path(with_manifest(saved, manifest | {"boosters": manifest["boosters"] * 1000})).rename("many")
    Path(rewritten(saved, **{"model.json": "[" * 10**6})).rename("deep")
    Path(rewritten(saved, **{"model.json": " " * 70 * 2**20})).rename("bomb")
    Path("costs.json").write_text('{"a":' * 10**5)
    Path("costs.csv").write_text("a,b\n" * 2**21)
    Path("wide.csv").write_text("\n".join([",".join(["1"] * 300)] * 300))
    code = """
import resource, numpy as np, pandas as pd, pathlib, costopt
from costopt.cli.reading.cost_file import read_costs
from costopt.data.io.csv import Dialect
from support import COSTS, quick
costopt.load
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 30,) * 2)
n = 200_000
attempts = [lambda name=name: costopt.load(name) for name in ("many", "deep", "bomb")]
cost_files = map(pathlib.Path, ("costs.json", "costs.csv", "wide.csv"))
attempts += [lambda path=path: read_costs(path, "true", [], Dialect()) for path in cost_files]
attempts += [
    lambda: quick().fit(np.zeros((n, 1)), np.random.rand(n)),
    lambda: quick().fit(pd.DataFrame({"c": [f"c{row // 2}" for row in range(2 * n)]}), ["bad", "good"] * n),
    lambda: costopt.CostMatrix(np.broadcast_to(0.0, (20_000, 20_000)), rows="true"),
]
for attempt in attempts:
    try:
        attempt()
    except ValueError as error:
        print("limit" in str(error) or error)"""
    assert finish(start_python(code))[0].split() == ["True"] * 9


def assert_loads_or_is_refused(path):
    try:
        model = costopt.load(path)
    except ModelFileError as error:
        assert str(path) in str(error)
        return
    rows = X.assign(**{str(name): 1.0 for name in model.costs.columns})
    assert np.isfinite(model.predict_proba(rows)).all()
    assert len(model.predict(rows)) == len(X)


in_one_folder = settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])


@in_one_folder
@given(st.integers(0, 10**9), st.sampled_from(["flip", "cut", "insert"]))
@pytest.mark.slow
def test_a_file_with_damaged_bytes_loads_or_is_refused(saved, seed, damage):
    content = bytearray(saved.read_bytes())
    chance = random.Random(seed)
    at = chance.choice([chance.randrange(len(content)), len(content) - 1 - chance.randrange(400)])
    content[at : at + 1 if damage != "cut" else None] = {"flip": chance.randbytes(1), "cut": b"", "insert": b"\0" * 9}[
        damage
    ]
    Path("changed").write_bytes(content)
    assert_loads_or_is_refused("changed")


def places(node):
    """Of a list of numbers only the ends, since those between are read alike."""
    are_numbers = isinstance(node, list) and len(node) > 2 and all(isinstance(item, int | float) for item in node)
    if isinstance(node, dict):
        keys = node
    elif are_numbers:
        keys = (0, len(node) - 1)
    else:
        keys = range(len(node))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


ODD_VALUES = [None, True, -1, 0, 7, 1e308, 10**400, float("nan"), "", "x", [], {}, [[1]], "delete"]


@pytest.mark.slow
@pytest.mark.long
def test_a_manifest_with_any_value_changed_loads_or_is_refused(saved):
    original = json.loads(members(saved)["model.json"])
    chance = random.Random(0)
    for place in range(len(list(places(original)))):
        for value in chance.sample(ODD_VALUES, 4):
            manifest = copy.deepcopy(original)
            node, key = list(places(manifest))[place]
            node[key] = value
            if value == "delete":
                del node[key]
            assert_loads_or_is_refused(with_manifest(saved, manifest))


FIXTURES = REPOSITORY / "tests" / "fixtures"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.costopt")), ids=lambda path: f"{path.parent.name} {path.stem}"
)
@pytest.mark.parametrize("saved_again", [False, True])
def test_models_of_every_format_decide_as_they_did(path, saved_again):
    expected = pd.read_csv(path.with_suffix(".csv"))
    model = costopt.load(path, trusted=["numpy.dtype"])
    if saved_again:
        model.save("again")
        model = costopt.load("again", trusted=["numpy.dtype"])
    assert model.predict(expected).tolist() == expected.decision.tolist()
    np.testing.assert_allclose(model.predict_proba(expected), expected.filter(like="probability_"), atol=1e-5)


def test_a_preprocessor_that_could_never_load_is_not_saved():
    def local(table):
        return table

    for function, name in ((lambda table: table, "lambda"), (local, "local")):
        model = quick(n_trials=1, preprocessor=FunctionTransformer(function), ignore="region").fit(X, y).best_estimator_
        with pytest.raises(ValueError, match=f"never be loaded.*{name}"):
            model.save("model")
    assert not Path("model").exists()


def test_a_function_in_main_is_warned_of_and_a_missing_module_is_named():
    Path("helpers.py").write_text("def halve(table): return table / 2")
    code = """
from support import *
from sklearn.preprocessing import FunctionTransformer
import helpers
def halve(table): return table / 2
for name, function in (("script", halve), ("module", helpers.halve)):
    search = quick(n_trials=1, preprocessor=FunctionTransformer(function), ignore="region").fit(*loans())
    search.best_estimator_.save(name)"""
    assert finish(start_python(code))[1].count("'__main__.halve', defined in this script") == 1
    with pytest.raises(ValueError, match="the module 'helpers' is missing"):
        costopt.load("module", trusted=["helpers.halve"])
    with pytest.raises(ValueError, match="'__main__' has no 'halve'"):
        costopt.load("script", trusted=["__main__.halve"])


def test_an_xgboost_that_would_misread_the_boosters_is_refused(saved, monkeypatch):
    monkeypatch.setattr(xgboost, "__version__", "3.0.2")
    with pytest.raises(ValueError, match="XGBoost 3.1 or later, and this is 3.0.2"):
        costopt.load(saved)


def test_a_model_holds_nothing_of_ignored_columns():
    private = X.assign(surname=np.where(X.debt > 0, "Quillfeather", "Ostrander"), salary=987_654.0)
    quick(n_trials=1, ignore=["surname", "salary"]).fit(private, y).best_estimator_.save("model")
    manifest = members("model")["model.json"].decode()
    assert "north" in manifest
    assert "Quillfeather" not in manifest
    assert "98765" not in manifest


@pytest.mark.skipif(xgboost.__version__.startswith("3.1."), reason="This XGBoost cannot stop such trees early")
@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
def test_only_trees_with_vector_leaves_are_refused_from_a_newer_xgboost(strategy):
    search = tiny(GRADE_COSTS, search_space={"n_estimators": 2, "multi_strategy": strategy}).fit(*graded(100))
    search.best_estimator_.save("model")
    manifest = json.loads(members("model")["model.json"])
    manifest["written_by"]["xgboost"] = "3.50.0"
    if strategy == "multi_output_tree":
        with pytest.raises(ValueError, match="from XGBoost 3.50.0.*Upgrade XGBoost"):
            costopt.load(with_manifest("model", manifest))
    else:
        assert costopt.load(with_manifest("model", manifest)).thresholds_ == search.thresholds_
