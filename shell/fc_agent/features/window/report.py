"""The text of `/context`. Characters are counted; tokens are those, scaled by the provider's latest count."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import orjson

from fc_agent.runtime.context import Moment
from fc_agent.runtime.tool import Tool
from fc_agent.views.calls import call_summary
from fc_agent.views.printing import one_line
from fc_agent.views.wording import counted
from fc_core import events as e
from fc_core.config import Header
from fc_core.messages import AssistantMessage, SystemMessage, ToolResult, UserMessage
from fc_core.policies.context.cache_watch import cache_lifetime_s, cache_status, share_a_cache
from fc_core.policies.context.compaction import CHARS_PER_TOKEN
from fc_core.state import State
from fc_core.transcript import Edit, size_of
from fc_core.usage import Usage

_LISTED = 5
_KINDS = {
    "user": "Your messages",
    "shell": "Your !commands",
    "snapshot": "Project snapshot",
    "summary": "Compaction's summary",
    "progress": "Compaction's summary",
    "tool": "Images from tools",
}
_CAUSES = {
    "prune": "old tool results were pruned",
    "compaction": "the history was compacted",
    "route": "the model or its server changed",
    "tools": "the tools changed",
    "system": "the system prompt changed",
    "repair": "the history was repaired for the provider",
}


class _Request(NamedTuple):
    header: Header
    at: float
    chars: int
    usage: Usage = Usage()


class _Cache:
    """Follows the requests, and explains the latest miss."""

    def __init__(self) -> None:
        self.counted: _Request | None = None
        """The latest request whose tokens the provider told."""
        self._sent: _Request | None = None
        self._causes: list[str] = []
        self._has_cached = False
        self._miss = ""

    def follow(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.Invalidated):
            self._causes.append(_CAUSES[event.cause])
        elif isinstance(event, e.Configured) and event.change.session_id:
            self._causes.append("the session was forked")
        elif isinstance(event, e.RequestSent) and state.header:
            self._sent = _Request(state.header, event.at, _sizes(state).total())
        elif isinstance(event, e.Answered) and event.usage.input and self._sent:
            usage, last, now = event.usage, self.counted, self._sent._replace(usage=event.usage)
            if last and cache_status(usage, last.usage, has_cached=self._has_cached) == "miss":
                self._miss = (
                    f"The cache last missed in turn {state.turn.number}, step {state.turn.step}, when "
                    f"{usage.cache_read:,} of {usage.input:,} tokens came from it: {self._why(last, now)}."
                )
            self._has_cached |= bool(usage.cache_read or usage.cache_write)
            self.counted, self._causes = now, []

    def _why(self, last: _Request, now: _Request) -> str:
        causes = list(self._causes)
        if not share_a_cache(last.header.route, now.header.route):
            causes.append(_CAUSES["route"])
        elif last.header.call != now.header.call:
            causes.append("the effort or another option of the request changed")
        if (idle_s := now.at - last.at) >= (lifetime_s := cache_lifetime_s(last.header)):
            causes.append(f"{idle_s / 60:,.0f} minutes had passed, and it lasts about {lifetime_s // 60}")
        return "; ".join(dict.fromkeys(causes)) or "the request extended the one before, so the cause is the provider's"

    def verdict(self) -> str:
        if self.counted is None:
            return "The provider has counted no request yet."
        return self._miss or ("The cache has not missed." if self._has_cached else "The provider reports no caching.")


def report(past: Iterable[Moment], tools: Mapping[str, Tool]) -> str:
    cache, removals = _Cache(), []
    for before, event, state in past:
        cache.follow(event, state)
        if isinstance(event, e.Invalidated) and event.edit and event.cause in ("prune", "compaction"):
            removals.append(_removal(event.edit, before, state))
    sizes, last = _sizes(state), cache.counted
    density = last.usage.input / last.chars if last else 1 / CHARS_PER_TOKEN
    total, window = sizes.total(), state.route.window if state.route else 0
    share = f" of {window:,} ({total * density / window:.0%})" if window else ""
    lines = [f"The next request holds about {total * density:,.0f} tokens{share}."]
    if last:
        lines.append(f"The provider counted {last.usage.input:,} in the last one.")
    lines += ["", f"  {'':<24}{'characters':>12}{'~tokens':>10}"]
    for kind, chars in sizes.most_common():
        lines.append(f"  {one_line(kind, 24):<24}{chars:>12,}{chars * density:>10,.0f}{chars / total:>6.0%}")
    if largest := list(_largest_results(state, tools)):
        lines += ["", "The largest results, in characters:", *largest]
    earlier = [f"  ({len(removals) - _LISTED:,} earlier)"] if len(removals) > _LISTED else []
    taken = ["Taken out:", *earlier, *removals[-_LISTED:]] if removals else ["Nothing has been pruned or compacted."]
    return "\n".join([*lines, "", *taken, "", cache.verdict()])


def _sizes(state: State) -> Counter[str]:
    specs = orjson.dumps([tool.as_sent for tool in state.config.tools], default=dict)
    # A changed system prompt that is told in the history leaves the first one in place.
    system = state.header.system if state.header and state.transcript.system is not None else state.system
    sizes = Counter({"System prompt": len(system), "Tool definitions": len(specs)})
    for message in state.transcript.messages:
        size = size_of(message)
        match message:
            case UserMessage():
                sizes[_KINDS.get(message.source, "Reminders and notices")] += size
            case ToolResult():
                sizes[f"Results of {message.name}"] += size
            case SystemMessage():
                sizes["System prompt"] += size
            case AssistantMessage():
                text, reasoning = len(message.text), len(message.reasoning)
                sizes["Reasoning"] += reasoning
                sizes["Answers"] += text
                sizes["Tool calls" if message.calls else "Answers"] += size - text - reasoning
    return +sizes


def _largest_results(state: State, tools: Mapping[str, Tool]) -> Iterator[str]:
    messages = state.transcript.messages
    calls = {call.id: call for each in messages if isinstance(each, AssistantMessage) for call in each.calls}
    results = sorted((each for each in messages if isinstance(each, ToolResult)), key=size_of, reverse=True)
    for result in results[:_LISTED]:
        yield f"  {len(result.output):>9,}  {one_line(call_summary(tools, calls[result.call_id]), 64)}"


def _removal(edit: Edit, before: State, after: State) -> str:
    what = [f"compacted {counted(edit.span.end - edit.span.start, 'message')}"] if edit.span else []
    what += [f"pruned {counted(len(edit.outputs), 'result')}"] if edit.outputs else []
    freed = before.transcript.chars - after.transcript.chars
    return f"  Turn {after.turn.number}: {' and '.join(what)}, which freed {freed:,} characters"
