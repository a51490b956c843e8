"""The laws of tests/laws, on more sets of options and more seeds than the tests have time for."""

import argparse
import contextlib
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from laws.laws import LAWS, Fitted  # noqa: E402
from laws.options import covering_sets  # noqa: E402
from support import skip_pictures  # noqa: E402


def broken_laws(names, seed, n_trials):
    """Each law that a study of these options breaks, with the error."""
    try:
        fitted = Fitted(names, seed, n_trials)
    except Exception as error:
        return {"fitting": error}
    broken = {}
    for name, law in LAWS.items():
        try:
            law(fitted)
        except Exception as error:
            broken[name] = error
    return broken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="Each covers every pair once.")
    parser.add_argument("--size", type=int, default=4, help="The number of options in a study.")
    parser.add_argument("--trials", type=int, default=2)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    skip_pictures()

    times_broken = Counter()
    n_studies = 0
    for seed in given.seeds:
        for names in covering_sets(seed, given.size):
            n_studies += 1
            study_seed = 1000 * seed + n_studies
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                errors = broken_laws(names, study_seed, given.trials)
            for law, error in errors.items():
                times_broken[law] += 1
                print(f"{' '.join(names)}, seed {study_seed}: {law}: {error!r:.300}", flush=True)
    print(f"{n_studies} studies broke {times_broken.total()} laws: {dict(times_broken)}")


if __name__ == "__main__":
    main()
