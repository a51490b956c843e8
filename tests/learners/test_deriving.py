"""Free text and derived columns: what they earn, that they leak nothing, and that all else works with them."""

import pickle
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import COSTS, PLAIN, every_column_earns, loans, quick, run

import costopt
from costopt import CostMatrix, CostObjective, MaxRate
from costopt._base.words import FOLDED, LOWER
from costopt.data.features.derived import Arithmetic, Words
from costopt.data.features.encoding import Encoder, Reading
from costopt.data.features.notes import Notes
from costopt.data.schema.column_types import NumberColumn
from costopt.data.schema.schema import Schema
from costopt.learners.derived.code_rates import fit_codes
from costopt.learners.trainer import FitRequest
from costopt.model.explanation.contributions import hand_back_derived
from costopt.search.final.blend import Blend
from costopt.search.final.estimate import gain_from_fuller_tables
from costopt.search.final.gain import gain_of
from costopt.search.objective import worth_blending
from costopt.search.storage import records

DERIVED = {"features": "derived"}
FEATURES = optuna.distributions.CategoricalDistribution(["plain", "derived"])
FILLER = ["paid", "card", "call", "fee", "asked", "branch", "month", "online", "sent", "letter", "none"]


def tickets(n=1500, seed=0):
    """The risk is in one word, one of 100 shops, and the ratio of two amounts."""
    random = np.random.default_rng(seed)
    shop = random.integers(100, size=n)
    is_angry = random.random(n) < 0.2
    income = random.lognormal(size=n)
    ratio = random.lognormal(0, 0.3, n)
    words = np.where(is_angry, random.choice(["Refund!", "LAWYER,"], n), "thanks")
    notes = [" ".join([*random.choice(FILLER, 3), word, *random.choice(FILLER, 2)]) for word in words]
    X = pd.DataFrame({"notes": notes, "shop": 7 * shop, "debt": income * ratio, "income": income})
    risk = 3 * is_angry + np.random.default_rng(0).normal(0, 1.5, 100)[shop] + 5 * np.log(ratio) - 3
    return X.assign(noise=random.normal(size=n)), np.where(random.logistic(size=n) < risk, "bad", "good")


X, y = tickets()
NEW, TRUTH = tickets(3000, 1)


@cache
def fitted(**options):
    return quick(n_trials=2, **options).fit(X, y)


def derived_fold(table, labels, **options):
    trainer = CostObjective(table, labels, COSTS, **options).setup.trainer
    return trainer.fold(FitRequest(DERIVED, trainer.n_folds - 1))


@pytest.fixture(scope="module")
def plain():
    return quick(n_trials=2, search_space=PLAIN).fit(X, y)


def cost_on_new_rows(search):
    return -search.score(NEW, TRUTH)


def test_derived_columns_and_words_each_lower_the_cost(plain):
    wordless = quick(n_trials=2, search_space=PLAIN, ignore="notes").fit(X, y)
    assert cost_on_new_rows(fitted()) < 0.85 * cost_on_new_rows(plain) < 0.8 * cost_on_new_rows(wordless)


def test_notes_are_read_as_text():
    assert fitted().schema_.kind["notes"] == "text"


@pytest.mark.parametrize(
    ("kind", "columns"), [("words", ["notes"]), ("codes", ["shop"]), ("arithmetic", ["debt", "income"])]
)
def test_the_best_derived_column_of_each_kind_is_the_true_one(kind, columns):
    derived = fitted().derived_
    assert sorted(derived["columns"][derived.kind == kind].iloc[0]) == columns


def test_derived_columns_have_most_of_the_trees_gain():
    assert 0.5 < fitted().derived_.share.sum() <= 1


def test_plain_features_still_score_words(plain):
    assert set(plain.derived_.kind) == {"words"}


