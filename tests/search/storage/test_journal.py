import copy
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from support import loans, quick

from costopt.search.storage.store import Store


def by_optuna_alone():
    return optuna.load_study(study_name="s", storage=optuna.storages.JournalStorage(JournalFileBackend("journal")))


def test_workers_whose_batches_overlap_end_with_the_same_trials():
    first, second = (Store.open("journal").study("s") for _ in range(2))
    outer_trial = first.ask()
    with first.batch():
        outer_trial.suggest_float("x", 0, 1)
        outer_trial.report(1.0, 0)
        assert first.trials[0].intermediate_values == {0: 1.0}
        assert not second.trials[0].params
        with second.batch():
            inner_trial = second.ask()
            inner_trial.set_user_attr("seen", (1, 2))
            second.tell(inner_trial, 2.0)
        first.tell(outer_trial, 1.0)
        assert second.trials[0].value == 1.0
        assert second.trials[0].params
        last_trial = first.ask()
        last_trial.set_user_attr("last", True)
    assert last_trial.number == 2
    assert second.trials[2].user_attrs == {"last": True}
    assert first.trials == second.trials == by_optuna_alone().trials == copy.deepcopy(first).trials
    with first.batch(), pytest.raises(optuna.exceptions.UpdateFinishedTrialError):
        outer_trial.set_user_attr("late", True)
    assert first.trials == by_optuna_alone().trials


def test_a_study_writes_each_trial_in_a_few_appends(monkeypatch):
    append = JournalFileBackend.append_logs
    appends = []
    monkeypatch.setattr(JournalFileBackend, "append_logs", lambda self, logs: appends.append(append(self, logs)))
    search = quick(n_trials=10, study_name="s", storage="journal").fit(*loans(200))
    assert search.study_.trials == by_optuna_alone().trials
    assert len(appends) < 80 < len(Path("journal").read_text().splitlines()) / 2
