"""Runs a model's program in pydantic-monty. Each call that it makes goes back through the machine, like any other."""

import os
import signal
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic_monty as monty
import trio

from fc_agent.runtime.tool import ToolContext
from fc_core.jsonvalue import clean_json, clean_text
from fc_core.messages import ToolCall
from fc_core.outcomes import ABORTED, ToolDone
from fc_core.state import Slot

MAX_CALLS = 500
_LIMITS: monty.ResourceLimits = {
    "max_feed_duration_secs": 30,  # Of the program's own time: the clock stops while a tool runs.
    "max_total_sleep_secs": 60,
    "max_memory": 256 * 2**20,
    "max_suspensions": 4 * MAX_CALLS,
}
# Monty asks for these in each program's thread, and Python 3.11 shows them half filled to all but the first to ask.
sysconfig.get_config_vars()


class Program:
    def __init__(self, context: ToolContext, functions: Mapping[str, tuple[str, Mapping[str, str]]]) -> None:
        """`functions` maps each name in Python to its tool, and to the names of that tool's arguments."""
        self._call, self._functions = partial(context.session.call_tool, context.effect), functions
        self._printed = context.session.outputs.sink(context.call_id, context.max_chars)
        self._token = trio.lowlevel.current_trio_token()
        self._calls = 0
        self._has_printed = self._is_over = False
        self._worker: int | None = None

    async def run(self, code: str) -> ToolDone:
        try:
            # A limit of its own: the thread waits for calls that need the threads which trio shares out.
            last_line, is_error = await trio.to_thread.run_sync(
                self._interpret, code, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
        except trio.Cancelled:
            last_line, is_error = ABORTED, True
            if self._worker is not None:
                with suppress(OSError):
                    os.kill(self._worker, signal.SIGKILL)
        finally:
            self._is_over = True
        return self._printed.finish(last_line or ("" if self._has_printed else "[No output]"), is_error=is_error)

    def _interpret(self, code: str) -> tuple[str, bool]:
        """In a thread, since the interpreter blocks while it waits for a function."""
        lookup = {name: partial(self._function, name, *tool) for name, tool in self._functions.items()}
        try:
            with monty.Monty(max_processes=1) as pool, pool.checkout(limits=_LIMITS) as session:
                self._worker = session.worker_pid
                try:
                    self._in_trio(trio.from_thread.run_sync, lambda: None)  # Nothing starts after a cancel.
                    value = session.feed_run(code, external_lookup=lookup, print_callback=self._print)
                finally:
                    self._worker = None
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            return clean_text(error.display()), True
        except monty.MontyError as error:
            return clean_text(f"The program was stopped: {error}"), True
        return "" if value is None else clean_text(value if isinstance(value, str) else repr(value)), False

    def _print(self, stream: str, text: str) -> None:
        self._has_printed = True
        self._in_trio(trio.from_thread.run_sync, self._printed.write, text.encode(errors="replace"))

    def _function(self, name: str, tool: str, parameters: Mapping[str, str], /, *positional: Any, **named: Any) -> str:
        if len(positional) > len(parameters):
            raise TypeError(f"{name}() takes at most {len(parameters)} arguments")
        if (calls := self._calls + 1) > MAX_CALLS:
            raise RuntimeError(f"A program may make {MAX_CALLS} calls. Do the rest in another.")
        self._calls = calls
        arguments = dict(zip(parameters.values(), positional, strict=False))
        arguments |= {parameters.get(key, key): value for key, value in named.items()}
        slot: Slot | None = self._in_trio(trio.from_thread.run, self._call, ToolCall("", tool, clean_json(arguments)))
        if slot is None or slot.result is None:
            raise RuntimeError(ABORTED)
        output = slot.result.output if slot.amended is None else slot.amended
        if slot.result.is_error:
            raise RuntimeError(output)
        return output

    def _in_trio(self, run: Callable[..., Any], *arguments: Any) -> Any:
        def unless_over(function: Callable[..., Any], *rest: Any) -> Any:
            if self._is_over:
                raise RuntimeError(ABORTED)
            return function(*rest)

        try:
            return run(unless_over, *arguments, trio_token=self._token)
        except (trio.Cancelled, trio.RunFinishedError):
            raise RuntimeError(ABORTED) from None
