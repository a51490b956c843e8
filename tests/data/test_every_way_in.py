"""Generated tables of every kind of column decide the same, however they reach the model."""

import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
from mlflow.pyfunc import load_model, scoring_server
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder
from support import every_column_earns, quick, run

import costopt
from costopt.tracking.runs.packaging import save_served

N_ROWS = 300
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def generated(seed):
    """Each column moves the label, so a column that is misread moves the probabilities."""
    random = np.random.default_rng(seed)

    def pick(*levels):
        return pd.Series(levels).iloc[random.integers(len(levels), size=N_ROWS)].reset_index(drop=True)

    def numbers(form, scale):
        return pd.Series((random.normal(size=N_ROWS) * scale).round(2)).map(form)

    def instants(unit, span):
        return pd.Series(pd.Timestamp("2015-01-01") + pd.to_timedelta(random.integers(span, size=N_ROWS), unit))

    columns = {
        "float": numbers(float, 3),
        "whole": pick(1, 2, 3, 40).astype("Int64"),
        "flag": pick(True, False).astype("boolean"),
        "decimal": numbers(lambda value: Decimal(str(value)), 50),
        "account": pick(7, 4100000001, 4100000002, 4100000003).astype("Int64"),
        "dollars": numbers(lambda value: f"${value:,.2f}" if value > 0 else f"(${-value:,.2f})", 3000),
        "rate": numbers("{:.2f}%".format, 10),
        "text": pick("north", "süd", "中", "a,b", ""),
        "zeros": pick("01", "02", "10", "007"),
        "tier": pick(1, 2, 30).astype("category"),
        "yes": pick(True, False).astype("category"),
        "day": instants("D", 3000),
        "moment": instants("min", 10**6),
        "zoned": instants("h", 10**4).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        "month": instants("D", 3000).dt.strftime("%b-%Y"),
        "born": (instants("D", 15000) - pd.Timedelta(days=28000)).dt.strftime("%d-%b-%y"),
        "british": instants("D", 900).dt.strftime("%d/%m/%Y"),
        "wait": pd.Series(pd.to_timedelta(random.integers(10**6, size=N_ROWS), "s")),
    }
    X = pd.DataFrame(
        {name: column.mask(random.random(N_ROWS) < random.choice([0, 0.1])) for name, column in columns.items()}
    )
    X = X.assign(country=pick("NA", "ZA", "BW"), empty=None)
    codes = [pd.factorize(column, sort=True)[0] for _, column in X.drop(columns="empty").items()]
    signal = sum((code - code.mean()) / code.std() for code in codes)
    return X, pd.Series(np.where(signal + random.normal(size=N_ROWS) > 1, "bad", "good"), name="y")


def write_files(table):
    table.to_csv("rows.csv", index=False)
    table.to_parquet("rows.parquet")
    # Excel has neither zones nor, as pandas writes them, durations.
    as_text = {name: table[name].astype(object).map(str, na_action="ignore") for name in ("zoned", "wait")}
    table.assign(**as_text).to_excel("rows.xlsx", index=False)
    return ["rows.csv", "rows.parquet", "rows.xlsx"]


def one_hot():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    selected = ["text", "zeros", "tier", "yes", "flag", "whole", "country"]
    return make_column_transformer((encoder, selected), remainder="passthrough")


def served_answers(X, scratch):
    """Through the parsing and prediction of MLflow's own server."""
    Path(scratch).mkdir()
    served = load_model(str(save_served(Path("model"), ["numpy.dtype"], Path(scratch), "m-1", "run")))
    X = X.assign(decimal=X.decimal.astype(float))
    requests = [
        (X.to_csv(index=False), "text/csv"),
        (f'{{"dataframe_split": {X.to_json(orient="split", date_format="iso")}}}', "application/json"),
        (f'{{"dataframe_records": {X.to_json(orient="records", date_format="iso")}}}', "application/json"),
    ]
    for body, kind in requests:
        answer = scoring_server.invocations(body, kind, served, served.metadata.get_input_schema())
        yield pd.DataFrame(json.loads(answer.response)["predictions"])


@pytest.mark.filterwarnings("ignore:The column 'born'")
@pytest.mark.parametrize("preprocessor", [None, one_hot()], ids=["plain", "one-hot"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_decides_the_same_on_every_way_in(seed, preprocessor):
    X, y = generated(seed)
    settings = {"n_estimators": 60, "colsample_bytree": 0.2}
    with every_column_earns():
        search = quick(n_trials=1, refit="single", preprocessor=preprocessor, search_space=settings).fit(X, y)
    model = search.best_estimator_
    model.save("model")
    answers = [
        pd.read_csv(io.StringIO(run("predict", "model", name, "--trust", "numpy.dtype").stdout))
        for name in write_files(X)
    ]
    answers += served_answers(X, "served")
    frames = [polars.read_parquet("rows.parquet"), X.astype(object), X[X.columns[::-1]], X.convert_dtypes()]
    answers += [
        pd.DataFrame({"decision": model.predict(frame), "probability_bad": model.predict_proba(frame)[:, 0]})
        for frame in frames
    ]
    decisions = model.predict(X).tolist()
    proba = model.predict_proba(X)
    for answer in answers:
        assert answer.decision.tolist() == decisions
        np.testing.assert_allclose(answer.probability_bad, proba[:, 0], atol=1e-9)
    alone = np.concatenate([model.predict_proba(X.iloc[[row]]) for row in range(12)])
    np.testing.assert_allclose(alone, proba[:12], atol=1e-9)
    names = X.columns.drop("empty")
    in_turn = pd.concat([X, *(X.assign(**{name: X[name].array[::-1]}) for name in names)])
    same, *others = np.split(model.predict_proba(in_turn), 1 + len(names))
    np.testing.assert_allclose(same, proba, atol=1e-9)
    for name, moved in zip(names, others, strict=True):
        assert not np.allclose(moved, proba), name


@pytest.mark.filterwarnings("ignore:The column 'born'")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_in_trains_the_same_model(seed):
    X, y = generated(seed)
    X["zoned"] = X.zoned.dt.tz_convert("+02:00")  # Text keeps an offset, and not the name of a zone.
    stated = {"tier": "category", "yes": "category"}  # Text cannot say that.
    expected = quick(n_trials=1, cv=5).fit(X, y)
    flags = "--target y --positive bad --fn 5 --fp 1 --trials 1 --seed 0 --jobs 1 --no-tracking --out model"
    models = []
    for name in write_files(X.assign(y=y)):
        assert run("tune", name, *flags.split(), "--text", ",".join(stated)).exit_code == 0
        models.append(costopt.load("model"))
    models.append(quick(n_trials=1, cv=5, column_types=stated).fit(polars.read_parquet("rows.parquet").drop("y"), y))
    proba = expected.predict_proba(X)
    for model in models:
        assert model.schema_.kind.tolist() == expected.schema_.kind.tolist()
        np.testing.assert_array_equal(model.predict_proba(X), proba)
