"""The host's half of the gates `verify` and `verifier`."""

from types import MappingProxyType

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Plugin
from fc_core.events import Asked, Continued, Event
from fc_core.jsonvalue import JsonObject
from fc_core.policies import Checked, RunCheck
from fc_core.state import State


async def _run_check(request: RunCheck, context: PluginContext, effect: Running) -> Checked:
    from fc_agent.features.verify.check import run_check

    return await run_check(context, request)


class Gates(Plugin):
    request_handlers = MappingProxyType({RunCheck: _run_check})

    def subagent_settings(self, context: PluginContext) -> JsonObject:
        """The parent's gates cover the child's work."""
        return {"verify.enabled": False, "verifier.enabled": False}

    def notice_for(self, event: Event, state: State) -> str | None:
        match event:
            case Continued(policy="verify"):
                return "The model is sent back to the failing check."
            case Continued(policy="verifier"):
                return "The model is sent back with the verifier's report."
            case Asked(policy="verifier"):
                return "A verifier is comparing the changed files with the request."
            case _:
                return None
