"""The time and the memory that it takes to start the command, and to read files and dates."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from data import generated, untracked

from timings.measuring import cpu_seconds, fastest, in_new_process, peak_bytes, seconds

N_REPEATS = 5


def start_up():
    """`costopt --help` over the least that any command made with click takes."""
    command = Path(sys.executable).with_name("costopt")
    of_help = fastest(lambda: subprocess.check_output([command, "--help"]), n_turns=20)
    of_click = fastest(lambda: subprocess.check_output([sys.executable, "-c", "import click"]), n_turns=20)
    yield f"costopt --help takes {of_help / of_click:.2f} times as long as importing click"


def timestamps():
    """The encoding of a column of dates in text, over pandas' parsing of it."""
    from costopt.data.schema.schema import Schema

    offsets = np.random.default_rng(0).integers(0, 10**8, 300_000)
    moments = pd.Timestamp("2020") + pd.to_timedelta(offsets, "s")
    text = pd.Series(moments).astype(str).str.replace(" ", "T")
    for name, cells in {"no zone": text, "an offset": text + "+02:00", "dtype object": text.astype(object)}.items():
        table = cells.to_frame()
        encoder = Schema.fit(table).encoder
        in_costopt = min(cpu_seconds(encoder.transform, table) for _ in range(N_REPEATS))
        in_pandas = min(cpu_seconds(pd.to_datetime, cells) for _ in range(N_REPEATS))
        yield f"{name}: {in_costopt / in_pandas:.2f} times pd.to_datetime"


def read_once(path, library):
    """The seconds and the peak bytes that "costopt" or "pandas" takes from a file to typed columns, after imports."""
    from costopt.data.io.csv import Dialect
    from costopt.data.io.files import open_table
    from costopt.data.schema.schema import Schema
    from costopt.data.schema.type_inference.stated import Stated

    def read_with_costopt(path):
        with open_table(Path(path), Dialect()) as file:
            table = file.read(file.names)
            Schema.fit(table, column_types=Stated().in_file(file.source, file.names))

    read = {"costopt": read_with_costopt, "pandas": pd.read_csv}[library]
    bytes_before = peak_bytes()
    taken = seconds(read, path)
    return taken, peak_bytes() - bytes_before


def best_read(path, library):
    """The least seconds and the least bytes of several reads, each in a new process."""
    reads = [in_new_process(read_once, path, library) for _ in range(N_REPEATS)]
    return np.min(reads, axis=0)


def peak_of_predict_command(model_path, path):
    from costopt.cli.main import main

    warnings.simplefilter("ignore")
    main(["predict", model_path, path, "--out", f"{path}.out"], standalone_mode=False)
    return peak_bytes()


def reader():
    """The reading of a CSV file over `pd.read_csv`, and how the memory of `costopt predict` grows with the rows."""
    values, y, costs = generated(300_000, 30)
    numbers = pd.DataFrame(values.astype(float)).add_prefix("x")
    mixed = numbers.round(2)
    for name in mixed.columns[:10]:
        mixed[name] = (mixed[name] * 10).astype(int)
    for name in mixed.columns[10:20]:
        mixed[name] = "level " + (mixed[name] * 3).astype(int).astype(str)

    with tempfile.TemporaryDirectory() as folder:
        floats_path = f"{folder}/floats.csv"
        mixed_path = f"{folder}/mixed.csv"
        numbers.to_csv(floats_path, index=False)
        mixed.to_csv(mixed_path, index=False)
        for kind, path in {"floats": floats_path, "floats, whole numbers and text": mixed_path}.items():
            time_ratio, memory_ratio = best_read(path, "costopt") / best_read(path, "pandas")
            yield f"{kind}: {time_ratio:.2f} times the time of pd.read_csv, and {memory_ratio:.2f} times its memory"

        model_path = f"{folder}/model"
        untracked(costs, n_trials=1).fit(mixed[:3000], y[:3000]).best_estimator_.save(model_path)
        longer_path = f"{folder}/longer.csv"
        pd.concat([mixed] * 4).to_csv(longer_path, index=False)
        longer_peak = in_new_process(peak_of_predict_command, model_path, longer_path)
        shorter_peak = in_new_process(peak_of_predict_command, model_path, mixed_path)
        yield f"costopt predict on four times the rows: {longer_peak / shorter_peak:.2f} times the peak memory"
