import json
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import COSTS, REPOSITORY, every_kind, loans, model_of_every_kind, quick, run, tiny

import costopt
from costopt import Column, CostMatrix, Formula
from costopt.model.model_file import types_to_trust

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def exported(model):
    model.to_onnx("model.onnx")
    return onnxruntime.InferenceSession("model.onnx")


def as_input(column):
    if column.dtype.kind in "mM":
        start = pd.Timestamp(0, tz=getattr(column.dtype, "tz", None)) if column.dtype.kind == "M" else pd.Timedelta(0)
        return (column - start).dt.total_seconds().to_numpy(float)
    return column.to_numpy(float)


def feed_of(session, X):
    feed = {}
    for given in session.get_inputs():
        column = X[given.name if given.name in X else given.name.removeprefix("input_")]
        if given.type == "tensor(string)":
            feed[given.name] = column.astype(object).fillna("").map(str).to_numpy(object)
        else:
            feed[given.name] = as_input(column)
    return {name: values[:, None] for name, values in feed.items()}


def assert_agrees(model, X, outputs):
    decisions, proba, costs = outputs
    wanted = model.decide(X)
    np.testing.assert_allclose(proba, wanted.proba, rtol=0, atol=1e-5)
    np.testing.assert_allclose(costs, wanted.expected_costs(), rtol=1e-5, atol=1e-5)
    differs = decisions != wanted.actions.astype(str)
    if model.rule_ is not None:
        scores = np.sort(model.rule_.scores(wanted.proba, wanted.costs))
        differs &= scores[:, 1] - scores[:, 0] > 1e-5 * scores[:, 1]
    assert not differs.any()


def awkward_rows(seed, n=1500):
    """Trees split at training values, so these are on the edges, or a last digit to either side, or far outside."""
    random = np.random.default_rng(seed)
    X = every_kind()[0]
    X = pd.DataFrame({name: column.iloc[random.integers(0, len(X), n)].array for name, column in X.items()})
    X = X.assign(price=X.price.str.replace("[$,]", "", regex=True), day=pd.to_datetime(X.day, dayfirst=True))
    for name in ("income", "decision", "meter", "close", "price"):
        exact = X[name].to_numpy(float)
        near = [np.nextafter(exact.astype(kind), kind(to)) for kind in (np.float32, np.float64) for to in (-9e9, 9e9)]
        X[name] = np.choose(random.integers(0, 9, n), [exact, exact, *near, exact + 0.5, -exact, exact * 1e20])
    for name in ("day", "paid", "seen", "wait"):
        X[name] += pd.to_timedelta(random.choice([0, 0, -1, 1, -0.25, 0.25, -3e8, 3e8], n), "s")
    X.loc[:199, "paid"] = pd.date_range("2024-03-30", periods=100, freq="1799s", tz="UTC").append(
        pd.date_range("2024-10-26", periods=100, freq="30min", tz="UTC")
    )
    X["region"] = X.region.mask(X.index % 3 == 0, random.choice(["mars", "Zu\u0308rich", "1", "TRUE", "null"], n))
    X["country"] = X.country.mask(X.index % 4 == 0, random.choice([None, "FR", "n/a"], n))
    return X.assign(tier=X.tier.astype(int).mask(X.index % 7 == 0, 9), empty=1.0)


def random_formula(random, depth=3):
    if not depth:
        return random.choice(["amount", "rate", "is_new", "tier", "2.5"])
    forms = [
        "({} + {})",
        "({} - {})",
        "{} * {}",
        "{} / (1 + abs({}))",
        "min({}, {}, 3)",
        "max(-{}, {})",
        "abs({})**0.5",
    ]
    return random.choice(forms).format(random_formula(random, depth - 1), random_formula(random, depth - 1))


