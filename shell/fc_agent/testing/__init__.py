"""For testing a program that embeds fc-agent. docs/testing.md takes you through it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fc_agent.testing.cassettes.cassette import Cassette, CassetteMismatch
    from fc_agent.testing.scripted_model import ScriptedModel
    from fc_agent.testing.snapshots import stable_transcript
    from fc_agent.testing.store_conformance import check_store

__all__ = ["Cassette", "CassetteMismatch", "ScriptedModel", "check_store", "stable_transcript"]

# Imported on first use, since pytest loads this package for its plugin in every test suite.
_MODULES = {
    "Cassette": "cassettes.cassette",
    "CassetteMismatch": "cassettes.cassette",
    "ScriptedModel": "scripted_model",
    "check_store": "store_conformance",
    "stable_transcript": "snapshots",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
