"""The options that the laws are tried on. To add one, add a class here, and any refusals to `REFUSED`."""

import itertools
import random

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from costopt import Column, Formula, MaxRate, MinPrecision, MinRatio, MinRecall

OPTIONS = {}


class Option:
    words = ""  # A pattern for how a refusal names it.

    def __init_subclass__(cls):
        OPTIONS[cls.__name__] = cls()

    def set_up(self, study):
        """Set the study's arguments, and the same as flags."""

    def add_columns(self, table):
        """Before the labels are drawn."""

    def change_rows(self, table):
        """After the labels are drawn."""


class Weights(Option):
    def set_up(self, study):
        study.columns["sample_weight"] = "weight"
        study.ignore.append("weight")
        study.flags += ["--weights", "weight"]

    def change_rows(self, table):
        is_good = (table.y == "good").to_numpy()
        table.X["weight"] = np.where(is_good, 2, 1)
        table.keep(np.flatnonzero(~is_good | (table.random.random(len(is_good)) < 0.5)))


class Groups(Option):
    def set_up(self, study):
        study.columns["groups"] = "customer"
        study.ignore.append("customer")
        study.flags += ["--groups", "customer"]

    def add_columns(self, table):
        customers = np.arange(len(table.X)) // 3
        table.X["customer"] = customers + 10**6 * table.is_new
        table.X["home_value"] = table.random.normal(size=customers.max() + 1).round(4)[customers]
        table.score += table.random.normal(size=customers.max() + 1)[customers]


class Time(Option):
    def set_up(self, study):
        study.arguments["time"] = "applied"
        study.flags += ["--time", "applied"]

    def add_columns(self, table):
        days = table.random.integers(*((730, 800) if table.is_new else (0, 730)), len(table.X))
        table.X["applied"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.sort(days), "D")


class RowCosts(Option):
    def set_up(self, study):
        study.miss = Column("amount")

    def add_columns(self, table):
        table.X["amount"] = table.random.uniform(2, 6, len(table.X)).round(2)


class Formulas(Option):
    def set_up(self, study):
        base = "amount" if isinstance(study.miss, Column) else "4"
        study.miss = Formula(f"min({base} * share * months / 12, 7)")
        study.assume = {"share": 0.5}

    def add_columns(self, table):
        table.X["months"] = table.random.choice([12, 24, 36], len(table.X))


class ExtraActions(Option):
    words = "actions"

    def set_up(self, study):
        study.has_review = True


class ManyClasses(Option):
    words = "classes"

    def set_up(self, study):
        study.classes = ["good", "late", "bad"]


class Rate(Option):
    def set_up(self, study):
        study.constraints.append(MaxRate("bad", 0.34))
        study.flags += ["--max-rate", "bad=0.34"]


class Recall(Option):
    def set_up(self, study):
        study.constraints.append(MinRecall("bad", 0.62))
        study.flags += ["--min-recall", "bad=0.62"]


class Precision(Option):
    def set_up(self, study):
        study.constraints.append(MinPrecision("bad", 0.6))
        study.flags += ["--min-precision", "bad=0.6"]


class Ratio(Option):
    words = "MinRatio"

    def set_up(self, study):
        study.constraints.append(MinRatio("good", 0.8, by="sex"))
        study.flags += ["--min-ratio", "good:sex=0.8"]

    def add_columns(self, table):
        is_woman = table.random.random(len(table.X)) < 0.4
        table.X["sex"] = np.where(is_woman, "f", "m")
        table.X["hours"] = (table.random.normal(size=len(is_woman)) - 2 * is_woman).round(3)
        table.score -= 0.4 * table.X.hours.to_numpy() + 0.3


class EachSegment(Option):
    words = "per"

    def set_up(self, study):
        study.constraints.append(MaxRate("bad", 0.4, per="region"))
        study.has_flags_for_all = False  # The flag would put the other limits by segment too.

    def add_columns(self, table):
        regions = table.random.choice(8, len(table.X), p=[0.46, 0.3, *[0.04] * 6])
        table.X["region"] = np.array(["east", "west", *(f"isle {number}" for number in range(6))])[regions]
        table.score += np.where(regions > 1, 0.8, -0.2)


class NamedSegment(Option):
    words = "per"

    def set_up(self, study):
        study.constraints.append(MaxRate("bad", {"web": 0.2}, per="channel"))
        study.has_flags_for_all = False

    def add_columns(self, table):
        table.X["channel"] = table.random.choice(["web", "shop"], len(table.X), p=[0.3, 0.7])


class Text(Option):
    def add_columns(self, table):
        is_late = table.random.random(len(table.X)) < 0.25
        words = ["paid", "card", "call", "fee", "asked", "branch", "month", "online", "sent", "letter", "new", "plan"]
        endings = np.where(is_late, "Overdue!", "thanks.")
        table.X["note"] = [" ".join([*table.random.choice(words, 5), ending]) for ending in endings]
        table.score += 1.6 * is_late - 0.4


class Codes(Option):
    def add_columns(self, table):
        shops = table.random.integers(60, size=len(table.X))
        table.X["shop"] = [f"S{shop:03}" for shop in shops]
        table.score += np.where(shops % 2, 0.8, -0.8)


class Dates(Option):
    def add_columns(self, table):
        days = table.random.integers(0, 1000, len(table.X))
        table.X["opened"] = pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")
        table.score += (days - 500) / 600


class Gaps(Option):
    def change_rows(self, table):
        for name in {"income", "note", "shop", "opened"}.intersection(table.X):
            table.X[name] = table.X[name].mask(np.arange(len(table.X)) % (7 + len(name)) == 0)


class Copies(Option):
    def change_rows(self, table):
        table.keep(np.repeat(np.arange(len(table.X)), table.random.integers(1, 4, len(table.X))))


class Monotone(Option):
    words = "monotone_constraints"

    def set_up(self, study):
        study.arguments["search_space"] = {"monotone_constraints": {"debt": 1}}
        study.has_flags_for_all = False


class MetaCost(Option):
    words = "MetaCost"

    def set_up(self, study):
        study.arguments |= {"strategy": "metacost", "n_bags": 3}
        study.has_flags_for_all = False  # There is none for the bags.


class Estimator(Option):
    words = "estimator"

    def set_up(self, study):
        study.arguments["estimator"] = HistGradientBoostingClassifier(max_iter=25, max_depth=3, learning_rate=0.2)
        study.has_flags_for_all = False


class CommandLine(Option):
    def set_up(self, study):
        study.on_command_line = True


REFUSED = [
    ("ExtraActions", "MetaCost"),
    ("Ratio", "MetaCost"),
    ("EachSegment", "MetaCost"),
    ("NamedSegment", "MetaCost"),
    ("ManyClasses", "Monotone"),
    ("Monotone", "Estimator"),
]


def covering_sets(seed, size):
    """Sets of up to `size` options that hold every pair that is not refused. Each takes in many that are left."""
    chance = random.Random(seed)
    refused = set(map(frozenset, REFUSED))
    to_do = set(map(frozenset, itertools.combinations(OPTIONS, 2))) - refused
    sets = []
    while to_do:
        chosen = chance.choice(sorted(map(sorted, to_do)))
        while len(chosen) < size:
            others = [name for name in OPTIONS if name not in chosen]
            others = [name for name in others if not any({name, taken} in refused for taken in chosen)]
            chance.shuffle(others)
            chosen.append(max(others, key=lambda name: sum({name, taken} in to_do for taken in chosen)))
        to_do -= set(map(frozenset, itertools.combinations(chosen, 2)))
        sets.append([name for name in OPTIONS if name in chosen])
    return sets
