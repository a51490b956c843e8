"""Each part of the estimate, against a plain calculation."""

from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from scipy.special import expit
from support import loans

from costopt import CostMatrix, CostObjective
from costopt.decisions.calibration import blend_weights, fit_calibration
from costopt.decisions.intervals import cost_interval
from costopt.search.final import estimate
from costopt.search.final.blend import Blend, Candidate, rounds_optimism
from costopt.search.storage import records

X, y = loans(300)
CELLS = np.array([[1.0, 6], [1.5, 0.5]])  # By sorted class, "bad" first. A right decision costs something too.


def finished(n_trials, **options):
    objective = CostObjective(X, y, CostMatrix(CELLS, rows="true", classes=["bad", "good"]), cv=3, n_jobs=1, **options)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=optuna.pruners.NopPruner())
    study.optimize(objective, n_trials)
    return objective, objective.result(study), records.ranked(study.trials)


def luck(objective, ranked):
    validation = objective.setup.validation
    return validation.luck(ranked, objective.setup.trainer.seed)


def smoothed(proba, true):
    """A Brier score on the probabilities weighted by each class's regret, 5 and 1."""
    flagged = 5 * proba[:, 0] / (5 * proba[:, 0] + proba[:, 1])
    return np.where(true == 0, 5 * (1 - flagged) ** 2, flagged**2)


def candidate(name, optimism=0.0):
    return Candidate(name, {}, [], [], 1.0, None, optimism)


def test_the_corrections_apply_to_the_avoidable_cost_and_the_interval_is_widened_by_a_twentieth(monkeypatch):
    objective, result, [(trial, outcome)] = finished(1)
    monkeypatch.setattr(estimate, "_gain_from_all_rows", lambda *_: 0.25)
    sample = result.sample
    found = estimate.estimate_cost(
        objective.setup.validation,
        None,
        Blend([candidate("xgboost", 0.04)], np.ones(1), 0.06),
        sample,
        result.decisions,
        0.05,
    )
    floor, plain = CELLS.min(axis=1)[sample.y].mean(), cost_interval(sample, result.decisions)
    assert found.value == pytest.approx(floor + (outcome.cv_cost + 0.05 - floor) * 1.1 / 1.25)
    assert found.high - found.value == pytest.approx(1.05 * (plain.high - plain.value))
    assert found.value - found.low == pytest.approx(1.05 * (plain.value - plain.low))


def test_a_blend_has_its_share_of_the_winners_luck_and_a_wider_interval(monkeypatch):
    objective, result, ranked = finished(1)
    monkeypatch.setattr(estimate, "_gain_from_all_rows", lambda *_: 0.0)
    blend, sample = Blend([candidate("xgboost"), candidate("network")], np.array([0.4, 0.6]), 0.0), result.sample
    found = estimate.estimate_cost(objective.setup.validation, None, blend, sample, result.decisions, 0.05)
    floor, plain = CELLS.min(axis=1)[sample.y].mean(), cost_interval(sample, result.decisions)
    assert found.value == pytest.approx(plain.value + 0.4 * 0.05)
    doubt = 7 * 0.6 * (found.value - floor) / 300**0.5
    assert (found.high - found.value) ** 2 == pytest.approx((1.05 * (plain.high - plain.value)) ** 2 + doubt**2)


@pytest.mark.parametrize("stored_rows", [300, 150])
def test_the_optimism_of_the_choice_is_the_out_of_bag_cost_of_choosing_again(stored_rows, monkeypatch):
    monkeypatch.setattr("costopt.data.splits._MOST_STORED_ROWS", stored_rows)
    objective, _, ranked = finished(8, thresholds="theoretical", random_state=1)
    validation = objective.setup.validation
    true, costs = validation.data.y[validation.held[validation.stored_positions]], []
    for trial, outcome in ranked:
        proba = outcome.decider.calibration.proba(records.unpack_margins(trial.user_attrs[records.PREDICTIONS], 2))
        costs.append(CELLS[true, (proba[:, 0] < 1 / 6).astype(int)])
    order = np.argsort(np.argsort(validation.held[validation.stored_positions]))
    random, excess = np.random.default_rng(1), []
    for _ in range(30):
        counts = np.bincount(random.integers(stored_rows, size=stored_rows), minlength=stored_rows)[order]
        excess += list((costs[np.argmin(np.array(costs) @ counts)] - costs[0])[counts == 0])
    assert np.mean(excess) > 0
    assert luck(objective, ranked) == pytest.approx(np.mean(excess) * (stored_rows / 300) ** 0.5)


