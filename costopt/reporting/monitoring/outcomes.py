"""A period's known outcomes: whether they can speak for it yet, and what they say of the model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt.decisions.calibration import fit_calibration
from costopt.decisions.intervals import Estimate, cost_interval, percent
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.reporting.evaluation import class_share, mix_without_model
from costopt.reporting.monitoring.feed import ACT, LOOK, Alert
from costopt.reporting.savings import Saving

FEWEST_KNOWN = 30
_CLEAR = 3.0  # Standard errors.
_LEAST_RISE, _LEAST_AUC_LOST = 0.1, 0.03
_KOLMOGOROV = 1.63  # Chance passes it one time in a hundred.


def settled_until(times: Floats, is_known: NDArray[np.bool_]) -> float:
    """The last moment before outcomes thin out. Of later rows the bad outcomes may be in, and the good ones not."""
    moments, at = np.unique(times, return_inverse=True)
    known, rows = np.bincount(at, is_known), np.bincount(at)
    while 0 < (share := known.sum() / rows.sum()) < 1:
        lead = np.cumsum(known - share * rows)
        if lead.max() < _KOLMOGOROV * np.sqrt(rows.sum() * share * (1 - share)):
            break
        known, rows = known[: lead.argmax() + 1], rows[: lead.argmax() + 1]
    return np.inf if len(rows) == len(moments) else float(moments[len(rows) - 1])


def are_representative(known: Sample, waiting: Floats) -> bool:
    """Whether the rows with an outcome are like those that are `waiting`, of which these are the probabilities."""
    if not len(waiting):
        return True
    usual = int(waiting.sum(axis=0).argmax())
    own, theirs = known.proba[:, usual], waiting[:, usual]
    error = np.concatenate([own, theirs]).std() * np.sqrt(1 / len(own) + 1 / len(theirs))
    if abs(own.mean() - theirs.mean()) > _CLEAR * error or not (is_usual := known.y == usual).any():
        return False
    # If only the unusual outcomes are early, the rows that wait are more like the usual ones than like all.
    found = class_share(known, usual)
    seems_a_rise = found["differs"] and found["observed"] < found["expected"]
    return not (seems_a_rise and abs(theirs.mean() - own[is_usual].mean()) < abs(theirs.mean() - own.mean()))


def outcome_alerts(model: ModelParts, sample: Sample, decisions: Ints) -> Iterator[Alert]:
    if len(decisions) < FEWEST_KNOWN:
        return
    saving = Saving.over_mix(sample, decisions, mix_without_model(model, sample))
    cost, estimate, risky = (
        cost_interval(sample, decisions),
        model.profile and model.profile.estimate,
        model.class_position(),
    )
    share, faults = class_share(sample, risky), []
    if saving.is_loss:
        faults.append(f"The model cost {saving.size('row')} more than no model would have.")
    if estimate and (n_trained := model.profile and model.profile.n_rows):
        # A forecast's interval allows for drift, which is what is sought here, so only its sampling error counts.
        doubt = min(estimate.high - estimate.value, (cost.value - cost.low) * np.sqrt(2 * len(decisions) / n_trained))
        chance = _CLEAR / 1.96 * np.hypot(cost.value - cost.low, doubt)
        if cost.value > estimate.high and cost.value - estimate.value > max(chance, _LEAST_RISE * abs(estimate.value)):
            faults.append(f"The cost per row was {cost}, clearly above the {estimate.shown(estimate.value)} estimated.")
    auc_lost = _auc_lost(model, sample)
    if auc_lost > _CLEAR and model.profile and model.profile.scores.auc:
        faults.append(f"The AUC fell from {model.profile.scores.auc:.2f} to {sample.auc(model.profile.risky):.2f}.")
    if not faults and not share["differs"]:
        return
    gain = _gain_of_recalibrating(model, sample, decisions)
    if auc_lost > _CLEAR / 2 or (faults and not share["differs"] and gain.low <= 0):
        advice = "Recalibrating is unlikely to mend that, so run a new study on recent rows."
    else:
        advice = f"It still ranks the rows well, so recalibrating would do. That would have saved {gain} a row."
    label, (observed, expected) = model.costs.classes[risky], (percent(share[one]) for one in ("observed", "expected"))
    mix = f"“{label}” was {observed} of the outcomes, where the model expected {expected}."
    level = ACT if faults or gain.low > 0 else LOOK
    findings = [*faults, mix] if share["differs"] else faults
    yield Alert(None, "cost" if faults else "outcomes", " ".join([*findings, advice]), level)


def _auc_lost(model: ModelParts, sample: Sample) -> float:
    """In standard errors, or 0 if the loss is small. The variance is about Hanley and McNeil's for a rare class."""
    if model.profile is None or (before := model.profile.scores.auc) is None:
        return 0.0
    risky, n_before = model.profile.risky, model.profile.scores.n_rows
    now, shares = sample.auc(risky), (sample.class_shares[risky], model.averages.shares[risky])
    counts = [max(n * min(own, 1 - own), 1) for n, own in zip((len(sample.y), n_before), shares, strict=True)]
    variance = sum(auc * (1 - auc) / 2 / n for auc, n in zip((min(now, before), before), counts, strict=True))
    return (before - now) / np.sqrt(variance + 1e-12) if before - now > _LEAST_AUC_LOST else 0.0


def _gain_of_recalibrating(model: ModelParts, sample: Sample, decisions: Ints) -> Estimate:
    """Each half of the rows is decided with the other half's calibration."""
    scores, proba = np.log(np.maximum(sample.proba, 1e-300)), sample.proba.copy()
    for half in (is_even := np.arange(len(proba)) % 2 == 0, ~is_even) if len(proba) > 1 else ():
        other = sample.rows(~half)
        proba[half] = fit_calibration(scores[~half], other.y, other.weights).proba(scores[half])
    return Saving.of(
        replace(sample, proba=proba), model.decider.decide(scores, proba, sample.costs, sample.context), decisions
    ).per_row
