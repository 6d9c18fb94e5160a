"""Tells whether a plugin or store was written for trio or for asyncio.

The first release ran them all under trio, and those must go on working. So one that does not say is judged by the
modules that its code names.
"""

import inspect
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import cast

_OUR_STORES = {"fc_agent.storage.files", "fc_agent.storage.sql"}


def is_for_trio(part: object, functions: Iterable[object] = ()) -> bool:
    """Its `runs_on` decides. Without that: its code names trio, or builds on one of our stores and not on asyncio."""
    if (declared := getattr(part, "runs_on", None)) is not None:
        if declared not in ("trio", "asyncio"):
            raise ValueError(f"{type(part).__name__}.runs_on must be 'trio' or 'asyncio', not {declared!r}.")
        return bool(declared == "trio")
    held = [type(each) for each in getattr(part, "__dict__", {}).values()]
    modules = {each.__module__ for each in held}
    for each in (*type(part).__mro__, *functions):
        if inspect.isclass(each) or inspect.isfunction(each):
            modules |= _modules_behind(cast(Hashable, each))
    libraries = {each.partition(".")[0] for each in modules}
    return "trio" in libraries or (bool(modules & _OUR_STORES) and "asyncio" not in libraries)


@lru_cache(maxsize=256)
def _modules_behind(start: object) -> frozenset[str]:
    """The modules of all that a class or function names, directly or through other code of its author's."""
    found, seen, waiting = {start.__module__}, {id(start)}, [] if _is_ours(start) else [start]
    while waiting:
        for named in _named_by(waiting.pop()):
            is_code = inspect.isclass(named) or inspect.isfunction(named)
            module = named.__name__ if isinstance(named, ModuleType) else (named if is_code else type(named)).__module__
            found.add(module or "")
            if is_code and id(named) not in seen and _is_beside(module or "", start.__module__):
                seen.add(id(named))
                waiting.append(named)
    return frozenset(found)


def _is_beside(module: str, start: str) -> bool:
    """Whether `module` has the author of `start`: it is in the same package, or is not an installed library.

    Libraries are not followed, since one that serves both loops names trio without needing it.
    """
    package = module.partition(".")[0]
    if package == start.partition(".")[0]:
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    is_library = package in (*sys.stdlib_module_names, "fc_agent", "fc_core")
    return file is not None and not is_library and not {"site-packages", "dist-packages"} & set(Path(file).parts)


def _is_ours(code: object) -> bool:
    return code.__module__.partition(".")[0] in ("fc_agent", "builtins", "typing")


def _named_by(code: object) -> Iterator[object]:
    if inspect.isclass(code):
        yield from (getattr(each, "__func__", each) for each in vars(code).values())
    elif inspect.isfunction(code):
        names = set(_names_in(code.__code__))
        for name in names:
            # A function may import the library itself.
            yield (named := ModuleType(name) if name in ("trio", "asyncio") else code.__globals__.get(name))
            if isinstance(named, ModuleType) and _is_beside(named.__name__, code.__module__):
                yield from map(vars(named).get, names)  # As in helpers.save(...).
        for cell in code.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                yield cell.cell_contents


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
