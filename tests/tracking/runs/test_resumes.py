"""What a resume does to a study's runs and to its logged models."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import loans, mlflow_client, quick, run, runs_of_kind, tiny

from costopt import MLflowTracker
from costopt.tracking.ui.views import save_views

X, y = loans()
DESCRIPTION = "mlflow.note.content"
pytestmark = pytest.mark.usefixtures("no_pictures")


def models_of(search):
    client = mlflow_client(search.tracking_uri_)
    return client.search_logged_models([client.get_run(search.run_id_).info.experiment_id])


def current_models(search):
    return [model for model in models_of(search) if model.tags["costopt.current"] == "true"]


@pytest.fixture(scope="module")
def resumed(new_folder):
    """One study that is fitted three times, with one more trial each time.

    The first trial is a single stump. The second is MetaCost, and wins. The third is one small tree, and loses. Before
    each resume, the user edits the description. `second_parent` is the parent run as the second fit left it.
    """

    def fit(n_trials, name, start_from):
        tracker = MLflowTracker(run_name=name, tags={"name": name})
        options = {"strategy": ["threshold", "metacost"], "n_bags": 2, "study_name": "s", "pruner": None}
        return quick(tracking=tracker, n_trials=n_trials, start_from=start_from, **options).fit(X, y)

    with new_folder():
        first = fit(1, "first", {"strategy": "threshold", "n_estimators": 1, "max_depth": 1})
        client = mlflow_client()
        description = client.get_run(first.run_id_).data.tags[DESCRIPTION]
        client.set_tag(first.run_id_, DESCRIPTION, f"Checked by audit. {description} Keep \\1 this.")

        second = fit(2, "second", {"strategy": "metacost"})
        second_parent = client.get_run(first.run_id_)
        client.set_tag(first.run_id_, DESCRIPTION, "Mine alone")

        third = fit(3, "second", {"strategy": "threshold", "n_estimators": 1, "max_depth": 2})
        return SimpleNamespace(
            first=first, second=second, third=third, second_parent=second_parent, client=client, folder=Path.cwd()
        )


@pytest.fixture(scope="module")
def model_by_name(resumed):
    """The logged models, by their names without the digest at the end."""
    return {model.name.rpartition(" ")[0]: model for model in models_of(resumed.third)}


def test_a_winner_without_thresholds_withdraws_the_earlier_ones(resumed):
    parent = resumed.second_parent.data
    assert resumed.second.thresholds_ is None
    assert math.isnan(parent.metrics["threshold_bad"])
    assert not [name for name in parent.tags if name.startswith("best_threshold")]


def test_the_users_words_stay_around_the_new_description(resumed):
    description = resumed.second_parent.data.tags[DESCRIPTION]
    assert description.startswith("Checked by audit.")
    assert "Trial 1 was chosen" in description
    assert description.endswith("Keep \\1 this.")


def test_a_description_that_the_user_has_replaced_is_left_alone(resumed):
    assert resumed.client.get_run(resumed.first.run_id_).data.tags[DESCRIPTION] == "Mine alone"


def test_a_new_name_and_new_tags_replace_the_earlier_ones(resumed):
    assert resumed.second_parent.info.run_name == "second"
    assert resumed.second_parent.data.tags["name"] == "second"


def test_a_new_model_is_logged_only_if_the_model_has_changed(resumed):
    assert resumed.second.model_uri_ != resumed.first.model_uri_
    assert resumed.third.model_uri_ == resumed.second.model_uri_


def test_only_the_latest_model_is_tagged_as_current(model_by_name):
    tags = {name: model.tags["costopt.current"] for name, model in model_by_name.items()}
    assert tags == {"first, trial 0": "false", "second, trial 1": "true"}


def test_a_models_source_says_whether_it_was_replaced(resumed, model_by_name):
    short_id = resumed.first.run_id_[:6]
    assert model_by_name["first, trial 0"].tags["mlflow.source.name"] == f"replaced in run {short_id}"
    assert model_by_name["second, trial 1"].tags["mlflow.source.name"] == f"current in run {short_id}"


def test_the_current_model_shows_its_settings_and_its_estimate(model_by_name):
    current = model_by_name["second, trial 1"]
    assert current.params["strategy"] == "metacost"
    assert "estimated_cost" in {metric.key for metric in current.metrics}


def test_only_the_new_winner_is_named_as_chosen(resumed):
    by_rank = sorted(runs_of_kind(resumed.client, "trial"), key=lambda trial: trial.data.metrics["rank"])
    names = [trial.info.run_name for trial in by_rank]
    assert names[0] == "trial 1 (chosen)"
    assert ["chosen" in name for name in names] == [True, False, False]


def test_the_ui_finds_the_study_by_its_new_name(resumed):
    views = save_views(resumed.client.tracking_uri, "second")
    assert [view.title for view in views] == ["Trials of second", "Compare studies"]


def test_the_ui_lists_the_studies_when_it_is_given_an_unknown_name(resumed, monkeypatch):
    monkeypatch.chdir(resumed.folder)
    assert "The studies there are 'second'" in run("ui", "third").stderr


@pytest.fixture(scope="module")
def warm_started(new_folder):
    """A search that was extended twice with `warm_start`, and the id of its first parent run."""
    with new_folder():
        search = quick(tracking=True, warm_start=True, n_trials=1).fit(X, y)
        first_run_id = search.run_id_
        for n_trials in (2, 4):
            search.set_params(n_trials=n_trials).fit(X, y)
    return SimpleNamespace(search=search, first_run_id=first_run_id)


def test_a_warm_start_goes_on_in_the_same_run(warm_started):
    assert warm_started.search.run_id_ == warm_started.first_run_id


def test_after_a_warm_start_the_current_model_has_only_the_latest_estimate(warm_started):
    (current,) = current_models(warm_started.search)
    estimates = [metric.value for metric in current.metrics if metric.key == "estimated_cost"]
    assert estimates == [warm_started.search.estimated_cost_.value]


def test_after_a_deleted_run_only_the_new_runs_model_is_current():
    search = tiny(tracking=True, study_name="s").fit(X, y)
    mlflow_client().delete_run(search.run_id_)
    search.fit(X, y)
    assert len(models_of(search)) == 2
    assert [model.source_run_id for model in current_models(search)] == [search.run_id_]
