"""What earlier releases left in mlruns/."""

import json
from pathlib import Path

from mlflow.entities import Metric, Param
from support import mlflow_client

from costopt.tracking.runs.result_files import ResultFiles
from costopt.tracking.ui.views import save_views


def waiting_result(tags):
    """An outbox as release 1.1 wrote it, when a result had no `weights`."""
    entries = {"params": {}, "metrics": {}, "tags": tags, "steps": {}, "ranks": {"7": 1}, "companions": {}}
    Path("parcel.json").write_text(json.dumps({"entries": entries, "trusted": []}))
    return ResultFiles(Path()).run_data()


def test_a_waiting_result_without_a_model_mark_is_marked_by_its_chosen_trial():
    assert waiting_result({"costopt.best_trial": "7"}).tags["costopt.model"] == "trial 7"


def test_a_waiting_result_keeps_the_model_mark_that_it_has():
    result = waiting_result({"costopt.best_trial": "7", "costopt.model": "trial 7 3fa9c1"})
    assert result.tags["costopt.model"] == "trial 7 3fa9c1"


def test_trials_from_before_1_3_show_their_cv_cost_and_their_thresholds_as_params(empty_store):
    Path("mlruns").mkdir()
    Path("mlruns/mlflow.db").write_bytes(Path(empty_store).read_bytes())
    client = mlflow_client()
    experiment_id = client.create_experiment("costopt")
    parent = client.create_run(experiment_id, tags={"costopt.kind": "study", "costopt.study": "loans"})
    tags = {"mlflow.parentRunId": parent.info.run_id, "costopt.trial": "0", "costopt.state": "complete"}
    trial = client.create_run(experiment_id, tags=tags)
    thresholds = [Param("threshold_bad", "0.2"), Param("threshold_good", "0.8")]
    client.log_batch(trial.info.run_id, [Metric("cv_cost", 0.5, 0, 0)], thresholds)

    table = save_views(client.tracking_uri, "loans")[0].state

    assert table["selectedColumns"] == ["metrics.`cv_cost`", "params.`threshold_bad`"]
    assert table["orderByKey"] == "metrics.`cv_cost`"
