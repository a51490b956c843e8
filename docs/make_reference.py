"""Write reference.md from the docstrings: python3 run.py docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import costopt

PAGE = Path(__file__).with_name("reference.md")


def public_objects():
    names = [name for name in costopt.__all__ if name not in ("__version__", "plots")]
    plots = {f"plots.{name}": getattr(costopt.plots, name) for name in costopt.plots.__all__}
    return {name: getattr(costopt, name) for name in names} | plots


def sections(thing):
    summary, *rest = re.split(r"\n(\w+)\n-{3,}\n", inspect.getdoc(thing))
    return summary.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def signature(thing):
    found = inspect.signature(thing)
    kept = [one.replace(annotation=one.empty) for one in found.parameters.values() if one.name != "self"]
    return str(found.replace(parameters=kept, return_annotation=found.empty))


def entries(text):
    for name, kind, meaning in re.findall(r"^(\S.*?)(?: : (.*))?\n((?: .*\n?)+)", text, re.MULTILINE):
        yield f"- `{name}`" + (f" ({kind})" if kind else "") + f": {' '.join(meaning.split())}"


def members(kind):
    for name in sorted(dir(kind)):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        # The engine that CostObjective inherits from is not for users.
        if (
            name.startswith(("_", "set_"))
            or not owner.__module__.startswith("costopt")
            or (kind is costopt.CostObjective and hasattr(kind.__base__, name))
        ):
            continue
        member = getattr(kind, name)
        if isinstance(member, property) or callable(member):
            call = name if isinstance(member, property) else name + signature(member)
            yield f"- `{call}`: {' '.join(inspect.getdoc(member).split())}"


def reference():
    lines = [
        "# Reference",
        "",
        "`docs/make_reference.py` writes this page from the docstrings. The tests run its examples.",
    ]
    for name, thing in public_objects().items():
        summary, parts = sections(thing)
        lines += ["", f"## {name}", "", f"`costopt.{name}{signature(thing)}`", "", summary]
        lines += ["", "```pycon", parts.pop("Examples").strip(), "```"]
        listed = {title: list(entries(text)) for title, text in parts.items()}
        listed["Methods and properties"] = list(members(thing)) if inspect.isclass(thing) else []
        for title, items in listed.items():
            lines += ["", f"**{title}**", "", *items] if items else []
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
