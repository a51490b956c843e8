"""Set up .venv in this checkout, if it needs it, and run something there.

python3 run.py studies/german_credit.py     a script
python3 run.py test [PYTEST ARGUMENTS]      the tests
python3 run.py --setup [test]               nothing
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(extras):
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")))
    stamp = ENVIRONMENT / f"installed{extras}-{wanted.hexdigest()[:12]}"
    if stamp.exists():
        return
    print("Setting up .venv. This happens once.", file=sys.stderr, flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    install = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    if uv := shutil.which("uv", path=PYTHON.parent):  # Several times as fast. .ci/run puts it there.
        install = [uv, "pip", "install", "--python", PYTHON]
    wanted_packages = ["--constraint", "constraints.txt", "--editable", f".{extras}"]
    subprocess.run([*install, "--quiet", *wanted_packages], cwd=ROOT, check=True)
    stamp.touch()


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        return "costopt needs Python 3.11 or later."
    if not arguments:
        return __doc__
    only_set_up = arguments[0] == "--setup"
    testing = arguments[only_set_up:][:1] == ["test"]
    set_up("[test]" if testing else "")
    # The packages are installed uncompiled, so each new process would otherwise compile them all again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if only_set_up:
        return 0
    if testing:
        return subprocess.call([PYTHON, "-m", "pytest", "-n", "2", "--dist", "loadfile", *arguments[1:]], cwd=ROOT)
    return subprocess.call([PYTHON, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
