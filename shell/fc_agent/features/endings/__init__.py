"""The host's half of the policies `answer` and `calendar`: who reads the answer, and where a day begins."""

import time
from collections.abc import Mapping

from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.plugin import Plugin
from fc_core.events import Continued, Event
from fc_core.jsonvalue import JsonObject
from fc_core.state import State


class Endings(Plugin):
    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        return {
            "answer": {"is_for_parent": context.is_subagent},
            "calendar": {"utc_offset_s": time.localtime().tm_gmtoff},
        }

    def notice_for(self, event: Event, state: State) -> str | None:
        return "The reply was no answer, so the model is asked again." if event == Continued("answer") else None
