"""The events that take no time but explain a session: gates, compactions, warnings and redirections."""

from typing import NamedTuple

from fc_agent.views.tracing.spans import Status
from fc_core import events as ev
from fc_core.payloads import Note, Unknown
from fc_core.policies.context.cache_watch import CacheMissed
from fc_core.policies.context.compaction import Compacted
from fc_core.policies.gates.verifier import Judged
from fc_core.policies.gates.verify import Checked
from fc_core.policies.loops.notes import LoopWarned, Redirected, RedirectSkipped


class Described(NamedTuple):
    name: str
    facts: dict[str, str | int]
    status: Status = "ok"
    detail: str = ""


def describe(event: ev.Event) -> Described | None:
    match event:
        case Checked():
            detail = "\n".join(filter(None, (event.command, event.reason, event.output)))
            status: Status = "ok" if event.status in ("passed", "skipped") else "warning"
            return Described("gate", {"gate": "verify", "result": event.status}, status, detail)
        case Judged():
            status = "ok" if event.finding == "pass" else "warning"
            return Described("gate", {"gate": "verifier", "result": event.finding}, status, event.report)
        case Compacted():
            sizes = {"tokens_before": event.tokens_before, "tokens_after": event.tokens_after}
            return Described("compaction", {"trigger": event.trigger, "method": event.method, **sizes})
        case CacheMissed():
            return Described("cache miss", {"expected": event.expected, "read": event.read}, "warning")
        case LoopWarned():
            return Described("loop warning", {"reason": event.reason}, "warning", event.detail)
        case Redirected():
            return Described("redirected", {"reason": event.reason}, "warning")
        case RedirectSkipped():
            return Described("not redirected", {"reason": event.reason})
        case ev.Reminded():
            return Described("reminder", {"source": event.source}, detail=event.text)
        case ev.Continued():
            return Described("continued", {"policy": event.policy})
        case ev.Invalidated():
            return Described("prefix changed", {"cause": event.cause})
        case ev.Cancelled():
            return Described("cancelled", {"cause": event.cause})
        case ev.Recovered():
            return Described("resumed", {})
        case Unknown():
            return Described(str(event.data.get("type", event.type)), {})
        case Note():
            return Described(event.type, {})
        case _:
            return None
