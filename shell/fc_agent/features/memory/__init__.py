"""Memory across sessions: the `memory` tool, the host's side of recall, and extraction in the background."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import trio

from fc_agent.harness.features import Site
from fc_agent.runtime.agent import (
    Agent,
    call_model_aside,
    memory_folder_of,
    plugin_of,
    provider_keys,
    tell_policy,
    watch_events,
)
from fc_agent.runtime.plugin import Announcement, Plugin
from fc_agent.runtime.tool import Tool, ToolContext, ToolError, agent_of
from fc_agent.runtime.updates import Update, log_failure
from fc_agent.workspace.folders import memory_files, memory_folder
from fc_core.config import ToolSpec
from fc_core.events import TurnEnded
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import Answer, ToolDone
from fc_core.payloads import Reply, Request
from fc_core.policies.memory import Memory, Recall, Recalled, memory_in

if TYPE_CHECKING:
    from fc_agent.features.memory.store import Entry, MemoryStore

_MAX_FOUND = 8
_MAX_LISTED = 50
_TEXT = {"type": "string"}
_SPEC = ToolSpec(
    "memory",
    "Notes kept across sessions. Save lasting facts that the code does not show; search by text.",
    {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["search", "save", "forget"]},
            "text": _TEXT,
            "name": _TEXT,
            "type": {"type": "string", "enum": ["user", "feedback", "project", "reference"]},
            **dict.fromkeys(("tags", "links", "supersedes"), _TEXT),
        },
        "required": ["action"],
    },
    read_only_when={"action": ("search",)},
)


class _Memory(Plugin):
    """Serves the agent that it was made for. A subagent, which shares it, can only search."""

    def __init__(self, site: Site) -> None:
        self.tools = (Tool(_SPEC, self._run_tool),)
        self.folder = memory_folder(site.around.homes, site.standing.root)
        self._site = site
        self._found: list[Entry] = []
        self._searching = trio.StrictFIFOLock()
        self._extracting = trio.StrictFIFOLock()
        self._extractions: dict[trio.CancelScope, trio.Event] = {}
        self._turns_covered = 0

    @cached_property
    def store(self) -> "MemoryStore":
        from fc_agent.features.memory.store import MemoryStore

        return MemoryStore(self.folder)

    def _may_write(self, agent: Agent) -> bool:
        is_own = agent.session_id == self._site.setup.session_id
        return is_own and self._site.is_stored and memory_in(agent.state)[0].enabled

    def _secrets(self, agent: Agent) -> tuple[str, ...]:
        from fc_agent.features.memory.writing import known_secrets

        return known_secrets(provider_keys(agent), self._site.around.environ)

    async def announce(self, what: Announcement, agent: Agent) -> None:
        if agent.session_id != self._site.setup.session_id:
            return
        if what == "agent/created":
            self._turns_covered = memory_in(agent.state)[1].completed_turns
            watch_events(agent, partial(self._observe, agent))
        elif what == "agent/disposed":
            await self.finish_extracting(agent)

    # Recall

    async def perform(self, request: Request, agent: Agent) -> Reply | None:
        if not isinstance(request, Recall):
            return None
        policy, own = memory_in(agent.state)
        self._site.start_task(self._search, request, policy.hops, done := trio.Event())
        with trio.move_on_after(request.wait_s):
            await done.wait()
        fresh = list({each.name: each for each in self._found if each.name not in own.shown}.values())
        now, self._found = fresh[: request.limit], fresh[request.limit :]
        return Recalled(tuple(each.name for each in now), tuple(each.shown() for each in now))

    async def _search(self, request: Recall, hops: int, done: trio.Event) -> None:
        try:
            async with self._searching:
                search = partial(self.store.search, request.query, request.limit, hops)
                found = await trio.to_thread.run_sync(search, abandon_on_cancel=True)
                self._found += found
        except Exception:
            log_failure("Recalling memories")
        done.set()

    # The tool

    async def _run_tool(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        agent = agent_of(context)
        policy, _ = memory_in(agent.state)
        if not policy.enabled:
            raise ToolError("Memory is switched off.")
        if arguments["action"] == "search":
            query = " ".join(arguments.get(key) or "" for key in ("text", "name", "tags"))
            return ToolDone(await trio.to_thread.run_sync(self._look_up, query, policy.hops, context.max_chars))
        if not self._may_write(agent):
            raise ToolError("Nothing was changed: a subagent, or a session that is not stored, can only search.")
        try:
            return ToolDone(await (self._save if arguments["action"] == "save" else self._forget)(arguments, agent))
        except OSError as error:
            raise ToolError(f"Nothing was changed: {self.folder} cannot be written ({error.strerror}).") from None

    def _look_up(self, query: str, hops: int, max_chars: int) -> str:
        if not query.strip():
            return "\n".join(_listing(list(self.store.load()[0].values()))) or "There are no memories."
        found = self.store.search(query, _MAX_FOUND, hops)
        return "\n\n".join(each.shown(max_chars) for each in found) or "No memory fits. Search without text for a list."

    async def _save(self, arguments: JsonObject, agent: Agent) -> str:
        from fc_agent.features.memory.writing import entry_from

        entry = entry_from(arguments, self._secrets(agent))
        name = await trio.to_thread.run_sync(partial(self.store.save, entry, replace=bool(arguments.get("name"))))
        await tell_policy(agent, Memory.name, has_any=True)
        return f"Saved as {name}."

    async def _forget(self, arguments: JsonObject, agent: Agent) -> str:
        from fc_agent.features.memory.store import slug

        if not await trio.to_thread.run_sync(self.store.forget, name := slug(arguments.get("name") or "")):
            raise ToolError(f'No memory has the name "{name}". Search without text for a list.')
        return f"Forgot {name}."

    # Extraction

    def _observe(self, agent: Agent, update: Update) -> None:
        if isinstance(update, TurnEnded) and update.stop_reason == "completed":
            policy, own = memory_in(agent.state)
            if own.completed_turns % policy.extract_every == 0:
                self.start_extracting(agent)

    def start_extracting(self, agent: Agent) -> None:
        policy, own = memory_in(agent.state)
        if self._may_write(agent) and policy.max_extracted and own.completed_turns > self._turns_covered:
            self._turns_covered = own.completed_turns
            self._extractions[scope := trio.CancelScope()] = trio.Event()
            self._site.start_task(self._extract_safely, agent, scope)

    async def finish_extracting(self, agent: Agent) -> None:
        running = dict(self._extractions)
        try:
            with trio.move_on_after(memory_in(agent.state)[0].closing_wait_s):
                for ended in running.values():
                    await ended.wait()
        finally:
            for scope in running:
                scope.cancel()
        for ended in running.values():
            await ended.wait()

    async def _extract_safely(self, agent: Agent, scope: trio.CancelScope) -> None:
        try:
            with scope:
                async with self._extracting:
                    await self._extract(agent)
        except Exception:
            log_failure("Extracting memories")
        finally:
            self._extractions.pop(scope).set()

    async def _extract(self, agent: Agent) -> None:
        from fc_agent.features.memory.writing import conversation, extracted, extraction_call

        policy, talk = memory_in(agent.state)[0], conversation(agent.state.transcript.messages)
        known, _ = await trio.to_thread.run_sync(self.store.load)
        related = list(known.values())
        if len(related) > _MAX_LISTED:
            related = await trio.to_thread.run_sync(self.store.search, talk, _MAX_LISTED, policy.hops)
        reply = await call_model_aside(agent, extraction_call(talk, related, policy.max_extracted), Memory.name)
        if not isinstance(reply, Answer):
            return
        texts, secrets = {each.text for each in known.values()}, self._secrets(agent)
        new = {each.text: each for each in extracted(reply.message.text, secrets) if each.text not in texts}
        for entry in islice(new.values(), policy.max_extracted):
            await trio.to_thread.run_sync(partial(self.store.save, entry, replace=False))
            await tell_policy(agent, Memory.name, has_any=True)


async def extend(site: Site) -> Plugin | None:
    plugin = _Memory(site)
    if memory_files(plugin.folder):
        site.warnings.extend((await trio.to_thread.run_sync(plugin.store.load))[1])
    elif not site.is_stored:
        return None
    return plugin


def describe(agent: Agent) -> str:
    """For people: where the project's memories are, and what they say."""
    from fc_agent.features.memory.store import MemoryStore

    folder = memory_folder_of(agent)
    entries, warnings = MemoryStore(folder).load()
    count = {0: "No memories", 1: "1 memory"}.get(len(entries), f"{len(entries):,} memories")
    lines = [f"{count} in {folder}", *_listing(list(entries.values())), *warnings]
    if not memory_in(agent.state)[0].enabled:
        lines.insert(0, "Memory is off (memory.enabled, FC_AGENT_DISABLE_MEMORY): nothing is recalled or saved.")
    return clean_text("\n".join(lines))


async def before_leaving(agent: Agent) -> None:
    """Extract from the turns that no extraction has seen. Waits `memory.closing_wait_s` at most."""
    if (plugin := plugin_of(agent, _Memory)) and agent.status != "closed":
        plugin.start_extracting(agent)
        await plugin.finish_extracting(agent)


def _listing(entries: Sequence["Entry"]) -> list[str]:
    lines = [f"- {each.name} ({each.type}): {' '.join(each.text.split())[:100]}" for each in entries[:_MAX_LISTED]]
    return [*lines, f"... and {len(entries) - _MAX_LISTED:,} more"] if len(entries) > _MAX_LISTED else lines
