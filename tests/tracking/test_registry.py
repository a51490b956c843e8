"""Registering a study's model in a local store, and loading it from there."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from support import loans, mlflow_client, quick, run

import costopt

X, y = loans()


@pytest.fixture(scope="module")
def registry(new_folder):
    """Two studies' models, as the versions 1 and 2 of "risk@eu". The first is also version 1 of "credit".

    Version 1 of "risk@eu" has the alias "live", and is in the stage "Production".
    """
    with new_folder():
        searches = {seed: quick(tracking=True, n_trials=1, random_state=seed).fit(X, y) for seed in (1, 2)}
        uris = [
            searches[1].register("risk@eu", "live"),
            searches[2].register("risk@eu"),
            searches[1].register("credit", "v1_live"),  # This alias only begins like one that MLflow reserves.
        ]
        client = mlflow_client()
        with pytest.warns(FutureWarning):
            client.transition_model_version_stage("risk@eu", "1", "Production")
    return SimpleNamespace(searches=searches, uris=uris, client=client)


def versions_on_first_model(registry):
    """The registered versions that the page of the first study's model lists."""
    model_id = registry.client.get_run(registry.searches[1].run_id_).data.tags["costopt.model_id"]
    versions = json.loads(registry.client.get_logged_model(model_id).tags["mlflow.modelVersions"])
    return [(version["name"], int(version["version"])) for version in versions]


def assert_nothing_was_added(registry):
    assert sorted(model.name for model in registry.client.search_registered_models()) == ["credit", "risk@eu"]
    assert len(registry.client.search_model_versions()) == 3
    assert len(versions_on_first_model(registry)) == 2


def test_registering_gives_the_uri_of_the_new_version(registry):
    assert registry.uris == ["models:/risk@eu/1", "models:/risk@eu/2", "models:/credit/1"]


def test_a_logged_model_lists_its_registered_versions(registry):
    assert versions_on_first_model(registry) == [("risk@eu", 1), ("credit", 1)]


@pytest.mark.parametrize(("name", "alias"), [("credit", "v1"), ("credit", "Latest"), ("credit", "a b"), ("a/b", None)])
def test_a_name_or_alias_that_mlflow_would_refuse_leaves_nothing(registry, name, alias):
    with pytest.raises(ValueError, match="MLflow (refuses|cannot)"):
        registry.searches[1].register(name, alias)
    assert_nothing_was_added(registry)


@pytest.mark.parametrize("name", ["credit", "not yet registered"])
def test_a_registration_whose_last_step_fails_is_undone(registry, name, monkeypatch):
    def forbidden(*arguments):
        raise MlflowException("No permission")

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", forbidden)
    with pytest.raises(MlflowException, match="No permission"):
        registry.searches[1].register(name, "live")
    assert_nothing_was_added(registry)


@pytest.mark.parametrize(("suffix", "version"), [("/production", 1), ("@live", 1), ("/LATEST", 2), ("/2", 2)])
def test_load_takes_every_form_of_registry_uri(registry, suffix, version):
    assert costopt.load(f"models:/risk@eu{suffix}").thresholds_ == registry.searches[version].thresholds_


def test_load_names_a_stage_that_has_no_version(registry):
    with pytest.raises(FileNotFoundError, match="no version in the stage 'Staging'"):
        costopt.load("models:/risk@eu/Staging")


def test_the_command_line_refuses_an_alias_before_the_study():
    X.assign(outcome=y).to_csv("loans.csv", index=False)
    costs = ("--target", "outcome", "--positive", "bad", "--fn", 5, "--fp", 1)
    assert "refuses the alias 'v1'" in run("tune", "loans.csv", *costs, "--register", "credit@v1").stderr
    assert not Path("mlruns").exists()
