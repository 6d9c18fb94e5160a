"""`fc-agent run`: one turn, for a person or a script."""

import json
import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import trio
from attrs import evolve

from fc_agent.base.errors import SettingsError, StorageError, unwrap_or_raise
from fc_agent.base.homes import Homes
from fc_agent.cli.fast_start import ready
from fc_agent.cli.session_choice import SessionChoice
from fc_agent.features.commands import expanded
from fc_agent.harness.harness import harness_in, hurry_session_end, lifecycle_of
from fc_agent.harness.outside import Tape
from fc_agent.runtime.agent import Agent, session_of
from fc_agent.runtime.results import TurnResult
from fc_agent.runtime.setup import Approver, Asker, Setup, Surroundings
from fc_agent.runtime.updates import Frame, Live, Update
from fc_agent.views.calls import activity_line, call_preview, closing_lines
from fc_agent.views.json_views import event_view, exit_code, result_view
from fc_agent.views.notices import latest_cache_status
from fc_agent.views.printing import STDERR, STDOUT, Printer, json_line, text_line
from fc_agent.views.stdin import read_prompt
from fc_core.config import READ_ONLY_MODES
from fc_core.events import Answered
from fc_core.jsonvalue import JsonObject, clean_json
from fc_core.messages import Image, ToolCall, UserMessage
from fc_core.outcomes import Failed
from fc_core.policies import Approval
from fc_core.policies.gates.result import result_tool


class Witness(Protocol):
    """Stands between a turn and the person at the terminal, to record their answers or to replay them."""

    def approver(self, person: Approver | None) -> Approver | None: ...

    def asker(self, person: Asker | None) -> Asker | None: ...

    def watch(self, agent: Agent) -> None:
        """Called once the agent exists, before it gets the prompt."""


def run_command(
    given_prompt: str,
    settings: dict[str, Any],
    choice: SessionChoice,
    output: str,
    images: Sequence[str],
    run: Callable[[UserMessage, dict[str, Any], SessionChoice, str, Surroundings], int],
    output_schema: str | None = None,
) -> int:
    schema = None if output_schema is None else _schema_at(output_schema)
    prompt = UserMessage(read_prompt(given_prompt), tuple(map(image_at, images)), output_schema=schema)
    around = Surroundings(environ=dict(os.environ), homes=Homes.find(os.environ))
    headless = {"job_gate.headless": True} | ({"verify.always": True} if "verify.command" in settings else {})
    return run(prompt, settings | headless, choice, output, around)


