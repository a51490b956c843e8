"""A logged model as MLflow opens it: its signature, its example, and the code and packages that it needs."""

import sys
import zipfile
from importlib import import_module
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer
from support import finish, loans, quick, start_python, tiny

import costopt
from costopt.tracking.runs.model_code import requirements_of

X, y = loans()
MIXED = X.assign(
    region=X.region.astype("category"),
    count=pd.array([1, None, 3] * 200, "Int64"),
    flag=X.debt > 0,
    opened=pd.date_range("2020-01-01", periods=600, tz="Europe/Paris"),
    waited=pd.to_timedelta(X.amount, "D"),
    price=X.amount.map("${:.2f}".format),
    id=range(600),
)
ARRAY = X[["income", "debt"]].to_numpy()


@pytest.fixture(scope="module")
def mixed_search(new_folder):
    with new_folder():
        return quick(tracking=True, n_trials=1, ignore="id").fit(MIXED, y)


@pytest.fixture(scope="module")
def served(mixed_search):
    return mlflow.pyfunc.load_model(mixed_search.model_uri_)


def test_the_signature_names_every_column(served):
    assert served.metadata.get_input_schema().input_names() == list(MIXED)


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(MIXED, id="the training table"),
        pytest.param(MIXED.drop(columns="id").iloc[::-1, ::-1].assign(more=1), id="other columns in another order"),
        pytest.param(MIXED.assign(income=1, region=None), id="other dtypes"),
        pytest.param(MIXED[:0], id="no rows"),
    ],
)
def test_the_signature_takes_what_predict_takes(mixed_search, served, rows):
    assert served.predict(rows).probability_bad.tolist() == mixed_search.predict_proba(rows)[:, 0].tolist()


def test_the_example_can_be_decided(mixed_search, served):
    example = served.metadata.load_input_example(mixed_search.model_uri_)
    assert len(served.predict(example)) == 1


def test_the_example_is_no_real_row(mixed_search, served):
    example = served.metadata.load_input_example(mixed_search.model_uri_)
    assert example.income[0] not in set(MIXED.income)


@pytest.fixture(scope="module")
def array_search(new_folder):
    with new_folder():
        return quick(tracking=True, n_trials=1).fit(ARRAY, y)


def test_mlflow_serves_a_model_of_unnamed_columns(array_search):
    decisions = mlflow.pyfunc.load_model(array_search.model_uri_).predict(ARRAY).decision
    assert decisions.tolist() == array_search.predict(ARRAY).tolist()


def test_costopt_loads_a_logged_model_of_unnamed_columns(array_search):
    assert costopt.load(array_search.model_uri_).predict(ARRAY).tolist() == array_search.predict(ARRAY).tolist()


@pytest.mark.slow
def test_a_module_of_the_users_travels_with_the_model(monkeypatch, tmp_path, no_pictures):
    Path("source").mkdir()
    Path("source/user_steps.py").write_text("def numbers(table):\n    return table[['income', 'debt']]\n")
    monkeypatch.syspath_prepend(tmp_path / "source")
    step = FunctionTransformer(import_module("user_steps").numbers)
    folder = tiny(tracking=True, preprocessor=step).fit(X, y).model_uri_
    del sys.modules["user_steps"]

    assert "user_steps.py" in zipfile.ZipFile(f"{folder}/code.zip").namelist()
    code = "import sys, mlflow, support; print(len(mlflow.pyfunc.load_model(sys.argv[1]).predict(support.loans()[0])))"
    printed, _ = finish(start_python(code, folder))
    assert printed.strip() == "600"


def test_the_package_of_a_trusted_type_is_required():
    packages = requirements_of(has_objects=True, trusted=["optuna.study.Study"]).packages
    assert any(line.startswith("optuna==") for line in packages)


def requirements_of_a_local_build(installer, folder, monkeypatch):
    """What a model needs for a type from the package "brewed", which records the folder in which it was built."""
    record = folder / "brewed-1.2.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: brewed\nVersion: 1.2\n")
    (record / "top_level.txt").write_text("brewed\n")
    (record / "direct_url.json").write_text('{"dir_info": {}, "url": "file:///build/work"}')
    (record / "INSTALLER").write_text(installer)
    monkeypatch.syspath_prepend(folder)
    return requirements_of(has_objects=True, trusted=["brewed.Step"])


def test_a_package_from_conda_is_required_though_it_records_where_it_was_built(tmp_path, monkeypatch):
    requirements = requirements_of_a_local_build("conda", tmp_path, monkeypatch)
    assert "brewed==1.2" in requirements.packages
    assert requirements.user_modules == []


def test_a_package_with_only_an_egg_info_beside_its_code_is_carried(tmp_path, monkeypatch):
    record = tmp_path / "homemade.egg-info"
    record.mkdir()
    (record / "PKG-INFO").write_text("Name: homemade\nVersion: 1.2\n")
    (record / "top_level.txt").write_text("homemade\n")
    monkeypatch.syspath_prepend(tmp_path)
    requirements = requirements_of(has_objects=True, trusted=["homemade.Step"])
    assert "homemade==1.2" not in requirements.packages
    assert requirements.user_modules == ["homemade"]


def test_a_package_that_pip_installed_from_a_folder_is_carried(tmp_path, monkeypatch):
    requirements = requirements_of_a_local_build("pip\n", tmp_path, monkeypatch)
    assert "brewed==1.2" not in requirements.packages
    assert requirements.user_modules == ["brewed"]
