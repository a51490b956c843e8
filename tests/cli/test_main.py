import re

from support import REPOSITORY, finish, run, start_python


def test_help_lists_every_command_and_imports_none():
    code = "import sys; from costopt.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    shown, _ = finish(start_python(code))
    assert "numpy" not in shown.split()
    listed = re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)
    sources = "".join(path.read_text() for path in (REPOSITORY / "costopt" / "cli").glob("*.py"))
    assert len(listed) == sources.count("@click.command(")
    assert all(f" {name} [OPTIONS]" in run(name, "--help").stdout for name in listed)
    assert "No such command 'tun'" in run("tun").stderr
