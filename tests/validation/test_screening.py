"""A column is judged by what it earns on held-out units, and never by its name."""

import numpy as np
import pandas as pd
import pytest
from support import COSTS, loans, quick

from costopt import CostObjective
from costopt.data.schema.schema import Schema

X, y = loans(1500)
RANDOM = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def setup_of(table, labels=y, **options):
    return CostObjective(table, labels, COSTS, **options).setup


def kind_of(cells, labels=y, name="c", **options):
    return setup_of(X.assign(**{name: cells}), labels, **options).schema.by_name[name].kind


def labels_for(is_risky):
    return np.where(RANDOM.logistic(size=len(is_risky)) < np.where(is_risky, 2, -2.5), "bad", "good")


def days(numbers, unit="D"):
    return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(numbers, unit))


@pytest.mark.parametrize("name", ["customer_id", "savings_account", "balance"])
def test_the_name_plays_no_part(name):
    numbers = RANDOM.integers(10**12, 9 * 10**12, 1500)
    assert kind_of(numbers, name=name) == "unused"
    assert kind_of(numbers, labels_for(numbers > 6 * 10**12), name) == "number"


def test_numbers_that_tell_only_together_are_kept():
    first, second = RANDOM.integers(10**5, size=(2, 1500))
    schema = setup_of(X.assign(a=first, b=second), labels_for((first > 50_000) ^ (second > 50_000))).schema
    assert schema.by_name["a"].kind == schema.by_name["b"].kind == "number"


@pytest.mark.parametrize("form", ["{}", "row {}", "{}0"])
def test_a_counter_is_left_out_though_it_tells_the_label_of_a_sorted_file(form):
    shuffled = RANDOM.permutation(1500)
    cells = np.array([form.format(number + 1) for number in range(1500)])
    assert kind_of(cells[shuffled], np.sort(y)[shuffled]) == "unused"


@pytest.fixture(scope="module")
def kinds_beside_measurements():
    """Eleven readings are evenly spread over one scale, as identifiers are, and none of them tells anything alone."""
    random = np.random.default_rng(1)
    readings = pd.DataFrame(random.integers(1000, size=(1500, 11))).add_prefix("reading ")
    table = readings.assign(
        row=np.arange(1500), card=random.integers(10**12, 9 * 10**12, 1500), client=random.integers(10**4, 10**5, 1500)
    )
    return pd.Series({column.name: column.kind for column in setup_of(table).schema.columns})


def test_many_columns_on_one_scale_are_measurements(kinds_beside_measurements):
    assert kinds_beside_measurements.filter(like="reading").tolist() == ["number"] * 11


@pytest.mark.parametrize("name", ["row", "card", "client"])
def test_an_identifier_beside_many_measurements_is_left_out(kinds_beside_measurements, name):
    assert kinds_beside_measurements[name] == "unused"


def test_levels_that_tell_only_within_a_group_earn_nothing():
    customers = np.arange(1500) // 5
    names = np.char.add("n", (customers // 2).astype(str))
    labels = labels_for((RANDOM.random(300) < 0.3)[customers])
    assert kind_of(names, labels) == "category"
    assert kind_of(names, labels, groups=customers) == "unused"


def test_a_stated_column_is_kept_whatever_it_earns():
    assert kind_of(np.arange(1500), column_types={"c": "number"}) == "number"


def test_only_a_date_that_tells_is_shown_to_the_trees():
    telling, idle = RANDOM.integers(900, size=(2, 1500))
    trainer = setup_of(X.assign(telling=days(telling), idle=days(idle)), labels_for(telling > 600)).trainer
    assert [trainer.schema.encoder.names[position] for position in trainer.maker.verdicts.idle_dates] == ["idle"]


@pytest.mark.parametrize(("part", "is_risky"), [("month", lambda at: at.month == 12), ("day", lambda at: at.day > 25)])
def test_the_month_and_the_day_are_read_where_they_tell(part, is_risky):
    dates = days(RANDOM.integers(1100, size=1500))
    column = setup_of(X.assign(due=dates), labels_for(is_risky(dates.dt))).schema.by_name["due"]
    assert column.parts == ("weekday", part)
    assert (column.encode(column.parse(dates))[-1] == getattr(dates.dt, part)).all()


def test_a_few_seconds_between_two_timestamps_are_seen_on_later_rows():
    def rows(first, last):
        bought = RANDOM.integers(first, last, 1500)
        wait = RANDOM.choice([1, 2, 5, 8], 1500)
        return pd.DataFrame({"joined": days(bought - wait, "s"), "bought": days(bought, "s")}), wait < 3

    table, is_quick = rows(0, 10**8)
    search = quick(n_trials=1, time="bought").fit(table, labels_for(is_quick))
    later, is_quick = rows(10**8, 2 * 10**8)
    risks = search.predict_proba(later)[:, 0]
    assert risks[is_quick].min() > risks[~is_quick].max()


def test_one_word_that_settles_the_label_is_named_as_a_leak():
    random = np.random.default_rng(0)
    labels = random.choice(["good", "bad"], 600)
    filler = [" ".join(random.choice(["call", "bill", "card", "fee", "sent", "paid", "due", "new"], 6)) for _ in labels]
    table = pd.DataFrame({"note": filler + pd.Series(np.where(labels == "bad", " collections", " closed"))})
    with pytest.warns(UserWarning, match="'note' gives the label away"):
        CostObjective(table, labels, COSTS)


def test_an_area_with_its_unit_is_a_number():
    areas = [f"{value:.1f} m²".replace(".", ",") for value in np.linspace(20, 160, 200)]
    column = Schema.fit(pd.DataFrame({"area": areas})).columns[0]
    assert column.floats(pd.Series(["85,3 m²"])).tolist() == [85.3]
