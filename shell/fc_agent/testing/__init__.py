"""For testing a program that embeds fc-agent."""

from fc_agent.testing.scripted_model import ScriptedModel

__all__ = ["ScriptedModel"]
