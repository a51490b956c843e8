"""The speed and memory of each part, as ratios taken in one run. Run it while nothing else does.

python benchmarks/parts.py [PART ...] [--data FOLDER]

`pruning`, `metacost` and `letter` read tasks from --data, and `gpu` needs a GPU. With no PART, all the others run.
"""

import argparse
import os

from threadpoolctl import threadpool_limits
from timings import deciding, reading, scaling, searching, tracking

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

DEFAULT_PARTS = {
    "cores": scaling.cores,
    "tracking": tracking.local,
    "start_up": reading.start_up,
    "distant": tracking.distant,
    "outage": tracking.outage,
    "thresholds": deciding.thresholds,
    "predict": deciding.predict,
    "explain": deciding.explain,
    "allocate": deciding.allocate,
    "reader": reading.reader,
    "timestamps": reading.timestamps,
    "rows": scaling.rows,
    "memory_by_trials": scaling.memory_by_trials,
    "trials": scaling.trials,
    "dask": scaling.dask,
}
PARTS_ON_TASKS = {"pruning": searching.pruning, "metacost": searching.metacost, "letter": searching.letter}
PARTS = DEFAULT_PARTS | PARTS_ON_TASKS | {"gpu": scaling.gpu}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(DEFAULT_PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", help="the folder of the tasks' CSV files")
    given = parser.parse_args()
    with threadpool_limits(1, "blas"):
        for name in given.parts:
            if name in PARTS_ON_TASKS:
                lines = PARTS[name](given.data)
            else:
                lines = PARTS[name]()
            for line in lines:
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