def test_the_gains_interval_holds_the_true_gain_over_the_first_trial():
    search = fitted()
    true_gain = cost_on_new_rows(quick(n_trials=1).fit(X, y)) - cost_on_new_rows(search)
    assert 0 < search.gain_.low < true_gain < search.gain_.high


def test_the_summary_credits_the_derived_columns():
    assert "mostly from derived columns. More trials may help" in fitted()._repr_html_()


def test_the_summary_admits_a_search_that_gained_nothing():
    assert "nothing clear over its first trial (95% interval -" in quick(n_trials=12).fit(*loans())._repr_html_()


def test_blended_trials_count_as_one_kind_of_model():
    assert fitted().blend_.to_dict() == pytest.approx({"xgboost": 1})


def test_importances_are_by_the_tables_columns():
    assert list(fitted().feature_importances_.index) == list(X)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{a} {b} {c}" for a in ("Senior", "junior", "LEAD") for b in FILLER for c in ("clerk", "analyst")], "text"),
        (
            ["".join(np.random.default_rng(seed).choice(list("退款客户投诉谢谢账单逾期"), 9)) for seed in range(60)],
            "text",
        ),
        ([f"shop {code}" for code in range(60)], "category"),
        ([f"{a}|{b}" for a in FILLER for b in FILLER], "text"),
        ([f"{brand} {code}" for brand in ("BETWIN", "GROCO") for code in range(100)], "text"),
        ([f"{months} months" for months in range(2, 60)] + ["1 month"], "number"),
    ],
)
def test_what_is_text(cells, kind):
    assert Schema.fit(pd.DataFrame({"c": cells * 3})).columns[0].kind == kind


def test_words_in_any_script():
    assert LOWER.words("Ｎ/A, DÉJÀ-vu 退款 किताब।") == ["n", "a", "déjà", "vu", "退", "款", "किताब"]
    assert FOLDED.words("Ｎ/A, late_fee £5 😡😡 退款 किताब।") == [
        "n",
        "a",
        "late",
        "fee",
        "£",
        "5",
        "😡",
        "😡",
        "退",
        "款",
        "किताब",
    ]


@pytest.mark.parametrize(("small", "capital"), [("straße", "STRASSE"), ("ılık iş", "ILIK İŞ"), ("οδός", "ΟΔΌΣ")])
def test_capitals_make_the_same_words(small, capital):
    assert FOLDED.words(small) == FOLDED.words(capital)


def test_a_word_stands_for_its_pieces_and_a_long_number_for_its_shape():
    assert FOLDED.terms("e42", (3,)) == ["e42", "~<e0", "~e00", "~00>"]
    assert FOLDED.terms("482913", ()) == ["000000"]
    assert FOLDED.items("Pay 12, PAY 34") == ({"pay": 2, "12": 1, "34": 1, "pay 00": 2, "00 pay": 1, "^^": 2}, 4)


def test_a_damped_score_by_hand():
    """The word "no" comes twice, and so counts 1 + ln 2 for itself and for its piece."""
    step = Words(0, ["no", "~<no"], np.array([[1.0, 1], [2, 4]]), FOLDED.name, (3,), is_damped=True)
    twice = 1 + np.log(2)
    for cells in (["No no", None], Notes(pa.array(["No no", None]))):
        np.testing.assert_allclose(step(None, {0: cells}), [[3 * twice / np.sqrt(5 * twice + 1), 2], [0, 0]])


def test_a_words_score_by_hand():
    step = Words(0, ["no", "no refund", "refund"], np.array([[1.0, 1], [2, 4], [4, 9]]))
    assert step(None, {0: ["No refund, no!", None]}).tolist() == [[8 / 4, 3], [0, 0]]