def with_random_costs(model, random):
    """The rule's own numbers are drawn too, as a fit would only repeat the same few."""
    parts = model.__model_parts__()
    shape = (len(model.classes_), len(model.actions_))
    kinds = [lambda: random.normal(), lambda: Column("amount", *random.normal(size=2))]
    kinds += [lambda: Formula(f"rate + {random_formula(random)}")]
    cells = [[kinds[(true + taken) % 3]() for taken in range(shape[1])] for true in range(shape[0])]
    costs = CostMatrix(cells, rows="true", classes=model.classes_, actions=model.actions_, assume={"rate": 0.3})
    rule = replace(parts.rule, thresholds=random.dirichlet([9] * shape[0]), prices=random.normal(size=shape) / 3)
    return costopt.CostModel(replace(parts, costs=costs, decider=replace(parts.decider, rule=rule)))


def with_rule(model, **changes):
    parts = model.__model_parts__()
    return costopt.CostModel(replace(parts, decider=replace(parts.decider, rule=replace(parts.rule, **changes))))


MODELS = {
    "per-row costs and actions": lambda random: model_of_every_kind(),
    "a constraint": lambda random: model_of_every_kind(constrained=True),
    "three classes": lambda random: model_of_every_kind(n_classes=3),
    "the ratio rule": lambda random: with_rule(model_of_every_kind(n_classes=3), kind="ratio"),
    "MetaCost": lambda random: model_of_every_kind(strategy="metacost"),
    "formulas": lambda random: with_random_costs(model_of_every_kind(), random),
    "formulas for three classes": lambda random: with_random_costs(model_of_every_kind(n_classes=3), random),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(MODELS)))
def test_it_decides_as_predict_does(seed, name):
    model = MODELS[name](np.random.default_rng(seed))
    X = awkward_rows(seed)
    session = exported(model)
    outputs = session.run(None, feed_of(session, X))
    assert_agrees(model, X, outputs)
    assert len(set(outputs[0])) > 1


def test_the_trees_of_those_tests_read_every_column_in_every_way():
    model = model_of_every_kind()
    names = model.__model_parts__().ensemble.widened.members[0].features.encoder.names
    used = {names[int(key[1:])] for key in model.to_xgboost().get_score()}
    assert used >= {
        *model.input_schema_.required,
        "paid (hour)",
        "paid (weekday)",
        "day (weekday)",
        "day (day)",
        "paid - day",
    }
    assert all(model.input_schema_.by_name[name].origin for name in ("meter", "close", "seen"))
    assert model_of_every_kind(constrained=True).rule_.prices.any()
    assert model_of_every_kind(strategy="metacost").rule_ is None


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """The export of a model that has every kind of column."""
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    model_of_every_kind().to_onnx(path)
    return path


def test_the_file_is_valid_and_has_only_standard_operators(file):
    onnx.checker.check_model(file, full_check=True)
    assert {node.domain for node in onnx.load(file).graph.node} == {"", "ai.onnx.ml"}


def test_each_column_that_is_read_is_an_input_of_text_or_of_numbers(file):
    names = [name.replace("decision", "input_decision") for name in every_kind()[0] if name != "empty"]
    texts = {"region", "shop", "tier", "country"}
    wanted = [(name, "tensor(string)" if name in texts else "tensor(double)", ["rows", 1]) for name in names]
    inputs = onnxruntime.InferenceSession(file).get_inputs()
    assert [(column.name, column.type, column.shape) for column in inputs] == wanted


def test_the_outputs_are_the_decision_the_probabilities_and_the_expected_costs(file):
    shapes = {output.name: output.shape for output in onnxruntime.InferenceSession(file).get_outputs()}
    assert shapes == {"decision": ["rows"], "probabilities": ["rows", 2], "expected_costs": ["rows", 3]}


def test_the_metadata_name_the_classes_the_actions_and_the_time_zones(file):
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    facts = {name: json.loads(text) for name, text in metadata.items()}
    assert (facts["classes"], facts["actions"]) == (["bad", "good"], ["approve", "review", "decline"])
    assert (facts["time_zones"], facts["time_zone_years"]) == ({"paid": "Europe/Berlin"}, [1900, 2099])


def test_no_rows_give_empty_outputs(file):
    session = onnxruntime.InferenceSession(file)
    assert [len(output) for output in session.run(None, feed_of(session, awkward_rows(0)[:0]))] == [0, 0, 0]


