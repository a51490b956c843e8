"""The arguments of a study, from a file or a folder and the flags of `costopt tune`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import pandas as pd

from costopt._base.ceilings import MAX_CLASSES
from costopt._base.labels import check_groups, factorize_labels
from costopt._base.wording import in_flags
from costopt.cli.columns import (
    naming_lines,
    near_copies,
    raise_problems,
    read_labels,
    require_amounts,
    require_known,
    respell,
    respelt,
)
from costopt.cli.cost_file import cost_cell, flag_numbers, read_costs
from costopt.cli.options import name_and_value
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile
from costopt.data.schema.type_inference import AS_WRITTEN, Inference, Stated
from costopt.decisions.constraints.kinds import (
    Constraint,
    MaxRate,
    MinPrecision,
    MinRatio,
    MinRecall,
    changed,
    is_same_limit,
)
from costopt.decisions.costs.matrix import CostMatrix, bind, check_names

if TYPE_CHECKING:
    from costopt.distributed.parquet import ParquetFolder


def read_file(file: TableFile, flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `fit`, and the search's options that depend on the file. Its problems are raised together."""
    ignored, stated, problems = _named_columns(file, target := flags["target"], flags)
    weights, groups, time = flags["weights"], flags["groups"], flags["time_order"]
    as_text = [target, *(name for name, kind in stated.kinds.items() if kind != "number")]
    table = file.read(file.names, text=as_text)
    problems = file.problems + problems

    def attempt(read: Any, *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except (ValueError, TypeError) as error:
            problems.append(in_flags(error))

    costs: Any = None
    y, priced = None, []
    if target in table and len(table):
        y, wrong_labels = read_labels(file, table[target])
        y, problems = (
            respelt(y, flags["like"].costs.classes).infer_objects() if flags["like"] else y,
            problems + wrong_labels,
        )
        costs = attempt(_costs, flags, y.unique().tolist(), file.flag_dialect, file.names) if len(y) else None
    if costs is not None:
        problems += _cost_column_problems(file, target, priced := list(map(str, costs.columns)))
    # Columns that are no features stay, since they may show which rows belong together, or that the cost drifts.
    unused, names = _unused(ignored, flags), [name for name in table if name != target]
    categories = [name for name in names if stated.kinds.get(name) in ("category", AS_WRITTEN) and not file.is_text]
    X = table[names].astype(dict.fromkeys(categories, "category")) if categories else table[names]
    stated, gaps = (
        replace(stated, is_strict=True, na=tuple(file.dialect.na)),
        file.gaps_in({target, weights, groups, time, *priced, *set(names) - unused}),
    )
    for name in (name for name in priced if name in X and not gaps):
        attempt(require_amounts, file, X[name], "costs")
    rows = {
        "sample_weight": attempt(require_amounts, file, table[weights], "weights") if weights in table else None,
        "groups": attempt(_read_groups, file, table[groups]) if groups in table else None,
    }
    if time in table:
        attempt(_require_filled, file, table[time])
    if problems and not gaps:  # No study will start, so the faults that it would find are gathered here.
        for name in (name for name in X if name not in (*priced, *unused)):
            attempt(naming_lines(file)(Inference(X[name], name, stated).decide))
    raise_problems(problems + gaps)
    return rows | {"X": X, "y": y}, _search_options(flags, costs, y, names, unused, stated)


def read_folder(folder: "ParquetFolder", flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same for a Dask table, of which only the labels are read here."""
    from costopt.distributed.table import some_values

    ignored, stated, problems = _named_columns(folder, target := flags["target"], flags)
    raise_problems(problems)
    table, weights, groups = folder.table, flags["weights"], flags["groups"]
    labels = some_values(table[target], MAX_CLASSES + 1).tolist()
    if "" in labels:
        raise ValueError(f"The target {target!r} is empty in some rows. Label those rows, or remove them.")
    costs = _costs(flags, labels, Dialect(), folder.names)
    priced = list(map(str, costs.columns))
    raise_problems([*near_copies(labels, lambda _: ""), *_cost_column_problems(folder, target, priced)])
    unused, names = _unused(ignored, flags), [name for name in folder.names if name != target]
    rows = {
        "X": table[names],
        "y": table[target],
        "sample_weight": weights and table[weights],
        "groups": groups and table[groups],
    }
    return rows, _search_options(flags, costs, labels, names, unused, stated)


def wanted_names(flags: dict[str, Any]) -> list[str]:
    """The columns that the flags name, by which the file's header is found."""
    typed = [text.rpartition("=")[0] for text in flags["column_type"]]
    named = [flags.get(name) for name in ("target", "weights", "groups", "time_order", "incumbent", "fn", "fp")]
    return [name for name in (*named, *flags["ignore"], *flags["text"], *typed) if name and not name[0].isdigit()]


def _unused(ignored: list[str], flags: dict[str, Any]) -> set[Any]:
    """The columns that are no features. Weights and groups are features only if they were for the model of --like."""
    features = flags["like"].schema.inputs.features if flags["like"] else ()
    return {*ignored, *({flags["weights"], flags["groups"]} - set(features))}


def _search_options(
    flags: dict[str, Any], costs: CostMatrix, labels: Any, names: list[str], unused: set[Any], stated: Stated
) -> dict[str, Any]:
    """`names` are the columns of X."""
    return {
        "costs": costs,
        "time": flags["time_order"] or (False if flags["no_time"] else None),
        "label_delay": flags["label_delay"],
        "ignore": [name for name in names if name in unused],
        "column_types": stated,
        "constraints": _constraints(flags, bind(costs, factorize_labels(labels)[1])) or None,
    }


def _named_columns(
    source: "TableFile | ParquetFolder", target: str, flags: dict[str, Any]
) -> tuple[list[str], Stated, list[str]]:
    """Those to ignore, the stated types, and a problem for any named column that is absent."""
    ignored, features = _names(flags["ignore"], source.names), ()
    if flags["like"] and (inputs := flags["like"].schema.inputs).named:  # A column that is new is no feature unasked.
        features = flags["like"].schema.required
        ignored += [
            name for name in source.names if name not in (*inputs.features, target, flags["weights"], flags["groups"])
        ]
    as_written = dict.fromkeys(_names(flags["text"], source.names), AS_WRITTEN)
    stated = dict(map(name_and_value, flags["column_type"]))
    named = [
        *ignored,
        *as_written,
        *stated,
        *filter(None, (flags["weights"], flags["groups"], flags["time_order"], *flags.get("by", ()))),
    ]
    said = Stated.of(stated, list(stated)).in_file(source.source, [name for name in source.names if name != target])
    said = replace(said, kinds={**as_written, **said.kinds})
    return (
        ignored,
        said,
        source.lacks([target], "the target")
        + source.lacks(features, "which the model reads")
        + source.lacks(named, "named by a flag, or by the model of --like" if flags["like"] else "named by a flag"),
    )


def _cost_column_problems(source: "TableFile | ParquetFolder", target: str, priced: list[str]) -> list[str]:
    is_unknown = f"The target {target!r} cannot also be a cost column: it is unknown when deciding."
    return source.lacks(priced, "named as a cost that is not a number") + [is_unknown] * (target in priced)


def _constraints(flags: dict[str, Any], costs: CostMatrix) -> list[Constraint]:
    def actions(text: str) -> Any:
        is_one = respell(text, costs.actions) in costs.actions or "," not in text
        return respell(text, costs.actions) if is_one else [respell(one, costs.actions) for one in text.split(",")]

    def of_class(kind: Any, name: str, share: Any) -> Constraint:
        label, _, named = (
            (name, "", "") if respell(name, costs.classes) in costs.classes or ":" not in name else name.rpartition(":")
        )
        return kind(respell(label, costs.classes), share, actions=actions(named) if named else None, per=per)

    def ratio(name: str, share: Any) -> MinRatio:
        taken, _, by = name.rpartition(":")
        if not taken:
            raise click.UsageError("--min-ratio needs the form ACTION:COL=SHARE, such as approve:sex=0.8.")
        return MinRatio(actions(taken), share, by=by)

    per = flags["limits_per"]
    kinds: dict[str, Any] = {
        "min_recall": partial(of_class, MinRecall),
        "min_precision": partial(of_class, MinPrecision),
        "max_rate": lambda name, share: MaxRate(actions(name), share, per=per),
        "min_ratio": ratio,
    }
    given = [(kind, *name_and_value(text)) for flag, kind in kinds.items() for text in flags[flag]]
    constraints = [kind(name, cost_cell(share, Dialect())) for kind, name, share in given]
    if per and not any(one.per for one in constraints):
        raise click.UsageError("--limits-per needs --min-recall, --min-precision or --max-rate.")
    # A model's limits stay, unless a flag gives the same limit another value.
    old = flags["like"].constraints if flags["like"] else ()
    constraints = _joined(old, constraints)
    if flags["confidence"] is None:
        return constraints
    if not constraints:
        raise click.UsageError("--confidence needs --min-recall, --min-precision, --max-rate or --min-ratio.")
    return [changed(constraint, confidence=flags["confidence"]) for constraint in constraints]


def _require_filled(file: TableFile, column: pd.Series) -> None:
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(f"Every row needs its {column.name!r}, but {file.where(column.index[missing][0])} has none.")


def _read_groups(file: TableFile, column: pd.Series) -> Any:
    _require_filled(file, column)
    check_groups(column, len(column))
    return column


def _names(given: tuple[str, ...], columns: Any) -> list[str]:
    return [name.strip() for one in given for name in ([one] if one in columns else one.split(","))]


def _costs(flags: dict[str, Any], labels: list[Any], dialect: Dialect, columns: Any) -> CostMatrix:
    factorize_labels(labels, "The target")
    given = flag_numbers("--assume", flags["assume"], ":", dialect)
    assume = {name: values[0] if len(values) == 1 else tuple(values) for name, values in given.items()}
    if flags["cost_path"] is None and flags["positive"] is None:
        costs = flags["like"].costs.assuming(**assume)
    elif flags["cost_path"] is not None:
        costs = read_costs(flags["cost_path"], flags["rows"], labels, dialect, columns, assume)
    else:
        positive = require_known(flags["positive"], labels, "--positive")
        fn, fp = (cost_cell(flags[name], dialect, columns) for name in ("fn", "fp"))
        costs = CostMatrix.binary(positive, fn=fn, fp=fp, assume=assume)
    check_names(costs, columns)
    return costs


def _joined(old: Sequence[Constraint], new: list[Constraint]) -> list[Constraint]:
    """A new limit that replaces an old one keeps its confidence."""
    kept = []
    for limit in old:
        successors = [position for position, other in enumerate(new) if is_same_limit(limit, other)]
        for position in successors:
            new[position] = changed(new[position], confidence=limit.confidence)
        if not successors:
            kept.append(limit)
    return kept + new
