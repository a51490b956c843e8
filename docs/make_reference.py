"""Write reference.md from the docstrings: python3 run.py docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import costopt

PAGE = Path(__file__).with_name("reference.md")

# A heading in a docstring is one word, with a line of dashes under it.
HEADING = re.compile(r"\n(\w+)\n-{3,}\n")

# An entry under a heading is a line of "name" or "name : type", and then the indented lines of its meaning.
ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?\n((?: .*\n?)+)", re.MULTILINE)


def public_objects():
    """Each public class and function, by its name after "costopt."."""
    objects = {}
    for name in costopt.__all__:
        if name not in ("__version__", "plots"):
            objects[name] = getattr(costopt, name)
    for name in costopt.plots.__all__:
        objects[f"plots.{name}"] = getattr(costopt.plots, name)
    return objects


def sections(thing):
    """A docstring's text before its first heading, and the text under each heading."""
    summary, *headings_and_texts = HEADING.split(inspect.getdoc(thing))
    headings = headings_and_texts[0::2]
    texts = headings_and_texts[1::2]
    return summary.strip(), dict(zip(headings, texts, strict=True))


def signature(thing):
    """The parameters and their defaults, in brackets, without `self` or any types."""
    parameters = []
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters))


def on_one_line(text):
    return " ".join(text.split())


def entry_bullets(text):
    """A bullet for each parameter or attribute under one heading."""
    bullets = []
    for name, kind, meaning in ENTRY.findall(text):
        if kind:
            bullets.append(f"- `{name}` ({kind}): {on_one_line(meaning)}")
        else:
            bullets.append(f"- `{name}`: {on_one_line(meaning)}")
    return bullets


def is_for_users(cls, name):
    """Whether a member of a class belongs in the reference. Those that scikit-learn provides do not."""
    if name.startswith(("_", "set_")):
        return False
    # The engine that CostObjective inherits from is not for users.
    if cls is costopt.CostObjective and hasattr(cls.__base__, name):
        return False
    owner = next(base for base in cls.__mro__ if name in vars(base))
    return owner.__module__.startswith("costopt")


def member_bullets(cls):
    """A bullet for each public method and property of a class."""
    bullets = []
    for name in sorted(dir(cls)):
        if not is_for_users(cls, name):
            continue
        member = getattr(cls, name)
        if isinstance(member, property):
            usage = name
        elif callable(member):
            usage = name + signature(member)
        else:
            continue
        bullets.append(f"- `{usage}`: {on_one_line(inspect.getdoc(member))}")
    return bullets


def paragraphs_on(name, thing):
    """The page's paragraphs on one class or function."""
    summary, texts = sections(thing)
    example = texts.pop("Examples").strip()
    paragraphs = [f"## {name}", f"`costopt.{name}{signature(thing)}`", summary, f"```pycon\n{example}\n```"]

    lists = {heading: entry_bullets(text) for heading, text in texts.items()}
    if inspect.isclass(thing):
        lists["Methods and properties"] = member_bullets(thing)
    for heading, bullets in lists.items():
        if bullets:
            paragraphs += [f"**{heading}**", "\n".join(bullets)]
    return paragraphs


def reference():
    """The text of the whole page."""
    paragraphs = [
        "# Reference",
        "`docs/make_reference.py` writes this page from the docstrings. The tests run its examples.",
    ]
    for name, thing in public_objects().items():
        paragraphs += paragraphs_on(name, thing)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
