"""The core does no I/O and has no clock, randomness, environment or threads: its source uses only what is listed here.

This catches a slip. It is no sandbox, and does not stop code that means to get round it.
"""

import ast
import builtins
from pathlib import Path

import pytest

import fc_core

MODULES = """
    abc attrs cattrs collections enum fastjsonschema fc_core functools itertools math operator re returns types typing
""".split()  # noqa: SIM905
NAMES = """
    builtins.type datetime.UTC datetime.datetime.fromtimestamp email.utils.parsedate_to_datetime hashlib.blake2b
    io.BytesIO json.dumps json.loads json.JSONDecoder orjson posixpath.join posixpath.normpath urllib.parse.quote
    keyword.iskeyword shlex.join zlib.crc32
""".split()  # noqa: SIM905
BUILTINS = """
    abs all any bool bytearray bytes callable chr classmethod dict divmod enumerate filter float frozenset getattr
    hasattr int isinstance issubclass iter len list map max memoryview min next object ord property range repr reversed
    round set slice sorted staticmethod str sum super tuple type vars zip __name__
""".split()  # noqa: SIM905
IN_ONE_FILE = {
    "wire/_dialect.py": ["importlib.import_module"],  # It loads the core's own codecs on first use.
    "testing/strategies.py": ["hypothesis"],
}


def impurities(source, also=()):
    tree = ast.parse(source)
    allowed = [*MODULES, *NAMES, *also, *(f"builtins.{name}" for name in BUILTINS)]
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.AsyncFunctionDef | ast.Global):
            yield f"{type(node).__name__} in line {node.lineno}"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                path = f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
                imported[each.asname or each.name] = path
                if not any(f"{path}.".startswith(f"{name}.") or name.startswith(f"{path}.") for name in allowed):
                    yield path
    for first, *rest in dotted_names(tree):
        if first in imported or (hasattr(builtins, first) and not is_exception(first)) or first.startswith("__"):
            path = ".".join([imported.get(first, f"builtins.{first}"), *rest])
            if not any(f"{path}.".startswith(f"{name}.") for name in allowed):
                yield path


def is_exception(name):
    value = getattr(builtins, name)
    return isinstance(value, type) and issubclass(value, BaseException)


def dotted_names(node, local=frozenset()):
    """Each name that is read and is not a function's own variable, with the attributes that follow it."""
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        inside = list(ast.walk(node))
        local |= {each.arg for each in inside if isinstance(each, ast.arg)}
        local |= {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes, node = [node.attr, *attributes], node.value
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in local:
        yield node.id, *attributes
    for child in ast.iter_child_nodes(node):
        yield from dotted_names(child, local)


def test_the_core_uses_only_what_is_listed():
    root = Path(fc_core.__file__).parent
    sources = {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*.py")}
    assert "machine.py" in sources
    found = {name: list(impurities(source, IN_ONE_FILE.get(name, ()))) for name, source in sources.items()}
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "source",
    [
        "def f(path): return open(path).read()",
        "def f(open): pass\ndef g(): open('x')",
        "print('x')",
        "input()",
        "eval('1')",
        "hash('differs between processes')",
        "__import__('os')",
        "__builtins__['open']",
        "import builtins\nbuiltins.open('x')",
        "import sqlite3",
        "import fc_agent",
        "def f():\n    import os.path",
        "from time import monotonic",
        "from io import open",
        "from importlib import import_module",
        "from datetime import datetime\ndatetime.now()",
        "from datetime import datetime as moment\nclock = moment.now",
        "import datetime\ndatetime.date.today()",
        "import posixpath\nposixpath.exists('x')",
        "import posixpath\nelsewhere = posixpath",
        "async def f(): pass",
        "def f():\n    global count",
    ],
)
def test_an_impure_source_fails(source):
    assert list(impurities(source))


def test_a_pure_source_passes():
    source = "from datetime import UTC, datetime\ndef f(id): raise ValueError(id, len(datetime.fromtimestamp(0, UTC)))"
    assert list(impurities(source)) == []
