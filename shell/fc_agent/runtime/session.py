"""What an agent's effect handlers work with."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from fc_agent.features import hooks
from fc_agent.harness.assembly import Assembly, Setup, Surroundings
from fc_agent.providers.keys import secret_values
from fc_agent.runtime.updates import Frame, Observers
from fc_agent.storage.outputs import OutputStore
from fc_agent.storage.undo import UndoLog
from fc_agent.workspace.ledger import FileLedger
from fc_agent.workspace.processes import command_environment
from fc_core.events import Event, ToolFinished
from fc_core.messages import ToolCall
from fc_core.policies import Approval

if TYPE_CHECKING:
    from fc_agent.features.jobs import Jobs
    from fc_agent.harness.harness import Harness
    from fc_agent.providers.transport import HttpProvider
    from fc_agent.runtime.agent import Agent
    from fc_agent.workspace.mutations import MutationTracker
    from fc_agent.workspace.sandbox import Sandbox


class Services:
    """One for each agent. Whatever is costly is made on first use."""

    agent: "Agent"
    harness: "Harness"
    closing: AsyncExitStack
    task: Callable[[], Awaitable[None]]
    """What `run_maintenance` was last given."""

    def __init__(self, setup: Setup, assembly: Assembly, around: Surroundings, directory: Path | None) -> None:
        self.setup, self.assembly, self.around = setup, assembly, around
        self.directory = directory
        self.observers = Observers()
        self.ledger = FileLedger()
        self.nested_calls = trio.Lock()
        self.ending_session = trio.CancelScope()
        self.undo = UndoLog(directory)
        self.outputs = OutputStore(directory and directory / "outputs")
        self._results: dict[str, str] = {}
        self.outputs.fallback = self._results.get
        self.outputs.can_page = lambda: "output" in self.assembly.tools

    @cached_property
    def http(self) -> "HttpProvider":
        from fc_agent.providers.transport import HttpProvider

        return HttpProvider(self.around.connections, self.around.environ)

    @cached_property
    def mutations(self) -> "MutationTracker":
        from fc_agent.workspace.mutations import MutationTracker

        return MutationTracker(self.setup.cwd)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return secret_values(self.assembly.settings.options, self.around.environ)

    @cached_property
    def command_env(self) -> dict[str, str]:
        return command_environment(self.around.environ, self.keys)

    @cached_property
    def jobs(self) -> "Jobs":
        from fc_agent.features.jobs import Jobs

        return Jobs(self)

    @cached_property
    def _sandbox(self) -> "Sandbox":
        from fc_agent.workspace.sandbox import Sandbox

        return Sandbox(self.setup.cwd, self.around.homes, self.around.environ)

    async def has_sandbox(self) -> bool:
        from fc_agent.workspace.sandbox import why_unavailable

        return self.assembly.settings.options.sandbox.enabled and not await why_unavailable(self._sandbox.bwrap)

    def sandboxed(self, argv: Sequence[str], notes: list[str]) -> AbstractContextManager[list[str]]:
        """Needs `has_sandbox`. What the sandbox had to undo is told to the user, and added to `notes`."""

        def tell(line: str) -> None:
            self.notify(line)
            notes.append(f"[Sandbox: {line}]")

        return self._sandbox.around(argv, self.assembly.settings.options.sandbox, tell)

    async def end_jobs(self) -> None:
        if "jobs" in vars(self):
            await self.jobs.aclose()

    async def before_approval(self, call: ToolCall, reason: str) -> Approval | None:
        """An answer that saves asking a person."""
        return await hooks.before_approval(self, call, reason)

    def notify(self, text: str) -> None:
        self.observers.publish(Frame("notice", text))

    def remember(self, events: Iterable[Event]) -> None:
        """Fed with past events on resume and with new ones as they happen, so that both leave the same knowledge."""
        for event in events:
            if isinstance(event, ToolFinished):
                self.ledger.record(event.name, event.files)
                self._results[event.id] = event.output

    def close(self) -> None:
        self.outputs.close()
        if "_sandbox" in vars(self):
            self._sandbox.close()
        self.undo.close()