def test_a_codes_rates_by_hand():
    trainer = CostObjective(*loans(), COSTS).setup.trainer
    rows = trainer.maker.labelled(trainer.fold(FitRequest({}, 0))).rows(np.arange(5))
    rows = replace(rows, y=np.array([1, 1, 0, 0, 1]), weights=np.array([2, 1, 1, 0.5, 0.5]))
    step = fit_codes(np.array([[5.0], [5], [np.nan], [np.nan], [9]]), [(0, 0)], None, rows)[0]
    usual = 4 / 6  # The weight of the class and of all rows, each with half a row more of each class.
    wanted = [[(3 + 3 * usual) / 6 - usual, 3 / 5], [3 * usual / 4.5 - usual, 1.5 / 5], [0, 0], [0, 0]]
    np.testing.assert_allclose(step(np.array([[5], [np.nan], [9], [7]]), {}), wanted, atol=1e-12)


def test_a_ratios_contribution_goes_to_the_column_that_moved_it():
    ratio = Arithmetic(np.array([0]), np.array([1]), np.array([0]), np.array([[2.0, 4.0]]))
    encoder = Encoder((NumberColumn("debt"), NumberColumn("income")), False, steps=(ratio,))
    values = encoder.derive(Reading(np.array([[8, 4], [2, 1], [2, 4], [4, 2]], "f"), {}))
    shares = hand_back_derived(np.tile([0, 0, 1.0, 7], (4, 1)), encoder, values)
    assert shares.tolist() == [[1, 0, 7], [0, 1, 7], [0.5, 0.5, 7], [0.5, 0.5, 7]]


@pytest.mark.parametrize("grouped", [False, True])
def test_codes_and_words_of_pure_noise_teach_nothing(grouped):
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(500), 3)
    table = pd.DataFrame({"code": random.permutation(who), "other": random.integers(20, size=1500)})
    table["code"] = who if grouped else table.code
    table["notes"] = [f"w{code} {FILLER[code % 11]} {random.choice(FILLER)}" for code in table.code]
    labels = random.choice(["bad", "good"], 1500)[who if grouped else slice(None)]
    fold = derived_fold(
        table, labels, groups=who if grouped else None, column_types={"notes": "text", "code": "category"}
    )
    columns = fold.train.derived[:, fold.train.derived.std(axis=0) > 0]
    assert columns.shape[1] > 3
    assert np.abs(np.corrcoef(columns.T, labels[fold.split.train] == "bad")[-1, :-1]).max() < 0.15


def test_no_held_out_label_is_learnt():
    folds = [(np.arange(1000), np.arange(1000, 1500))]
    with every_column_earns():
        original, relabelled = (derived_fold(X, labels, cv=folds) for labels in (y, np.r_[y[:1000], y[:999:-1]]))
    for side in ("train", "held"):
        np.testing.assert_array_equal(getattr(original, side).cut(), getattr(relabelled, side).cut())


@pytest.fixture
def timed_trainer():
    return CostObjective(X.assign(day=np.arange(1500)), y, COSTS, time="day", label_delay=100).setup.trainer


def test_under_time_a_row_gets_only_the_outcomes_that_were_known(timed_trainer):
    rows = timed_trainer.maker.labelled(timed_trainer.fold(FitRequest({}, 4)))
    latest = rows.cross_fitted(lambda known, asked: np.full(len(asked), known.max(initial=-1000)))
    assert (latest < np.arange(len(latest)) - 100).all()
    assert latest.max() > 900


def test_under_time_a_booster_does_not_stop_on_the_held_out_labels(timed_trainer):
    request = FitRequest({"early_stopping": True, "max_bin": 64}, 4)
    fit = timed_trainer.fit(request)
    timed_trainer.data.y[timed_trainer.validation.splits[4].held] ^= 1
    np.testing.assert_array_equal(fit.margins, timed_trainer.fit(request).margins)


def awkward_rows():
    """New rows, of which the first five have gaps, blank text, unknown words or an unknown shop."""
    rows = NEW[:150].astype({"notes": object, "shop": float})
    rows.loc[:4, ["notes", "shop", "income"]] = [
        ["", 3, 0],
        [None, np.nan, np.nan],
        ["N/A", 7, 1],
        ["none", 7, 1],
        ["x", 7, 1],
    ]
    return rows


