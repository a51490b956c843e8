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
    """The interpreter in .venv, or in .venv-floors if the suffix is "-floors"."""
    if os.name == "nt":
        return ROOT / f".venv{suffix}" / "Scripts" / "python.exe"
    return ROOT / f".venv{suffix}" / "bin" / "python"


def install_command(python):
    """The command that installs packages for this interpreter. uv is several times as fast, and .ci/run adds it."""
    uv = shutil.which("uv", path=python_of("").parent)
    if uv:
        return [uv, "pip", "install", "--python", python]
    return [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]


def set_up(suffix, extras):
    """Install costopt with these extras, unless that was done with the same requirements and pins."""
    environment = ROOT / f".venv{suffix}"
    pins = f"constraints{suffix}.txt"
    requirements = (ROOT / "pyproject.toml").read_bytes() + (ROOT / pins).read_bytes()
    fingerprint = hashlib.sha256(requirements).hexdigest()[:12]
    stamp = environment / f"installed{extras}-{fingerprint}"
    if stamp.exists():
        return

    print(f"Setting up {environment.name}. This happens once.", file=sys.stderr, flush=True)
    python = python_of(suffix)
    if not python.exists():
        venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    command = [*install_command(python), "--quiet", "--constraint", pins, "--editable", f".{extras}"]
    subprocess.run(command, cwd=ROOT, check=True)
    stamp.touch()


def run_tests(python, pytest_arguments, only_quick):
    # The files are not reordered here, since tests/conftest.py sets their order.
    command = [python, "-m", "pytest", "-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]
    if only_quick:
        command += ["-m", "not slow"]
    return subprocess.call([*command, *pytest_arguments], cwd=ROOT)


def take_first(arguments, word):
    """Whether the arguments start with this word, and the arguments without it."""
    if arguments[:1] == [word]:
        return True, arguments[1:]
    return False, arguments


def main(arguments):
    """Give the exit status, or a message to fail with."""
    if sys.version_info < (3, 11):  # noqa: UP036
        return "costopt needs Python 3.11 or later."
    on_floors, arguments = take_first(arguments, "--floors")
    if not arguments:
        return __doc__
    only_set_up, arguments = take_first(arguments, "--setup")
    is_testing, arguments = take_first(arguments, "test")

    suffix = "-floors" if on_floors else ""
    if not is_testing:
        extras = ""
    elif on_floors:
        extras = "[quick-test]"
    else:
        extras = "[test]"
    set_up(suffix, extras)
    if only_set_up:
        return 0

    # The packages are installed uncompiled, so each new process would otherwise compile them all again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if is_testing:
        return run_tests(python_of(suffix), arguments, only_quick=on_floors)
    return subprocess.call([python_of(suffix), *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
