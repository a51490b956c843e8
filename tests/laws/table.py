"""One seeded generator of tables whose true risks are known. Each option of a study adds its own columns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

N_TRAINING_UNITS = 1_500
N_NEW_UNITS = 8_000


@dataclass
class Table:
    """`score` is each row's true log-odds of being bad. `is_new` rows come after the training rows in time."""

    X: pd.DataFrame
    score: np.ndarray
    random: np.random.Generator
    is_new: bool
    y: pd.Series = None

    def keep(self, rows):
        self.X = self.X.iloc[rows].reset_index(drop=True)
        self.y = self.y.iloc[rows].reset_index(drop=True)
        self.score = self.score[rows]


@dataclass
class Study:
    """A set of options, and the arguments and flags that they stand for."""

    options: list
    classes: list = field(default_factory=lambda: ["good", "bad"])
    has_review: bool = False
    miss: object = 4  # What a bad row costs if it is taken for a good one.
    assume: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)
    constraints: list = field(default_factory=list)
    ignore: list = field(default_factory=list)
    columns: dict = field(default_factory=dict)  # The columns that hold `sample_weight` and `groups`.
    flags: list = field(default_factory=list)
    has_flags_for_all: bool = True
    on_command_line: bool = False

    def __post_init__(self):
        for option in self.options:
            option.set_up(self)

    @property
    def cells(self):
        cells = {true: {action: float(action != true) for action in self.classes} for true in self.classes}
        cells["bad"] |= dict.fromkeys(self.classes[:-1], self.miss)
        if self.has_review:
            cells = {true: row | {"review": 0.55} for true, row in cells.items()}
        return cells

    def table(self, seed, is_new=False):
        n_rows = N_NEW_UNITS if is_new else N_TRAINING_UNITS
        random = np.random.default_rng([seed, is_new])
        X = pd.DataFrame({"debt": random.normal(size=n_rows), "income": random.normal(size=n_rows)}).round(4)
        table = Table(X, -1.7 + 2 * X.debt.to_numpy() - X.income.to_numpy(), random, is_new)
        for option in self.options:
            option.add_columns(table)
        edges = [0] if len(self.classes) == 2 else [-2, 0]
        labels = np.array(self.classes, object)[np.digitize(table.score + random.logistic(size=n_rows), edges)]
        table.y = pd.Series(labels, name="outcome")
        for option in self.options:
            option.change_rows(table)
        return table
