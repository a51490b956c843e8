"""The laws that every study must keep. To add one, add a function of a `Fitted` here, marked with `@law`."""

import io
import json
import re
from functools import cached_property
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from laws.options import OPTIONS
from laws.table import Study
from support import run, words

import costopt
from costopt import CostMatrix, CostSearchCV, MaxRate, MinRatio, MinRecall
from costopt.model.model_file import types_to_trust
from costopt.search.renewing import NOT_KEPT
from costopt.tracking.runs.packaging import save_served

LAWS = {}
QUIET = {"tracking": False, "verbose": 0, "n_jobs": 1}
QUIET_FLAGS = ["--no-tracking", "--jobs", 1, "--json"]


def law(function):
    LAWS[function.__name__] = function
    return function


def succeeded(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


class Fitted:
    """A study of some options, with its model in the file `model` and its rows in `rows.csv` and `new.csv`."""

    def __init__(self, names, seed, n_trials=2):
        self.names = names
        self.study = Study([OPTIONS[name] for name in names])
        self.rows = self.study.table(seed)
        self.new = self.study.table(seed, is_new=True)
        for path, table in (("rows.csv", self.rows), ("new.csv", self.new)):
            table.X.assign(outcome=table.y).to_csv(path, index=False)
        self.costs = CostMatrix(self.study.cells, rows="true", assume=self.study.assume)
        options = self.study.arguments | {"constraints": self.study.constraints or None, "ignore": self.study.ignore}
        self.search = CostSearchCV(self.costs, n_trials=n_trials, random_state=seed, **QUIET, **options)
        self.beside = {role: self.rows.X[name] for role, name in self.study.columns.items()}
        self.search.fit(self.rows.X, self.rows.y, **self.beside).best_estimator_.save("model")
        self.trusted = types_to_trust(Path("model"))
        self.trust_flags = [word for name in self.trusted for word in ("--trust", name)]
        self.model = self.search.best_estimator_
        self.estimate = self.search.estimated_cost_
        if self.study.on_command_line:
            self._tune_on_the_command_line(seed, n_trials)

    def _tune_on_the_command_line(self, seed, n_trials):
        """Options that have no flag reach the command line through --like."""
        flags = ["--like", "model", *self.trust_flags]
        if self.study.has_flags_for_all:
            cells = {
                true: {action: as_text(cost) for action, cost in row.items()} for true, row in self.study.cells.items()
            }
            pd.DataFrame(cells).T.to_csv("costs.csv")
            flags = ["--target", "outcome", "--costs", "costs.csv", "--rows", "true", *self.study.flags]
            flags += [word for pair in self.study.assume.items() for word in ("--assume", "{}={}".format(*pair))]
        answer = succeeded(
            "tune", "rows.csv", *flags, "--trials", n_trials, "--seed", seed, *QUIET_FLAGS, "--out", "tuned"
        )
        Path("tuned").replace("model")
        self.model = costopt.load("model", self.trusted)
        self.estimate = type(self.estimate)(**json.loads(answer)["estimated_cost"])

    @cached_property
    def decisions(self):
        return self.model.predict(self.new.X)

    @cached_property
    def weights(self):
        return self.new.X.get("weight", pd.Series(1, self.new.X.index)).to_numpy()

    def cost_of(self, decisions):
        return costopt.mean_cost(self.new.y, decisions, self.costs, X=self.new.X, sample_weight=self.weights)

    def shares(self, limit, decisions, pooled=()):
        """By a direct count: the limit's share in each of its segments, or for a ratio in each group."""
        label = getattr(limit, "label", None) or limit.action
        is_taken = decisions == label
        is_true = (self.new.y == label).to_numpy()
        hits, base = is_true, is_taken
        if isinstance(limit, MaxRate | MinRatio):
            hits, base = is_taken, np.ones(len(decisions), bool)
        elif isinstance(limit, MinRecall):
            hits, base = is_taken, is_true
        column = getattr(limit, "by", None) or limit.per
        segments = np.full(len(hits), "all") if column is None else self.new.X[column].to_numpy()
        segments = np.where(np.isin(segments, pooled), "pooled", segments)
        totals = pd.DataFrame({"hits": hits * base * self.weights, "base": base * self.weights}).groupby(segments).sum()
        return (totals.hits / totals.base).loc[list(limit.value) if isinstance(limit.value, dict) else slice(None)]

    def worst_share(self, limit, decisions, pooled=()):
        shares = self.shares(limit, decisions, pooled)
        if isinstance(limit, MinRatio):
            return shares.min() / shares.max()
        return shares.max() if isinstance(limit, MaxRate) else shares.min()


def as_text(cost):
    return f"={cost}" if isinstance(cost, costopt.Formula) else str(cost)


def miss_of(limit, share):
    value = max(limit.value.values()) if isinstance(limit.value, dict) else limit.value
    return share - value if isinstance(limit, MaxRate) else value - share


@law
def no_trial_fails(fitted):
    assert "FAIL" not in {trial.state.name for trial in fitted.search.study_.trials}


@law
def a_saved_model_one_row_and_the_command_line_decide_alike(fitted):
    X = fitted.new.X
    loaded = costopt.load("model", fitted.trusted)
    assert (loaded.predict(X) == fitted.decisions).all()
    assert [loaded.predict(row)[0] for row in X.head(40).to_dict("records")] == list(fitted.decisions[:40])
    written = pd.read_csv(io.StringIO(succeeded("predict", "model", "new.csv", *fitted.trust_flags)))
    assert (written.decision == fitted.decisions).all()


@law
def the_served_model_decides_alike(fitted):
    Path("served").mkdir()
    served = mlflow.pyfunc.load_model(str(save_served(Path("model"), fitted.trusted, Path("served"), None, "run")))
    records = json.loads(fitted.new.X.head(300).to_json(orient="records", date_format="iso"))
    assert served.predict(pd.DataFrame(records)).decision.tolist() == list(fitted.decisions[:300])


@law
def onnx_decides_alike(fitted):
    if "Estimator" in fitted.names:
        with pytest.raises(ValueError, match="another estimator"):
            fitted.model.to_onnx("model.onnx")
        return
    fitted.model.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    feed = {}
    for given in session.get_inputs():
        column = fitted.new.X[given.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        cells = column.fillna("").to_numpy(object) if "string" in given.type else column.to_numpy(float)
        feed[given.name] = cells[:, None]
    assert (session.run(["decision"], feed)[0] == fitted.decisions).mean() > 0.999


def recipe_of(model):
    options = CostSearchCV.from_model(model).get_params(deep=False)
    kept = {name: value for name, value in options.items() if name not in (*NOT_KEPT, "column_types", "ignore")}
    return repr(kept), model.schema_.query("kind != 'unused'").kind.to_dict()


@law
def renewing_on_the_same_rows_gives_the_same_options_and_much_the_same_model(fitted):
    in_python = CostSearchCV.from_model(fitted.model, **QUIET).fit(fitted.rows.X, fitted.rows.y).best_estimator_
    succeeded("tune", "rows.csv", "--like", "model", *fitted.trust_flags, *QUIET_FLAGS, "--out", "renewed")
    for renewed in (in_python, costopt.load("renewed", fitted.trusted)):
        assert recipe_of(renewed) == recipe_of(fitted.model)
        assert (renewed.predict(fitted.new.X) == fitted.decisions).mean() > 0.9


@law
def the_cost_on_new_rows_is_near_the_estimate(fitted):
    estimate = fitted.estimate
    # That is three standard errors, since many studies are tried.
    assert abs(fitted.cost_of(fitted.decisions) - estimate.value) < 0.75 * (estimate.high - estimate.low)


@law
def each_limit_is_near_its_value_in_every_segment(fitted):
    by_column = fitted.model.__model_parts__().row_context.segments.values()
    pooled = [name for segments in by_column for name in segments.pooled]
    for limit in fitted.study.constraints:
        worst = fitted.worst_share(limit, fitted.decisions, pooled)
        # A share of a few hundred training rows is unsure by three points. Under time, only half of them are held out.
        assert miss_of(limit, worst) < (0.13 if "Time" in fitted.names else 0.1)


@law
def every_figure_agrees_with_a_direct_count(fitted):
    X = fitted.new.X
    y = fitted.new.y
    cost = fitted.cost_of(fitted.decisions)
    evaluation = fitted.model.evaluate(X, y)
    assert evaluation.cost == pytest.approx(cost)
    assert json.loads(succeeded("evaluate", "model", "new.csv", "--json", *fitted.trust_flags))[
        "cost"
    ] == pytest.approx(cost)
    assert costopt.monitor(fitted.model, X, y, time=False).periods.cost.item() == pytest.approx(cost)
    shown = re.search(r"Cost per case with the model (-?[\d.]+)", words(fitted.model, X, y))[1]
    assert float(shown) == round(cost, len(shown.partition(".")[2]))
    for limit in fitted.study.constraints:
        counted = evaluation.constraints.loc[repr(limit)]
        shares = fitted.shares(limit, fitted.decisions)
        if isinstance(limit, MinRatio):
            assert counted.value == pytest.approx(shares.min() / shares.max())
        else:
            assert counted.value == pytest.approx(shares[counted.get("segment") or "all"])
        assert (counted.verdict == "met") == (miss_of(limit, fitted.worst_share(limit, fitted.decisions)) <= 1e-9)
        value = max(limit.value.values()) if isinstance(limit.value, dict) else limit.value
        at_the_limit = costopt.trade_off(fitted.search, limit, [value]).iloc[0]
        assert (at_the_limit.cost, at_the_limit.extra) == pytest.approx((fitted.search.evaluate().cost, 0))


@law
def no_baseline_is_dearer_than_a_simple_rule_within_the_limits(fitted):
    X = fitted.new.X
    evaluation = fitted.model.evaluate(fitted.new.X, fitted.new.y)
    rules = [np.full(len(X), action, object) for action in fitted.model.actions_]
    for name in {"channel", "region"}.intersection(X):
        rules += [
            np.where(X[name] == segment, "good", rule) for segment in X[name].unique() for rule in list(rules)[:4]
        ]
    for rule in rules:
        if all(miss_of(limit, fitted.worst_share(limit, rule)) <= 0 for limit in fitted.study.constraints):
            # A baseline that was chosen on the training rows can be second best here, by a little.
            assert evaluation.without_model[1].other_cost < 1.05 * fitted.cost_of(rule)


@law
def sound_new_rows_are_ok_to_the_monitor(fitted):
    monitored = costopt.monitor(fitted.model, fitted.new.X[:1000], fitted.new.y[:1000])
    assert monitored.verdict == "ok", monitored.alerts.message.tolist()


@law
def reasons_add_up(fitted):
    X = fitted.new.X.head(100)
    if "Estimator" in fitted.names:
        with pytest.raises(ValueError, match="without estimator"):
            fitted.model.reasons(X)
        return
    scores = pd.DataFrame(np.log(fitted.model.predict_proba(X)), columns=fitted.model.classes_)
    pushes = fitted.model.explain(X, toward="bad")
    np.testing.assert_allclose(pushes.sum(axis=1), scores.pop("bad") - scores.mean(axis=1), atol=1e-3)
    first = fitted.model.reasons(X, top=1, toward="bad").contribution_1
    np.testing.assert_allclose(first.fillna(0), pushes.iloc[:, :-1].max(axis=1).clip(lower=0))


@law
def a_monotone_column_never_lowers_the_risk(fitted):
    if "Monotone" in fitted.names:
        risks = [fitted.model.predict_proba(fitted.new.X[:300].assign(debt=debt))[:, 0] for debt in (-9, -1, 0, 1, 9)]
        assert (np.diff(risks, axis=0) >= -1e-6).all()
