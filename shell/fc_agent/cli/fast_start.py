"""What shortens the command's start: a cache of generated code, and garbage collection that waits until it is ready.

attrs and cattrs compile the methods of some 300 classes at every start. Keeping that bytecode, as Python keeps that of
modules, saves a fifth of the start. Neither library has a hook for it, so their `compile` is replaced. Nothing cleaner
comes close: most of the classes are the core's events and policies, which every run needs, and doing without every
`__repr__` wins back less than half. docs/performance.md has the figures.

Only the command does this, never a program that embeds us. Code is looked up by its source's hash, so a stale or
missing cache only costs time.
"""

import gc
import marshal
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import cache_from_source, source_hash
from pathlib import Path
from typing import Any
from zlib import crc32

from fc_agent.base.atomic import write_atomically

_GENERATORS = ("attr._make", "cattrs.gen")
_MAX_ENTRIES = 2_000
# attrs salts each __hash__ with a number that differs from process to process. Any fixed one does as well.
_SALT = re.compile(r"hash\(\(\n +-?\d+,\n")


class BytecodeCache:
    def __init__(self, path: str | None = None) -> None:
        self._path = path or cache_from_source(__file__).replace(".pyc", ".compiled")
        self._known: dict[bytes, bytes] = {}
        """Marshalled one by one, since a command needs only some of them."""
        self._has_grown = False
        with suppress(OSError, ValueError, EOFError, TypeError), open(self._path, "rb") as file:
            data = file.read()
            if data[:4] == crc32(data[4:]).to_bytes(4):
                self._known = marshal.loads(data[4:])

    def install(self) -> None:
        for name in _GENERATORS:
            with suppress(ImportError):
                vars(import_module(name))["compile"] = self.compile

    def compile(self, source: Any, filename: str, mode: str, *more: Any, **named: Any) -> Any:
        if more or named or not isinstance(source, str):
            return compile(source, filename, mode, *more, **named)
        source = _SALT.sub(lambda _: f"hash(({crc32(filename.encode())},\n", source)
        key = source_hash(f"{sys.flags.optimize} {mode} {filename}\n{source}".encode(errors="surrogatepass"))
        if key not in self._known:
            self._known[key] = marshal.dumps(compile(source, filename, mode, dont_inherit=True))
            self._has_grown = True
        return marshal.loads(self._known[key])

    def save(self) -> None:
        if not self._has_grown or sys.dont_write_bytecode:
            return
        data = marshal.dumps(dict(self._known) if len(self._known) <= _MAX_ENTRIES else {})
        with suppress(OSError):
            write_atomically(Path(self._path), crc32(data).to_bytes(4) + data)


def ready() -> None:
    """Switch garbage collection on again, but not for what start-up has made."""
    gc.freeze()
    gc.set_threshold(10_000)  # The default would collect several times a step.
    gc.enable()
