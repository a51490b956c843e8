"""The arguments of a study, from a file or a folder and the flags of `costopt tune`."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from costopt._base.ceilings import MAX_CLASSES
from costopt._base.labels import check_groups, factorize_labels
from costopt._base.wording import in_flags
from costopt.cli.options import name_and_value
from costopt.cli.reading.cost_file import cost_cell, flag_numbers, read_costs
from costopt.cli.reading.labels import near_copies, read_labels, require_known, respelt
from costopt.cli.reading.problems import naming_lines, raise_problems, require_amounts
from costopt.cli.study.limits import constraints_from
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile
from costopt.data.schema.type_inference import AS_WRITTEN, Inference, Stated
from costopt.decisions.costs.matrix import CostMatrix, bind, check_names

if TYPE_CHECKING:
    from costopt.distributed.parquet import ParquetFolder

_STARTS_AS_A_NUMBER = re.compile(r"\W*\d")  # Such as 5, -5, .5 or $5.


class StudyInput(NamedTuple):
    """The arguments of `fit`, and those options of the search that depend on the data."""

    rows: dict[str, Any]
    options: dict[str, Any]


class _NamedColumns(NamedTuple):
    """What the flags say about the columns."""

    unused: set[Any]  # These are no features.
    stated: Stated  # The types that the flags give.
    problems: list[str]  # They name the columns that are absent.


def wanted_names(flags: dict[str, Any]) -> list[str]:
    """The columns that the flags name, by which the file's header is found.

    Numbers are left out, since they would match a row of data.
    """
    names = [flags.get(flag) for flag in ("target", "weights", "groups", "time_order", "incumbent")]
    names += [cost for cost in (flags["fn"], flags["fp"]) if cost and not _STARTS_AS_A_NUMBER.match(cost)]
    # Until the header is found, a text such as "day,id" may be one name or two.
    lists_of_names = (*flags["ignore"], *flags["text"])
    names += [*lists_of_names, *_column_names(lists_of_names, columns=())]
    names += [text.rpartition("=")[0] for text in flags["column_type"]]
    return [name for name in names if name and not name.isdigit()]


def read_file(file: TableFile, flags: dict[str, Any]) -> StudyInput:
    """Read a study's input from one file. All of its problems are raised together."""
    target = flags["target"]
    named = _named_columns(file, flags)
    text_columns = [name for name, kind in named.stated.kinds.items() if kind != "number"]
    table = file.read(file.names, text=[target, *text_columns])
    problems = file.problems + named.problems

    y, costs = _labels_and_costs(file, table, flags, problems)
    cost_columns = []
    if costs is not None:
        cost_columns = list(map(str, costs.columns))
        problems += _cost_column_problems(file, target, cost_columns)

    X = _without_target(file, table, target, named.stated)
    features = [name for name in X if name not in named.unused]
    used_columns = {target, flags["weights"], flags["groups"], flags["time_order"], *cost_columns, *features}
    # A workbook's cell can look filled but hold no value, as a formula that was never calculated does. It would pass
    # for missing, so checks of the values would only repeat that fault.
    workbook_problems = file.gaps_in(used_columns)
    if not workbook_problems:
        problems += _cost_cell_problems(file, X, cost_columns)
    problems += _row_column_problems(file, table, flags)

    stated = replace(named.stated, is_strict=True, na=tuple(file.dialect.na))
    if problems and not workbook_problems:  # No study will start, so the faults that it would find are gathered here.
        problems += _feature_problems(file, X, [name for name in features if name not in cost_columns], stated)
    raise_problems(problems + workbook_problems)

    rows = {"X": X, "y": y, "sample_weight": table.get(flags["weights"]), "groups": table.get(flags["groups"])}
    return StudyInput(rows, _search_options(flags, costs, y, list(X), named.unused, stated))


