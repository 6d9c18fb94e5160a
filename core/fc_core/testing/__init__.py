"""Tools for testing policies and hosts, with no model, clock or disk."""

from fc_core.testing._scripted import ScriptedHost, answer, call

__all__ = ["ScriptedHost", "answer", "call"]
