"""Writes reference.md from the docstrings and the commands' options: `python docs/make_reference.py`."""

import argparse
import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import ar_sdk
from ar_sdk.cli.main import build_parser
from ar_sdk.core.results import Segment
from ar_sdk.keyframes.filling import Filled
from ar_sdk.refinement.state import Refinement
from ar_sdk.trackers.base import Tracked

PAGE = Path(__file__).with_name("reference.md")
RETURNED = Filled, Refinement, Segment, Tracked
"""Types that callers are given, and never need to import."""


def prose(docstring: str | None) -> str:
    """A docstring as Markdown, with its `Args:` section as a list."""
    text, _, arguments = inspect.cleandoc(docstring or "").partition("Args:\n")
    entries = re.findall(r"^(\w[^:]*): (.*(?:\n +.*)*)", textwrap.dedent(arguments), re.M)
    return (text + "\n".join(f"- `{name}`: {' '.join(meaning.split())}" for name, meaning in entries)).strip()


def call(name: str, function: Any, method: bool = True) -> str:
    parameters = list(inspect.signature(function).parameters.values())[method:]
    bare = [each.replace(annotation=each.empty) for each in parameters]
    return f"`{name}{inspect.Signature(bare)}`"


def fields(kind: type) -> Iterator[tuple[str, str]]:
    """Each annotated attribute, with the string under it or the comment beside it."""
    source = inspect.getsource(kind)
    (definition,) = ast.parse(source).body
    for node, following in pairwise([*definition.body, None]):
        if isinstance(node, ast.AnnAssign):
            comment = source.splitlines()[node.end_lineno - 1].partition("  # ")[2]
            meaning = following.value.value if isinstance(following, ast.Expr) else comment
            yield node.target.id, f"`{ast.unparse(node.annotation)}` {meaning}"


def members(kind: type) -> Iterator[tuple[str, str]]:
    """The public attributes that are ours and have a docstring."""
    for owner in (each for each in kind.__mro__ if each.__module__.startswith("ar_sdk.")):
        for name, member in vars(owner).items():
            if member is not inspect.getattr_static(kind, name, None) or name.startswith("_"):
                continue
            function = getattr(member, "__func__", member)  # of a class method
            if meaning := inspect.getdoc(getattr(kind, name)):
                if isinstance(member, property):
                    yield f"`{name}`", meaning
                elif inspect.isfunction(function):
                    yield call(name, function), meaning


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if rows else ""


def describe(thing: Any) -> list[str]:
    name = thing.__name__
    if not inspect.isclass(thing):
        return [f"### {name}", call(name, thing, method=False), prose(thing.__doc__)]
    if issubclass(thing, tuple) or hasattr(thing, "__dataclass_fields__"):
        attributes = [(f"`{field}`", meaning) for field, meaning in fields(thing)]
        return [
            f"### {name}",
            prose(ast.get_docstring(ast.parse(inspect.getsource(thing)).body[0])),
            table("Member", attributes + list(members(thing))),
        ]
    return [
        f"### {name}",
        call(name, thing.__init__),
        prose(thing.__doc__),
        prose(thing.__init__.__doc__),
        table("Member", list(members(thing))),
    ]


def option(action: argparse.Action) -> tuple[str, str]:
    value = action.metavar or ("|".join(map(str, action.choices)) if action.choices else action.dest.upper())
    words = [", ".join(action.option_strings), value if action.nargs != 0 else "", "..." * (action.nargs in ("+", "*"))]
    return f"`{' '.join(filter(None, words))}`", (action.help or "") % vars(action)


def commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    (group,) = parser._subparsers._group_actions
    for entry in group._choices_actions:
        command = group.choices[entry.dest]
        actions = [each for each in command._actions if each.dest != "help" and each.help != argparse.SUPPRESS]
        yield f"### {command.prog}"
        yield f"{entry.help[0].upper()}{entry.help[1:]}."
        yield from commands(command) if command._subparsers else [table("Argument", list(map(option, actions)))]


def page() -> str:
    things = [getattr(ar_sdk, name) for name in ar_sdk.__all__] + list(RETURNED)
    blocks = [
        "# Reference",
        "This page is made from the docstrings and the commands' help, by `python docs/make_reference.py`.",
        "## Python",
        f"Import these from `ar_sdk`. The last {len(RETURNED)} are types that the others return.",
        *(block for thing in things for block in describe(thing)),
        "## Commands",
        "A failure prints one line and exits with status 1. Ctrl-C exits with status 130.",
        *commands(build_parser()),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