def read_folder(folder: "ParquetFolder", flags: dict[str, Any]) -> StudyInput:
    """A study's input from a Dask table. Only its labels are read here."""
    from costopt.distributed.table import some_values  # Dask is optional.

    target = flags["target"]
    named = _named_columns(folder, flags)
    raise_problems(named.problems)

    # One label more than the limit is enough to have the target refused.
    labels = some_values(folder.table[target], MAX_CLASSES + 1).tolist()
    if "" in labels:
        raise ValueError(f"The target {target!r} is empty in some rows. Label those rows, or remove them.")
    costs = _costs(flags, labels, Dialect(), folder.names)
    cost_columns = list(map(str, costs.columns))
    raise_problems([*near_copies(labels), *_cost_column_problems(folder, target, cost_columns)])

    names = [name for name in folder.names if name != target]
    rows = {"X": folder.table[names], "y": folder.table[target], "sample_weight": None, "groups": None}
    if flags["weights"]:
        rows["sample_weight"] = folder.table[flags["weights"]]
    if flags["groups"]:
        rows["groups"] = folder.table[flags["groups"]]
    return StudyInput(rows, _search_options(flags, costs, labels, names, named.unused, named.stated))


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    """Add an error in the block to `problems`, and go on after the block."""
    try:
        yield
    except (ValueError, TypeError) as error:
        problems.append(in_flags(error))


def _named_columns(source: "TableFile | ParquetFolder", flags: dict[str, Any]) -> _NamedColumns:
    """What the flags, and any model of --like, say about the columns of this file or folder."""
    target = flags["target"]
    model = flags["like"]
    weights_and_groups = {flags["weights"], flags["groups"]}
    model_features = set(model.schema.inputs.features) if model else set()

    ignored = _column_names(flags["ignore"], source.names)
    required_by_model = ()
    if model and model.schema.inputs.named:
        required_by_model = model.schema.required
        # A column that the model did not have is ignored, so that it does not become a feature unasked.
        accounted_for = {*model_features, target, *weights_and_groups}
        ignored += [name for name in source.names if name not in accounted_for]
    # Weights and groups are features only if they were for that model.
    unused = {*ignored, *(weights_and_groups - model_features)}

    text_columns = list(dict.fromkeys(_column_names(flags["text"], source.names)))
    column_types = dict(map(name_and_value, flags["column_type"]))
    stated = _stated_types(source, target, text_columns, column_types)

    row_columns = filter(None, (flags["weights"], flags["groups"], flags["time_order"], *flags.get("by", ())))
    role = "named by a flag, or by the model of --like" if model else "named by a flag"
    problems = source.lacks([target], "the target")
    problems += source.lacks(required_by_model, "which the model reads")
    problems += source.lacks([*ignored, *text_columns, *column_types, *row_columns], role)
    return _NamedColumns(unused, stated, problems)


def _stated_types(
    file: "TableFile | ParquetFolder", target: str, text_columns: list[str], column_types: dict[str, str]
) -> Stated:
    """The types that --text and --column-type give, with the file's marks for numbers. --column-type wins."""
    # The names are checked only against themselves, since the caller tells of absent ones beside its other problems.
    stated = Stated.of(column_types, names=list(column_types))
    number_format = file.source
    stated = stated.in_file(number_format, [name for name in file.names if name != target])
    as_written = dict.fromkeys(text_columns, AS_WRITTEN)
    return replace(stated, kinds={**as_written, **stated.kinds})


def _column_names(texts: tuple[str, ...], columns: Collection[str]) -> list[str]:
    """The names in the repeats of a flag. Commas separate names, unless the whole text is a column's name."""
    names = []
    for text in texts:
        if text in columns:
            names.append(text)
        else:
            names += [name.strip() for name in text.split(",")]
    return names


def _labels_and_costs(
    file: TableFile, table: pd.DataFrame, flags: dict[str, Any], problems: list[str]
) -> tuple[Any, Any]:
    """The labels and the cost matrix. Either is None if it cannot be had, and what is wrong is added to `problems`."""
    if flags["target"] not in table or not len(table):
        return None, None
    y, label_problems = read_labels(file, table[flags["target"]])
    problems += label_problems
    if flags["like"]:
        y = respelt(y, flags["like"].costs.classes).infer_objects()
    costs = None
    if len(y):
        with _noting(problems):
            costs = _costs(flags, y.unique().tolist(), file.flag_dialect, file.names)
    return y, costs


