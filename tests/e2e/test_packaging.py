import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from typing import get_args, get_origin

import fc_agent
import fc_core
from fc_agent.harness.outside import Tape


def loaded_by(code):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return set(listing.split())


def test_the_core_loads_no_io_library():
    loaded = loaded_by("import fc_core, fc_core.policies, fc_core.wire, fc_core.testing")
    assert "fc_core.machine" in loaded
    assert not loaded & {"trio", "httpx", "asyncio", "fc_agent"}


def test_the_command_line_is_parsed_before_anything_heavy_loads():
    assert not loaded_by("import fc_agent.cli.commands") & {"trio", "httpx", "fc_core", "rich"}


def test_every_public_name_is_what_a_type_checker_sees():
    for node in ast.walk(ast.parse(inspect.getsource(fc_agent))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fc_agent."):
            for each in node.names:
                assert getattr(fc_agent, each.name) is getattr(import_module(node.module), each.name)
    assert set(fc_agent.__all__) <= set(vars(fc_agent))


def classes_in(annotation):
    for each in annotation if isinstance(annotation, list) else get_args(annotation):
        yield from classes_in(each)
    if inspect.isclass(kind := get_origin(annotation) or annotation) and kind.__module__.startswith("fc_"):
        yield kind


def test_a_public_signature_names_only_public_classes():
    listing = [import_module(name) for name in ("fc_agent", "fc_agent.aio", "fc_core", "fc_core.policies")]
    public = [getattr(module, name) for module in listing for name in module.__all__]
    modules = [f"fc_core.{name}" for name in re.findall(r"`(\w+)`", fc_core.__doc__)]
    functions = [each for each in public if inspect.isfunction(each)]
    for kind in filter(inspect.isclass, public):
        if fc_core.Policy in kind.__mro__[1:]:
            continue  # A built-in policy offers its settings. Only the machine calls its methods.
        members = (getattr(each, "fget", each) for name, each in vars(kind).items() if not name.startswith("_"))
        functions += filter(inspect.isfunction, members)
    named = {kind for each in functions for kind in classes_in(list(each.__annotations__.values()))}
    assert {fc_agent.Rewound, fc_agent.UpdateStream} <= named
    public.append(Tape)  # It stands for `testing.Cassette`, which lies in a higher layer.
    assert [kind for kind in named if kind not in public and kind.__module__ not in modules] == []