ROWS = awkward_rows()


@pytest.fixture(scope="module", params=[{}, {"refit": "average"}, {"strategy": "metacost", "n_bags": 2}], ids=str)
def model(request):
    return fitted(**request.param).best_estimator_


@pytest.fixture(scope="module")
def unpickled(model):
    return pickle.loads(pickle.dumps(model))


def test_a_saved_or_pickled_model_agrees_on_a_table_and_on_records(model, unpickled):
    proba = model.predict_proba(ROWS)
    model.save("m")
    for copy in (costopt.load("m"), unpickled):
        np.testing.assert_array_equal(copy.predict_proba(ROWS), proba)
        np.testing.assert_allclose(copy.predict_proba(ROWS[:20].to_dict("records")), proba[:20], rtol=1e-12)


def test_derived_columns_are_saved_without_skops(model):
    model.save("m")
    assert not [name for name in zipfile.ZipFile("m").namelist() if "skops" in name]


def test_one_booster_agrees(model, unpickled):
    matrix = xgboost.DMatrix(unpickled.transform(ROWS)[0])
    np.testing.assert_allclose(unpickled.to_xgboost().predict(matrix), model.predict_proba(ROWS)[:, 1], atol=1e-5)


def test_onnx_agrees_on_a_table_and_on_one_row(model, unpickled):
    onnxruntime = pytest.importorskip("onnxruntime")
    proba = model.predict_proba(ROWS)
    unpickled.to_onnx("m.onnx")
    feed = {name: ROWS[[name]].to_numpy(float) for name in ROWS.columns[1:]}
    feed["notes"] = ROWS[["notes"]].fillna("").to_numpy(object)
    session = onnxruntime.InferenceSession("m.onnx")
    np.testing.assert_allclose(session.run(None, feed)[1], proba, atol=1e-5)
    first_row = {name: cells[:1] for name, cells in feed.items()}
    np.testing.assert_allclose(session.run(None, first_row)[1], proba[:1], atol=1e-5)


def test_the_contributions_add_up_to_the_log_odds(model, unpickled):
    log_odds = logit(model.predict_proba(ROWS)[:, 0])
    np.testing.assert_allclose(unpickled.explain(ROWS).sum(axis=1), log_odds, atol=1e-3)


def test_contributions_go_to_the_tables_columns_and_spare_the_noise():
    pushes = fitted().explain(NEW[:300])
    assert list(pushes) == [*X, "base_value"]
    assert pushes.noise.std() < pushes[["debt", "income", "shop"]].std().min() / 3


def test_reasons_name_the_telling_words():
    reasons = fitted().reasons(NEW[:300], top=1)
    is_angry = NEW.notes[:300].str.contains("Refund|LAWYER") & (reasons.reason_1 == "notes")
    assert is_angry.sum() > 30
    assert set(reasons.value_1[is_angry].str.split(", ").str[0]) == {"refund", "lawyer"}


def test_a_word_or_code_of_a_single_row_is_not_saved():
    table = X.assign(notes=X.notes.mask(X.index == 0, "call Smithfield"), shop=X.shop.mask(X.index == 0, 123_457))
    model = quick(n_trials=1, search_space=DERIVED).fit(table, y).best_estimator_
    model.save("m")
    assert b"smithfield" not in zipfile.ZipFile("m").read("derived.json")
    (codes,) = (step for step in model._parts.ensemble.members[0].features.encoder.steps if step.kind == "codes")
    assert codes.keys.max() < 123_457


def test_a_monotone_constraint_holds_for_derived_columns():
    rising = quick(n_trials=1, search_space=DERIVED | {"monotone_constraints": {"income": 1}}).fit(X, y)
    risks = [rising.predict_proba(NEW[:200].assign(income=value))[:, 0] for value in np.geomspace(0.05, 20, 15)]
    assert (np.diff(risks, axis=0) >= -1e-7).all()
    assert len(rising.derived_) > 3


