"""The fc-agent command. Private: import from `fc_agent`."""

import gc
import sys


def main() -> None:
    # Start-up makes many objects and no garbage. `ready` switches collection on again.
    gc.disable()
    # httpx would load its own command line, and with it rich, which takes 100 ms.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        from fc_agent.cli.fast_start import BytecodeCache

        cache = BytecodeCache()
        cache.install()
        from fc_agent.cli.commands import execute

        code = execute()
        cache.save()
        sys.exit(code)
    except KeyboardInterrupt:
        sys.exit(130)