def test_a_row_that_predict_refuses_gets_no_decision():
    model = model_of_every_kind()
    cells = [[0, "tier", Formula("min(1 / (amount - 2), 5)")], [3, 1, 0]]
    model = model.with_costs(CostMatrix(cells, rows="true", classes=["good", "bad"], actions=model.actions_))
    session = exported(model)
    X = awkward_rows(0)[:7].astype({"tier": object})
    faults = [("amount", np.nan), ("amount", 2), ("income", 1e39), ("meter", -np.inf), ("tier", "x"), ("tier", None)]
    for row, (name, value) in enumerate(faults):
        X.loc[row, name] = value
        with pytest.raises(ValueError):
            model.predict(X[row : row + 1])
    decisions, proba, costs = session.run(None, feed_of(session, X))
    assert decisions.tolist() == [""] * 6 + model.predict(X[6:]).tolist()
    assert np.isnan(proba[:6]).all()
    assert np.isnan(costs[:6]).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_an_array_or_a_sparse_matrix_has_one_input(form):
    random = np.random.default_rng(0)
    X = random.integers(-2, 4, (400, 5)) * [1.0, 1, 1, 1, 1] + [0, 0, 0, 0, 3]
    X[:, 1] += (X[:, 1] != 0) * 2**30
    y = ((X[:, 0] == 0) + (X[:, 1] % 2) + (X[:, 2] == 1) + random.normal(size=400) / 3 > 0.8).astype(int)
    options = {"column_types": {1: "number", 2: "category"}} if form is np.asarray else {}
    costs = CostMatrix.binary(1, fn=Column(4), fp=2)
    search = quick(costs, n_trials=1, cv=2, ignore=[3], **options).fit(form(X), y)
    X[::5, :3] = np.nan
    X[1::7, 2] = 0.5
    session = exported(search)
    assert [(graph_input.name, graph_input.shape) for graph_input in session.get_inputs()] == [("X", ["rows", 5])]
    assert_agrees(search.best_estimator_, form(X), session.run(None, {"X": X}))


def test_categories_that_are_ordinary_numbers_are_exported():
    random = np.random.default_rng(0)
    which = random.integers(6, size=300)
    X = pd.DataFrame({"grade": which, "postcode": which + 90210, "product": which + 12_345_670.0}).astype("category")
    search = quick(n_trials=1, cv=2).fit(X, np.where(which + random.normal(size=300) > 3, "bad", "good"))
    assert set(search.schema_.kind) == {"category"}
    session = exported(search)
    assert_agrees(search.best_estimator_, X, session.run(None, feed_of(session, X)))


def test_thousands_of_levels_and_no_number_at_all():
    random = np.random.default_rng(0)
    codes = random.integers(0, 1500, (6000, 2))
    X = pd.DataFrame(codes, columns=["t0", "probabilities"]).map("level {}".format).assign(unused=np.nan)
    y = np.where((codes % 3 == 0).any(axis=1), "bad", "good")
    space = {"n_estimators": 4, "max_depth": 8, "min_child_weight": 0}
    search = quick(n_trials=1, cv=2, search_space=space).fit(X, y)
    session = exported(search)
    assert_agrees(search.best_estimator_, X, session.run(None, feed_of(session, X)))


@pytest.mark.parametrize("n_edges", [1, 3, 4, 5, 1024])
def test_the_search_among_edges_is_numpys(n_edges):
    from costopt.model.export.graph import Graph

    graph = Graph(["x", "y"])
    values = np.arange(-1, n_edges + 1, 0.5)[:, None]
    graph.output("y", graph.input("x", float, 1).count_reached(np.arange(float(n_edges))), np.int64, 1)
    positions = onnxruntime.InferenceSession(graph.model({}).SerializeToString()).run(None, {"x": values})[0]
    np.testing.assert_array_equal(positions, np.arange(n_edges).searchsorted(values, "right"))


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("tests/fixtures/*/*.costopt")), ids=lambda path: f"{path.parent.name} {path.stem}"
)
def test_models_of_every_format_are_exported_or_refused_with_the_reason(path):
    trust = [part for name in types_to_trust(path) for part in ("--trust", name)]
    done = run("export", path, "--out", "model.onnx", *trust)
    reason = {"preprocessed": "preprocessor", "companions": "companions", "estimator": "estimator"}.get(path.stem)
    if reason:
        assert done.exit_code == 1
        assert reason in done.stderr
        assert not Path("model.onnx").exists()
        return
    rows = pd.read_csv(path.with_suffix(".csv"))
    session = onnxruntime.InferenceSession("model.onnx")
    schema = costopt.load(path).input_schema_
    quantities = {
        column.name: column.floats(rows[column.name]) for column in schema.columns if hasattr(column, "floats")
    }
    # The manual asks for the words of a text alone.
    notes = [column.name for column in schema.columns if column.kind == "text"]
    words = {name: rows[name].fillna("").str.lower().str.findall(r"\w+").str.join(" ") for name in notes}
    decisions, proba, _ = session.run(None, feed_of(session, rows.assign(**quantities, **words)))
    assert decisions.tolist() == rows.decision.tolist()
    np.testing.assert_allclose(proba, rows.filter(like="probability_"), atol=1e-5)