def test_an_interaction_constraint_holds_for_derived_columns():
    groups = [["debt", "noise"], ["income", "shop", "notes"]]
    apart = quick(n_trials=1, search_space=DERIVED | {"interaction_constraints": groups}).fit(X, y)
    scores = [logit(apart.predict_proba(NEW[:200].assign(debt=a, income=b))[:, 0]) for a in (0.5, 3) for b in (0.5, 3)]
    assert np.abs(np.dot([1, -1, -1, 1], scores)).max() < 1e-3
    assert ["shop"] in apart.derived_["columns"].tolist()


def test_with_an_estimator_companions_weights_a_limit_and_costs_by_row():
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    costs = CostMatrix.binary("bad", fn="debt", fp=0.3)
    table = X.assign(notes=X.notes.mask(X.index % 9 == 0))
    for options in ({"estimator": linear}, {"companions": {"linear": linear}}, {"constraints": [MaxRate("bad", 0.2)]}):
        search = quick(costs, n_trials=2, **options).fit(table, y, 1 + X.index % 2)
        search.best_estimator_.save("m")
        model = costopt.load("m")
        calm, angry = (
            model.predict_proba(NEW[:50].assign(notes=f"paid {word}"))[:, 0] for word in ("thanks", "refund")
        )
        assert angry.mean() > 1.5 * calm.mean()
        assert model.predict(NEW[:50].to_dict("records")).tolist() == search.predict(NEW[:50]).tolist()
    assert (search.predict(NEW) == "bad").mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.filterwarnings("error")
def test_blank_text_reaches_a_preprocessor_as_text():
    words = make_column_transformer((TfidfVectorizer(), "notes"), remainder="passthrough", sparse_threshold=0)
    search = quick(n_trials=1, preprocessor=words).fit(X, y)
    proba = search.predict_proba(NEW.iloc[[0] * 4].assign(notes=["unseen", "", "N/A", None]))
    assert (proba == proba[0]).all()


def test_derived_columns_are_refused_with_a_preprocessor():
    words = make_column_transformer((TfidfVectorizer(), "notes"), remainder="passthrough", sparse_threshold=0)
    with pytest.raises(ValueError, match="No columns are derived with a preprocessor"):
        quick(preprocessor=words, search_space=DERIVED).fit(X, y)


def tune(*flags):
    X.assign(y=y).to_csv("rows.csv", index=False)
    costs = ["--positive", "bad", "--fn", 5, "--fp", 1]
    options = ["--trials", 2, "--jobs", 1, "--no-tracking", "--text", "notes", "--text", "shop"]
    return run("tune", "rows.csv", "--target", "y", *costs, *options, *flags)


@pytest.fixture(scope="module")
def tuned_twice(new_folder):
    """The folder in which tune saved the model "first" and, from the same study, "again". And what it printed."""
    with new_folder():
        printed = [tune("--name", "kept", "--out", out).stdout for out in ("first", "again")]
        return SimpleNamespace(folder=Path.cwd(), printed=printed)


def test_the_command_prints_the_gain_of_a_new_and_of_a_resumed_study(tuned_twice):
    for printed in tuned_twice.printed:
        assert "Gain: The search gained" in printed


def test_the_command_gives_the_same_model_from_a_resumed_study(tuned_twice):
    first = costopt.load(tuned_twice.folder / "first")
    again = costopt.load(tuned_twice.folder / "again")
    np.testing.assert_array_equal(first.predict_proba(NEW), again.predict_proba(NEW))


def test_the_commands_text_flag_reads_notes_as_text_and_codes_as_a_category(tuned_twice):
    model = costopt.load(tuned_twice.folder / "first")
    assert model.schema_.kind[["notes", "shop"]].tolist() == ["text", "category"]


