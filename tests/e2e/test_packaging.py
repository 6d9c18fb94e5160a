import subprocess
import sys

import fc_agent


def loaded_by(code):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    return set(listing.split())


def test_the_core_loads_no_io_library():
    loaded = loaded_by("import fc_core, fc_core.policies, fc_core.wire, fc_core.testing")
    assert "fc_core.machine" in loaded
    assert not loaded & {"trio", "httpx", "asyncio", "fc_agent"}


def test_the_command_line_is_parsed_before_anything_heavy_loads():
    assert not loaded_by("import fc_agent.cli.commands") & {"trio", "httpx", "fc_core", "rich"}


def test_every_public_name_resolves():
    assert [getattr(fc_agent, name).__name__ for name in fc_agent.__all__] == fc_agent.__all__