def test_solving_the_thresholds_is_charged_too():
    objective, _, ranked = finished(1, thresholds="solve", random_state=2)
    assert luck(objective, ranked) > 0
    objective, _, ranked = finished(1, thresholds="theoretical", random_state=2)
    assert luck(objective, ranked) == 0


def test_the_gain_from_averaging_is_the_harm_of_adding_the_scatter_between_fold_models():
    objective, _, ranked = finished(1)
    validation = objective.setup.validation
    (winner,), schema = objective.candidates(ranked, objective.open_pool()), objective.setup.schema
    fits, values = winner.fits, schema.encoder.transform(X)
    own, scatter = np.concatenate([fit.margins[:, 1] - fit.margins[:, 0] for fit in fits]), []
    for number, fold in enumerate(validation.splits):
        one, other = (fits[(number + step) % 3].predictor.margins(values[fold.held])[:, 1] for step in (1, 2))
        scatter += list((one - other) / 2**0.5)
    true = np.tile(validation.data.y[validation.held], 2)

    def regret(margins):
        calibration = fit_calibration(np.column_stack([0 * margins, margins]), true)
        good = expit(calibration.slope * margins + calibration.bias[1] - calibration.bias[0])
        return smoothed(np.column_stack([1 - good, good]), true).mean()

    expected = regret(np.concatenate([own + scatter, own - scatter])) / regret(np.tile(own, 2)) - 1
    assert expected > 0.01
    for blend in (Blend.of(validation, [winner]), Blend([winner] * 2, np.array([0.3, 0.7]), 0.0)):
        assert estimate._gain_from_all_rows(validation, schema, blend) == pytest.approx(expected, rel=1e-3)


def test_the_optimism_of_the_rounds_is_the_loss_at_the_other_folds_rounds():
    curves = {5: {5: 1.0, 10: 1.2, 15: 1.6}, 10: {5: 2.4, 10: 2.0, 15: 2.2}, 15: {5: 3.9, 10: 3.3, 15: 3.0}}
    fits = [SimpleNamespace(rounds=rounds, losses=losses) for rounds, losses in curves.items()]
    assert rounds_optimism(fits) == pytest.approx((1.4 + 2.0 + 3.6) / 6 - 1)


def test_a_blend_counts_a_row_by_its_weight_and_is_charged_for_the_weights_that_it_chose():
    random, costs = np.random.default_rng(0), CostMatrix(CELLS, rows="true", classes=["bad", "good"])
    validation = CostObjective(X, y, costs, cv=3, sample_weight=np.resize([0.25, 1.75], 300)).setup.validation
    true, weights, folds = (
        validation.data.y[validation.held],
        validation.data.weights[validation.held],
        np.repeat([0, 1, 2], 100),
    )
    # The companion is good on the heavy rows, and better on the first fold than on the others.
    skill = np.array([np.full(300, 0.5), (weights > 1) * np.where(folds == 0, 1.5, 0.5)])
    margins = np.stack([np.zeros((2, 300)), skill * (2 * true - 1) + random.normal(size=(2, 300))], axis=2)
    curves = [(5, {5: 1.0, 10: 1.3}), (10, {5: 1.3, 10: 1.0}), (10, {5: 1.3, 10: 1.0})]
    boosters, companion = (
        [SimpleNamespace(margins=own[folds == n], rounds=curves[n][0], losses=curves[n][1]) for n in range(3)]
        for own in margins
    )
    blend = Blend.of(
        validation,
        [
            Candidate("", {}, fits, [], 1, None, optimism)
            for fits, optimism in [(boosters, 0.01), (companion, rounds_optimism(companion))]
        ],
    )
    shares = blend_weights(margins, true, weights)
    assert blend.weights == pytest.approx(shares)
    assert shares[1] > blend_weights(margins, true, None)[1] + 0.05

    def regrets(shares):
        blended = np.tensordot(shares, margins, 1)
        return weights * smoothed(fit_calibration(blended, true, weights).proba(blended), true)

    borrowed = sum(
        regrets(blend_weights(margins[:, folds != n], true[folds != n], weights[folds != n]))[folds == n].sum()
        for n in range(3)
    )
    of_weights, of_rounds = borrowed / regrets(shares).sum() - 1, shares @ [0.01, rounds_optimism(companion)]
    assert min(of_weights, of_rounds) > 0.005 and blend.optimism == pytest.approx(of_weights + of_rounds)
