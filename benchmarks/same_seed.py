"""Show that a change to the code changed no result: record seeded studies before it, and check them after it.

python benchmarks/same_seed.py record before.json
python benchmarks/same_seed.py check before.json
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np  # noqa: E402
from laws.laws import Fitted  # noqa: E402
from laws.options import covering_sets  # noqa: E402

import costopt  # noqa: E402

N_TRIALS = 4
N_STUDIES = 8


def digest(values):
    """A short fingerprint of an array, which changes if any of its values does."""
    text = repr(np.asarray(values).tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def results_of(names, seed):
    """What a user would see of one study, by name."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = Fitted(names, seed, N_TRIALS)
        model = fitted.model
        new = fitted.new
        weights = new.X.get("weight")
        results = {
            "trials": [(trial.state.name, trial.params, trial.values) for trial in fitted.search.study_.trials],
            "thresholds": fitted.search.thresholds_,
            "estimate": (fitted.estimate.value, fitted.estimate.low, fitted.estimate.high),
            "probabilities": digest(model.predict_proba(new.X).round(9)),
            "decisions": digest(model.predict(new.X)),
            "evaluation": str(model.evaluate(new.X, new.y, sample_weight=weights)),
            "monitor": str(costopt.monitor(model, new.X, new.y, sample_weight=weights)),
        }
    results["warnings"] = sorted({str(warning.message) for warning in caught if warning.category is UserWarning})
    return {name: str(value) for name, value in results.items()}


def run_studies():
    """The results of all the studies as text, each under its study's options and its own name."""
    results = {}
    option_sets = covering_sets(seed=0, size=7)[:N_STUDIES]
    for seed, names in enumerate(option_sets):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for name, value in results_of(names, seed).items():
                results[f"{'+'.join(names)}: {name}"] = value
    return results


def check(before, now):
    """Print each result that changed, and fail if any did."""
    changed = [name for name in before if now[name] != before[name]]
    for name in changed:
        print(f"{name}\n  before: {before[name][:600]}\n  now:    {now[name][:600]}")
    print(f"{len(before) - len(changed)} of {len(before)} results are the same.")
    if changed:
        sys.exit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path)
    given = parser.parse_args()
    file = given.file.resolve()  # The studies change the working folder.
    now = run_studies()
    if given.action == "record":
        file.write_text(json.dumps(now, indent=1))
    else:
        check(json.loads(file.read_text()), now)


if __name__ == "__main__":
    main()
