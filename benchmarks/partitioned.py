"""A study of a Parquet folder on two one-thread workers: memory and time as the rows grow, and cost against pandas.

python benchmarks/partitioned.py [--rows 1000000 10000000] [--columns 20]

Each study has a new caller and new workers. The scheduler runs in the caller, and counts towards its memory.
Both sizes must be whole files of 250,000 rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd
from data import generated, untracked
from timings.measuring import in_new_process, peak_bytes, seconds

ROWS_PER_FILE = 250_000
N_TEST = 1_000_000
TEST_SEED = 0  # The files have the seeds from 1 on.


def generated_frame(n_rows, n_columns, seed):
    values, y, costs = generated(n_rows, n_columns, seed)
    return pd.DataFrame(values).add_prefix("x"), pd.Series(y, name="y"), costs


def write_folder(folder, n_rows, n_columns):
    folder.mkdir()
    for number in range(n_rows // ROWS_PER_FILE):
        X, y, _ = generated_frame(ROWS_PER_FILE, n_columns, seed=number + 1)
        X.assign(y=y).to_parquet(folder / f"part.{number}.parquet")


def note_last_training():
    """A dict that from now on holds the parameters and the rounds of the latest training by xgboost.dask."""
    from xgboost import dask as xgb_dask

    real_train = xgb_dask.train
    last_training = {}

    def noting_train(client, parameters, matrix, rounds, **options):
        last_training.update(parameters=parameters, rounds=rounds)
        return real_train(client, parameters, matrix, rounds, **options)

    xgb_dask.train = noting_train
    return last_training


def study_on_cluster(folder, n_columns):
    """The seconds, the peak bytes and the held-out cost of a study of the folder, and how its winner was trained."""
    import dask.dataframe

    from costopt.cli.cluster import cluster_client

    last_training = note_last_training()
    _, _, costs = generated_frame(1, n_columns, TEST_SEED)
    with cluster_client("local", 2) as client:
        table = dask.dataframe.read_parquet(folder)
        search = untracked(costs, client=client)
        taken = seconds(search.fit, table.drop(columns="y"), table.y)
        caller_bytes = peak_bytes()
        worker_bytes = sum(client.run(peak_bytes).values())

        # The test rows are made only now, so that they do not count towards the caller's memory.
        X_test, y_test, _ = generated_frame(N_TEST, n_columns, TEST_SEED)
        return {
            "seconds": taken,
            "caller": caller_bytes,
            "workers": worker_bytes,
            "cost": -search.score(X_test, y_test),
            "estimate": str(search.estimated_cost_),
            "winner": last_training,
            "rows": search.__study_result__().partitioned,
        }


def bare_training_seconds(folder, parameters, rounds):
    """The time that xgboost.dask alone takes to read the same files and train one booster on all their rows."""
    import dask.dataframe
    from xgboost import dask as xgb_dask

    from costopt.cli.cluster import cluster_client

    with cluster_client("local", 2) as client:
        started = time.perf_counter()
        table = dask.dataframe.read_parquet(folder).persist()
        matrix = xgb_dask.DaskQuantileDMatrix(client, table.drop(columns="y"), table.y, max_bin=parameters["max_bin"])
        xgb_dask.train(client, parameters, matrix, rounds)
        return time.perf_counter() - started


def cost_in_memory(folder, n_columns):
    """The held-out cost of a study that reads the same files into pandas."""
    X = pd.read_parquet(folder)
    y = X.pop("y")
    X_test, y_test, costs = generated_frame(N_TEST, n_columns, TEST_SEED)
    search = untracked(costs, n_jobs=2).fit(X, y)
    return -search.score(X_test, y_test)


def write_and_study(folder, n_rows, n_columns):
    write_folder(folder, n_rows, n_columns)
    results = in_new_process(study_on_cluster, folder, n_columns)
    print(f"{n_rows:,} rows: {results}", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs=2, type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--columns", type=int, default=20)
    given = parser.parse_args()
    n_small, n_large = given.rows

    with tempfile.TemporaryDirectory() as scratch:
        small_folder = Path(scratch, "small")
        large_folder = Path(scratch, "large")
        small = write_and_study(small_folder, n_small, given.columns)
        large = write_and_study(large_folder, n_large, given.columns)

        more_megabytes = (large["workers"] - small["workers"]) / 1e6
        more_millions = (n_large - n_small) / 1e6
        print(f"The caller's peak memory, large over small: {large['caller'] / small['caller']:.2f}")
        print(f"Time, large over small: {large['seconds'] / small['seconds']:.2f}")
        print(f"Worker memory for each million rows: {more_megabytes / more_millions:.0f} MB")

        winner = large["winner"]
        bare = in_new_process(bare_training_seconds, large_folder, winner["parameters"], winner["rounds"])
        print(f"The large study over bare training ({bare:.0f} s): {large['seconds'] / bare:.2f}", flush=True)

        cost = in_new_process(cost_in_memory, small_folder, given.columns)
        print(f"The small study's held-out cost over that in memory ({cost:.4f}): {small['cost'] / cost:.4f}")


if __name__ == "__main__":
    main()