def _schema_at(given: str) -> JsonObject:
    from fc_agent.runtime.shapes import shape_of_schema
    from fc_core.policies.arguments import validator_for

    try:  # Read as bytes, from which json tells the encoding.
        schema: JsonObject = clean_json(json.loads(Path(os.path.expanduser(given)).read_bytes()))
        if not isinstance(schema, dict):
            raise ValueError("it must hold a JSON object")
        shape_of_schema(schema)
        unwrap_or_raise(validator_for(result_tool(schema).parameters), ValueError)
    except (OSError, ValueError, RecursionError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise SettingsError(
            f"--output-schema needs a file with a JSON Schema, and {given} is not one: {why}."
        ) from None
    return schema


def image_at(path: str) -> Image:
    from fc_agent.workspace.images import UnusableImage, load_image

    try:
        return load_image(Path(os.path.expanduser(path)))
    except UnusableImage as error:
        raise SettingsError(str(error)) from None


def run_turn(
    prompt: UserMessage,
    settings: dict[str, Any],
    choice: SessionChoice,
    output: str,
    around: Surroundings,
    witness: Witness | None = None,
    *,
    tape: Tape | None = None,
    followups: Sequence[UserMessage] = (),
) -> int:
    """Each of a replay's `followups` gets a turn of its own, and the last turn gives the result."""
    with Printer() as printer:
        turn = _Turn(printer, output, witness, tape, followups)
        result = trio.run(turn.run, prompt, settings, choice, around, restrict_keyboard_interrupt_to_checkpoints=True)
        is_typed = (followups[-1] if followups else prompt).output_schema is not None
        if output != "text":
            printer.put(STDOUT, json_line(result_view(result, is_typed=is_typed)))
        elif is_typed:
            if result.stop_reason == "completed":
                printer.put(STDOUT, text_line(json.dumps(result.output)))
        elif result.text and result.error is None and result is not turn.printed:
            printer.put(STDOUT, text_line(result.text.rstrip("\n")))
        for line in closing_lines(result):
            printer.note(line)
    if result.stop_reason == "aborted" and turn.signal:
        return 128 + turn.signal
    return exit_code(result) or int(printer.lost_stdout)


class _Turn:
    def __init__(
        self,
        printer: Printer,
        output: str,
        witness: Witness | None,
        tape: Tape | None,
        followups: Sequence[UserMessage],
    ) -> None:
        self.signal = 0
        """The number of the first signal that arrived."""
        self.printed: TurnResult | None = None
        """A result whose text is on stdout already, because it was a plan that the person was asked about."""
        self._tape, self._followups = tape, followups
        self._printer, self._output, self._witness = printer, output, witness
        self._agent: Agent | None = None
        self._between_turns = trio.CancelScope()

    async def run(
        self, prompt: UserMessage, settings: dict[str, Any], choice: SessionChoice, around: Surroundings
    ) -> TurnResult:
        source = _answers_source()
        approve = None if source is None else partial(self._approve, source)
        ask = None if source is None else partial(self._ask, source)
        common = Setup(session_id="", cwd=Path(), approve=approve, ask=ask)
        if self._witness is not None:
            common.approve, common.ask = self._witness.approver(approve), self._witness.asker(ask)
        result = None
        with trio.open_signal_receiver(*stop_signals()) as signals:
            async with harness_in(
                around, common, choice.store(settings, around.homes, around.environ), tape=self._tape
            ) as harness:
                starting = trio.CancelScope()
                lifecycle_of(harness).start_task(self._abort_on, signals, starting)
                try:
                    with starting:
                        self._agent = await choice.start(harness, settings)
                    if self._agent is not None and not self.signal:
                        self._warn(self._agent, settings)
                        result = await self._converse(self._agent, prompt)
                except StorageError as error:
                    failure = Failed("storage", str(error))
                    result = TurnResult(session_id=self._session_id, stop_reason="error", error=failure)
        return result or TurnResult(session_id=self._session_id, stop_reason="aborted")

    async def _approve(self, source: int, call: ToolCall, reason: str) -> Approval:
        from fc_agent.cli.run_questions import ask_approval

        assert self._agent is not None
        preview = call_preview(session_of(self._agent).tools, call, self._agent.cwd)
        return await ask_approval(source, self._printer, preview, reason)

    async def _ask(self, source: int, question: str, options: tuple[str, ...]) -> str | None:
        from fc_agent.cli.run_questions import ask_choice

        return await ask_choice(source, self._printer, question, options)

    @property
    def _session_id(self) -> str:
        return self._agent.session_id if self._agent else ""

    def _warn(self, agent: Agent, settings: dict[str, Any]) -> None:
        warnings = list(agent.warnings)
        if settings.get("verify.always") and (mode := agent.state.config.mode) in READ_ONLY_MODES:
            warnings.append(f"--verify is not run in {mode} mode, which changes nothing. To run it, use --mode auto.")
        for warning in warnings:
            self._printer.note(f"fc-agent: warning: {warning}")

    async def _converse(self, agent: Agent, prompt: UserMessage) -> TurnResult:
        numbers, context = count(agent.state.seq + 1), session_of(agent).context

        def show(update: Update) -> None:
            if self._output == "jsonl" and not isinstance(update, Live):
                view = event_view(next(numbers), update)
                if isinstance(update, Answered):
                    view["cache"] = latest_cache_status(agent.state)
                self._printer.put(STDOUT, json_line(view))
            if (self._output == "text" or isinstance(update, Frame)) and (line := activity_line(context.tools, update)):
                self._printer.note(line)

        context.watch(show)
        if self._witness is not None:
            self._witness.watch(agent)
        ready()
        if prompt.text.startswith("/") and self._witness is None:  # A replay's prompts are as they were sent.
            with self._between_turns:
                prompt = evolve(prompt, text=await expanded(context, prompt.text))
            if self.signal:
                return TurnResult(session_id=agent.session_id, stop_reason="aborted")
        result = await agent.run(prompt)
        for followup in self._followups:
            if not self.signal:
                self._printer.put(STDOUT, text_line(result.text.rstrip("\n")))
                result = await agent.run(followup)
        is_conversation = self._output == "text" and prompt.output_schema is None and self._witness is None
        # Whoever sends a plan to a file or a pipe wants only the plan, and no offer to carry it out.
        if is_conversation and self._tape is None and all(map(os.isatty, (0, STDOUT, STDERR))):
            return await self._follow_plan(agent, result)
        return result

    async def _follow_plan(self, agent: Agent, result: TurnResult) -> TurnResult:
        from fc_agent.cli.answers import ends_with_plan
        from fc_agent.cli.run_questions import ask_after_plan

        while ends_with_plan(result.stop_reason, agent) and not self.signal:
            self._printer.put(STDOUT, text_line(result.text.rstrip("\n")))
            self.printed = result
            with trio.CancelScope() as self._between_turns:
                mode, words = await ask_after_plan(0, self._printer)
            if self.signal or not words:
                break
            if mode:
                await agent.configure({"mode": mode})
            result = await agent.run(words)
        return result

    async def _abort_on(self, signals: AsyncIterator[int], starting: trio.CancelScope) -> None:
        async for number in signals:
            if self._agent is not None and not self.signal:
                hurry_session_end(self._agent)
            self.signal = self.signal or number
            starting.cancel()
            self._between_turns.cancel()
            if self._agent is not None:
                self._agent.cancel()


def _answers_source() -> int | None:
    """The descriptor from which answers can be read, or None if nobody would see the question."""
    if not os.isatty(STDERR):
        return None
    if os.isatty(0):
        return 0
    try:
        return os.open("/dev/tty", os.O_RDONLY)
    except OSError:
        return None


def stop_signals() -> list[signal.Signals]:
    """Under nohup a hang-up stays ignored."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hang_up]
