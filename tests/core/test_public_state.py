"""The built-in policies get nothing that a user's does not: they use only what docs/policies.md makes public."""

import ast
import re
from importlib import import_module
from pathlib import Path

import attrs
import pytest

import fc_core
from fc_core import Slot, State, Transcript, Turn

PAGE = (Path(__file__).parents[2] / "docs/policies.md").read_text()
PUBLIC_MODULES = [f"fc_core.{name}" for name in re.findall(r"`(\w+)`", fc_core.__doc__)]


def listed(heading):
    """The names in the first column of a section's table."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    return set(re.findall(r"`([\w.]+)", cells))


def members(kind):
    return {*attrs.fields_dict(kind), *(name for name in vars(kind) if not name.startswith("__"))}


OWNERS = {"": State, "turn": Turn, "slot": Slot, "transcript": Transcript}
PUBLIC = {(OWNERS[owner], name) for owner, _, name in (each.rpartition(".") for each in listed("The state"))}
PRIVATE = {name for kind in OWNERS.values() for name in members(kind)} - {name for _, name in PUBLIC}


def is_public(module, name):
    if not module.startswith("fc_core") or module.startswith("fc_core.policies"):
        return not name.startswith("_")
    if name in fc_core.__all__ or f"{module}.{name}" in {*PUBLIC_MODULES, *listed("Helpers")}:
        return True
    value = getattr(import_module(module), name)
    return module in PUBLIC_MODULES and (isinstance(value, type) or hasattr(value, "__args__")) and name[0] != "_"


def private_uses(source):
    """It goes by the names of attributes, so it lets pass those of a checkpoint and of the policy's own values."""
    nodes = list(ast.walk(ast.parse(source)))
    owners = {kind.__name__ for kind in OWNERS.values()}
    owners |= {each.asname for each in nodes if isinstance(each, ast.alias) and each.asname and each.name in owners}
    for node in nodes:
        match node:
            case ast.ImportFrom():
                yield from (each.name for each in node.names if not is_public(node.module, each.name))
            case ast.Import():
                yield from (each.name for each in node.names if each.name.startswith("fc_core"))
            case ast.Attribute(value=ast.Name(id="at" | "own" | "self")):
                pass
            case ast.Attribute() if node.attr in PRIVATE:
                yield node.attr
            case ast.MatchClass() if ast.unparse(node.cls).endswith(tuple(owners)):
                yield from PRIVATE.intersection(node.kwd_attrs)


def test_built_in_policies_use_only_what_is_public():
    paths = list((Path(fc_core.__file__).parent / "policies").rglob("*.py"))
    assert len(paths) > 20
    assert {str(path): uses for path in paths if (uses := list(private_uses(path.read_text())))} == {}


def test_all_that_the_page_lists_exists():
    assert [(kind, name) for kind, name in PUBLIC if name not in members(kind)] == []
    for module, _, name in (each.rpartition(".") for each in listed("Helpers")):
        assert hasattr(import_module(module), name)


@pytest.mark.parametrize(
    "source",
    [
        "at.state.roster.policies",
        "state.own[0]",
        "[each.ask for each in state.pending]",
        "state.turn.slot(id).stage",
        "match state:\n    case State(call_ids=ids): pass",
        "from fc_core import State as S\nmatch state:\n    case S(call_ids=ids): pass",
        "from fc_core.state import Stage",
        "from fc_core.transcript import flaw_in",
        "from fc_core.messages import reminder",
        "from fc_core import inbox",
        "import fc_core.machine",
        "from fc_core.policies.hooks import _Own",
    ],
)
def test_a_private_use_fails(source):
    assert list(private_uses(source))


def test_the_events_and_verdicts_on_the_page_have_the_fields_that_it_names():
    of_events = re.findall(r"^\| `([A-Z]\w+)` \| (`.*?) \|", PAGE.split("\n## Remembering\n")[1], re.MULTILINE)
    of_verdicts = re.findall(r"`(\w+)\(([\w, ]+)\)`", PAGE.split("| Verdict | Means |")[1].split("\n\n")[0])
    for module, rows in (("events", of_events), ("verdicts", of_verdicts)):
        assert rows
        for name, named in rows:
            kind = getattr(import_module(f"fc_core.{module}"), name)
            assert set(re.findall(r"\w+", named)) <= set(attrs.fields_dict(kind))
