"""A study of a Parquet folder on two one-thread workers: memory and time as the rows grow, and cost against pandas.

python benchmarks/partitioned.py [--rows 1000000 10000000] [--columns 20]

Each study has a new caller and new workers. The scheduler runs in the caller, and counts towards its memory.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd
from data import generated, untracked
from parts import apart, peak_bytes, seconds

ROWS_PER_FILE = 250_000


def frame(n_rows, n_columns, seed):
    X, y, costs = generated(n_rows, n_columns, seed)
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y, name="y"), costs


def write_folder(folder, n_rows, n_columns):
    folder.mkdir()
    for number in range(n_rows // ROWS_PER_FILE):
        X, y, _ = frame(ROWS_PER_FILE, n_columns, number + 1)
        X.assign(y=y).to_parquet(folder / f"part.{number}.parquet")


def on_cluster(folder, n_columns):
    import dask.dataframe
    from xgboost import dask as xgb_dask

    from costopt.cli.cluster import cluster_client

    trained, train = [], xgb_dask.train

    def noted(client, parameters, matrix, rounds, **options):
        trained[:] = parameters, rounds
        return train(client, parameters, matrix, rounds, **options)

    xgb_dask.train = noted
    with cluster_client("local", 2) as client:
        table = dask.dataframe.read_parquet(folder)
        search = untracked(frame(1, n_columns, 0)[2], client=client)
        found = {"seconds": seconds(search.fit, table.drop(columns="y"), table.y), "caller": peak_bytes()}
        found["workers"] = sum(client.run(peak_bytes).values())
        found["cost"] = -search.score(*frame(1_000_000, n_columns, 0)[:2])
        return found | {
            "estimate": str(search.estimated_cost_),
            "winner": trained,
            "rows": search.__study_result__().partitioned,
        }


def bare(folder, parameters, rounds):
    """From the same files, with the winner's parameters and rounds, on all rows."""
    import dask.dataframe
    from xgboost import dask as xgb_dask

    from costopt.cli.cluster import cluster_client

    with cluster_client("local", 2) as client:
        started, table = time.perf_counter(), dask.dataframe.read_parquet(folder).persist()
        matrix = xgb_dask.DaskQuantileDMatrix(client, table.drop(columns="y"), table.y, max_bin=parameters["max_bin"])
        xgb_dask.train(client, parameters, matrix, rounds)
        return time.perf_counter() - started


def in_memory(folder, n_columns):
    X = pd.read_parquet(folder)
    X_test, y_test, costs = frame(1_000_000, n_columns, 0)
    return -untracked(costs, n_jobs=2).fit(X, X.pop("y")).score(X_test, y_test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs=2, type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--columns", type=int, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders, found = [Path(scratch) / name for name in ("small", "large")], []
        for folder, n_rows in zip(folders, given.rows, strict=True):
            write_folder(folder, n_rows, given.columns)
            found.append(apart(on_cluster, folder, given.columns))
            print(f"{n_rows:,} rows: {found[-1]}", flush=True)
        (small, large), millions = found, (given.rows[1] - given.rows[0]) / 1e6
        print(f"The caller's peak memory, large over small: {large['caller'] / small['caller']:.2f}")
        print(f"Time, large over small: {large['seconds'] / small['seconds']:.2f}")
        print(f"Worker memory for each million rows: {(large['workers'] - small['workers']) / millions / 1e6:.0f} MB")
        alone = apart(bare, folders[1], *large["winner"])
        print(f"The large study over bare training ({alone:.0f} s): {large['seconds'] / alone:.2f}", flush=True)
        cost = apart(in_memory, folders[0], given.columns)
        print(f"The small study's held-out cost over that in memory ({cost:.4f}): {small['cost'] / cost:.4f}")