def test_the_commands_reasons_name_the_telling_word(tuned_twice):
    folder = tuned_twice.folder
    assert "notes,refund," in run("predict", folder / "first", folder / "rows.csv", "--reasons", 1).stdout


def test_the_command_derives_only_words_with_plain_features():
    tune("--features", "plain", "--out", "plain")
    assert set(costopt.load("plain").derived_.kind) == {"words"}


def test_the_blend_takes_the_winner_and_the_smoothest_trial_of_each_other_kind():
    first = records.ranked(fitted().study_.trials)[0].outcome

    def chosen(*trials):
        ranked = [replace(first, settings={"strategy": a, "features": b}, smooth_regret=c) for a, b, c in trials]
        return [ranked.index(outcome) for outcome in worth_blending(ranked)]

    others = [("threshold", "derived", 2), ("threshold", "derived", 1.5), ("metacost", "derived", 0.1)]
    assert chosen(("threshold", "plain", 1), ("threshold", "plain", 0.9), *others) == [0, 3]


def test_a_single_refit_blends_nothing():
    assert len(fitted(refit="single").best_estimator_.boosters_) == 1


def test_the_gain_is_charged_for_luck_and_the_estimate_credited_for_fuller_tables(monkeypatch):
    objective = CostObjective(X, y, COSTS, cv=3, n_jobs=1, search_rest=False, search_space={"features": FEATURES})
    study = optuna.create_study()
    for features in ("plain", "derived"):
        study.enqueue_trial({"features": features})
    study.optimize(objective, 2)
    ranked = records.ranked(study.trials)
    validation = objective.setup.validation
    blend = Blend(objective.candidates(ranked, objective.open_pool()), np.array([0.75, 0.25]))
    assert 0.01 < gain_from_fuller_tables(validation, objective.setup.trainer, blend) < 0.2
    monkeypatch.setattr(type(validation), "luck", lambda *_: 0.01)  # That of the first trial alone.
    winner, first = (complete.outcome.cv_cost for complete in ranked)
    gain = gain_of(validation, ranked, blend, ranked[0].decisions, 0.05, 2).per_row.value
    assert gain == pytest.approx(first - winner - (0.05 - 0.01))


@pytest.mark.parametrize("names_tell", [False, True])
def test_words_that_few_rows_have_are_kept_only_if_such_words_tell(names_tell):
    random = np.random.default_rng(0)
    names = np.array(["".join(random.choice(list("bdfgklmnprstaeiou"), 9)) for _ in range(300)])
    writer = np.tile(np.arange(300), 4)
    is_angry = random.random(1200) < 0.3
    notes = np.char.add(np.where(is_angry, "refund now for ", "thanks again from "), names[writer])
    risk = np.where(is_angry, 0.5, 0.05) + 0.45 * names_tell * (writer % 2)
    labels = np.where(random.random(1200) < risk, "bad", "good")
    fold = CostObjective(pd.DataFrame({"note": notes}), labels, COSTS).setup.trainer.fold(FitRequest({}, None))
    (words,) = fold.features.encoder.steps
    assert "refund" in words.terms
    assert (names[0] in words.terms) == names_tell


def test_the_pieces_that_one_row_has_in_many_words_are_not_kept():
    notes = [" ".join(f"zqxj{letter}" for letter in "abcdefghijkl"), *X.notes[1:]]
    fold = CostObjective(pd.DataFrame({"notes": notes}), y, COSTS).setup.trainer.fold(FitRequest({}, None))
    (words,) = fold.features.encoder.steps
    assert "~refu" in words.terms
    assert [term for term in words.terms if "zq" in term] == []


def test_codes_are_rated_under_time_though_the_first_period_has_no_past():
    search = quick(n_trials=1, time="day", search_space=DERIVED).fit(X.assign(day=np.arange(len(X))), y)
    assert "codes" in set(search.derived_.kind)