def test_what_the_inputs_cannot_carry_is_refused():
    X, y = loans(200)
    for rows, reason in ((X.assign(card=2**60 + X.index % 7), "long numbers of 'card'"), (X.to_numpy(), "levels")):
        with pytest.raises(ValueError, match=f"cannot be exported.*{reason}"):
            tiny().fit(rows, y).to_onnx("model.onnx")


@pytest.mark.parametrize(
    ("name", "broken", "fault"),
    [
        ("model.export.columns._ranked", lambda values, column: values, "probabilities"),
        ("model.export.onnx_file.likely_values", lambda costs: {"rate": 0.5}, "expected costs"),
        (
            "decisions.rule.Rule.costs_as_seen",
            lambda self, costs: costs if isinstance(costs, np.ndarray) else -costs,
            "decisions",
        ),
    ],
)
def test_a_wrong_export_is_caught_and_the_old_file_stays(name, broken, fault, monkeypatch):
    Path("model.onnx").write_text("old")
    monkeypatch.setattr(f"costopt.{name}", broken)
    model = model_of_every_kind()
    with pytest.raises(RuntimeError, match=f"other {fault} than predict"):
        model.to_onnx("model.onnx")
    assert Path("model.onnx").read_text() == "old"


def manuals_program(language):
    """The manual's code that runs the file, after exporting a model of the columns that it names."""
    page = (REPOSITORY / "docs" / "serving.md").read_text(encoding="utf-8")
    X = pd.read_csv(REPOSITORY / "studies" / "data" / "german_credit.csv")
    search = quick(COSTS, n_trials=1, cv=2).fit(X[["checking_account", "months", "amount"]], X.risk)
    search.to_onnx("model.onnx")
    wanted = search.decide({"checking_account": "A11", "months": 24, "amount": None})
    blocks = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    (code,) = [block for block in blocks if "InferenceSession" in block]
    return code, wanted


def assert_prints(command, wanted):
    decision, probability = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert decision == wanted.actions[0]
    assert float(probability) == pytest.approx(wanted.proba[0, 0], abs=1e-5)


@pytest.mark.slow
def test_it_runs_with_only_onnxruntime_and_numpy():
    code, wanted = manuals_program("python")
    venv.create("bare", symlinks=True)
    packages = Path(f"bare/lib/python3.{sys.version_info.minor}/site-packages")
    for package in map(distribution, ("numpy", "onnxruntime")):
        for name in {path.parts[0] for path in package.files} - {".."}:
            (packages / name).symlink_to(package.locate_file(name))
    assert subprocess.run(["bare/bin/python", "-I", "-c", "import xgboost"], capture_output=True).returncode
    assert_prints(["bare/bin/python", "-I", "-c", code], wanted)


@pytest.mark.slow
def test_it_runs_in_node():
    modules = REPOSITORY / "tests" / "node" / "node_modules"
    if not shutil.which("node") or not modules.exists():
        pytest.skip("run `npm ci --ignore-scripts --prefix tests/node` first")
    code, wanted = manuals_program("js")
    Path("node_modules").symlink_to(modules)
    Path("decide.mjs").write_text(code, encoding="utf-8")
    assert_prints(["node", "decide.mjs"], wanted)
