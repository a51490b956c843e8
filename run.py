"""Set up .venv in this checkout, if it needs it, and run something there.

python3 run.py studies/german_credit.py     a script
python3 run.py test [PYTEST ARGUMENTS]      the tests
python3 run.py --floors test                the quick tests, on the oldest supported libraries, in .venv-floors
python3 run.py [--floors] --setup [test]    nothing
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def python_of(suffix):
    return ROOT / f".venv{suffix}" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(suffix, extras):
    python, pins = python_of(suffix), f"constraints{suffix}.txt"
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", pins)))
    stamp = python.parent.parent / f"installed{extras}-{wanted.hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Setting up .venv{suffix}. This happens once.", file=sys.stderr, flush=True)
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True, symlinks=os.name != "nt")
    install = [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    if uv := shutil.which("uv", path=python_of("").parent):  # Several times as fast. .ci/run puts it there.
        install = [uv, "pip", "install", "--python", python]
    subprocess.run([*install, "--quiet", "--constraint", pins, "--editable", f".{extras}"], cwd=ROOT, check=True)
    stamp.touch()


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        return "costopt needs Python 3.11 or later."
    floors = arguments[:1] == ["--floors"]
    suffix, arguments = "-floors" if floors else "", arguments[floors:]
    if not arguments:
        return __doc__
    only_set_up = arguments[0] == "--setup"
    testing = arguments[only_set_up:][:1] == ["test"]
    set_up(suffix, ("[quick-test]" if floors else "[test]") if testing else "")
    # The packages are installed uncompiled, so each new process would otherwise compile them all again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if only_set_up:
        return 0
    if testing:
        workers = ["-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]  # tests/conftest.py sets the order.
        pytest = ["-m", "pytest", *workers, *(["-m", "not slow"] if floors else [])]
        return subprocess.call([python_of(suffix), *pytest, *arguments[1:]], cwd=ROOT)
    return subprocess.call([python_of(suffix), *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