def _costs(flags: dict[str, Any], labels: list[Any], dialect: Dialect, columns: Any) -> CostMatrix:
    """The cost matrix: from a cost file, from --fn and --fp, or from the model of --like."""
    factorize_labels(labels, "The target")  # It refuses labels that cannot be classes.
    assume: dict[str, Any] = {}
    for name, values in flag_numbers("--assume", flags["assume"], ":", dialect).items():
        assume[name] = values[0] if len(values) == 1 else tuple(values)

    if flags["cost_path"] is not None:
        costs = read_costs(flags["cost_path"], flags["rows"], labels, dialect, columns, assume)
    elif flags["positive"] is not None:
        positive = require_known(flags["positive"], labels, "--positive")
        fn = cost_cell(flags["fn"], dialect, columns)
        fp = cost_cell(flags["fp"], dialect, columns)
        costs = CostMatrix.binary(positive, fn=fn, fp=fp, assume=assume)
    else:
        costs = flags["like"].costs.assuming(**assume)
    check_names(costs, columns)
    return costs


def _cost_column_problems(source: "TableFile | ParquetFolder", target: str, cost_columns: list[str]) -> list[str]:
    """What is wrong with the names of the columns that the costs read."""
    problems = source.lacks(cost_columns, "named as a cost that is not a number")
    if target in cost_columns:
        problems.append(f"The target {target!r} cannot also be a cost column: it is unknown when deciding.")
    return problems


def _cost_cell_problems(file: TableFile, X: pd.DataFrame, cost_columns: list[str]) -> list[str]:
    """A problem for each column of costs that has a cell which is no finite number."""
    problems: list[str] = []
    for name in cost_columns:
        if name in X:
            with _noting(problems):
                require_amounts(file, X[name], "costs")
    return problems


def _feature_problems(file: TableFile, X: pd.DataFrame, names: list[str], stated: Stated) -> list[str]:
    """A problem for each of these columns that a study could not read, such as numbers with a word among them."""
    problems: list[str] = []
    for name in names:
        with _noting(problems), naming_lines(file):
            Inference(X[name], name, stated).decide()
    return problems


def _without_target(file: TableFile, table: pd.DataFrame, target: str, stated: Stated) -> pd.DataFrame:
    """X, which is every column but the target, with those that the flags state to be codes held as such.

    Columns that are no features stay, since they may show which rows belong together, or that the cost drifts. A text
    file's codes were read as text already. Parquet may store them as numbers, so there they are made categories.
    """
    X = table[[name for name in table if name != target]]
    categories = [name for name in X if stated.kinds.get(name) in ("category", AS_WRITTEN)]
    if file.is_text or not categories:
        return X
    return X.astype(dict.fromkeys(categories, "category"))


def _row_column_problems(file: TableFile, table: pd.DataFrame, flags: dict[str, Any]) -> list[str]:
    """What is wrong in the columns of weights, groups and times."""
    problems: list[str] = []
    if flags["weights"] in table:
        with _noting(problems):
            require_amounts(file, table[flags["weights"]], "weights")
    if flags["groups"] in table:
        with _noting(problems):
            _require_filled(file, table[flags["groups"]])
            check_groups(table[flags["groups"]], len(table))
    if flags["time_order"] in table:
        with _noting(problems):
            _require_filled(file, table[flags["time_order"]])
    return problems


def _require_filled(file: TableFile, column: pd.Series) -> None:
    empty_rows = column.index[column.isna().to_numpy()]
    if len(empty_rows):
        raise ValueError(f"Every row needs its {column.name!r}, but {file.where(empty_rows[0])} has none.")


def _search_options(
    flags: dict[str, Any], costs: CostMatrix, labels: Any, names: list[str], unused: set[Any], stated: Stated
) -> dict[str, Any]:
    """The options of the search that depend on the data. `names` are the columns of X."""
    time = None
    if flags["time_order"]:
        time = flags["time_order"]
    elif flags["no_time"]:
        time = False
    _, classes = factorize_labels(labels)
    constraints = constraints_from(flags, bind(costs, classes))
    return {
        "costs": costs,
        "time": time,
        "label_delay": flags["label_delay"],
        "ignore": [name for name in names if name in unused],
        "column_types": stated,
        "constraints": constraints if constraints else None,
    }
