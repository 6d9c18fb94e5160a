"""One turn at a time, for code that is not async. Each call opens a harness of its own."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import trio

from fc_agent.harness.harness import open_harness
from fc_agent.harness.outside import Tape
from fc_agent.providers.base import Provider
from fc_agent.runtime.approvals import DEFER, Defer
from fc_agent.runtime.plugin import Plugin
from fc_agent.runtime.results import Output, TurnResult
from fc_agent.runtime.setup import Approver, Asker
from fc_agent.runtime.tool import Tool
from fc_agent.storage.base import Store
from fc_core.messages import UserMessage
from fc_core.policies import Approval
from fc_core.policy import Policy


def run(
    prompt: str | UserMessage,
    cwd: str | Path = ".",
    *,
    settings: Mapping[str, Any] | None = None,
    tools: Sequence[Tool] = (),
    policies: Sequence[Policy[Any]] = (),
    plugins: Sequence[Plugin] = (),
    providers: Mapping[str, Provider] | None = None,
    store: Store | None = None,
    approve: Approver | None = None,
    ask: Asker | None = None,
    environ: Mapping[str, str] | None = None,
    cassette: Tape | None = None,
    output_type: type[Output] | None = None,
    deps: object = None,
) -> TurnResult[Output]:
    """One turn in a new session, from code that is not async. The arguments mean what they do in `open_harness`."""
    opening = partial(open_harness, settings, tools=tools, policies=policies, plugins=plugins, providers=providers)

    async def one_turn() -> TurnResult:
        async with opening(store=store, approve=approve, ask=ask, environ=environ, cassette=cassette) as harness:
            agent = await harness.create(cwd, settings={"job_gate.headless": True})
            return await agent.run(prompt, output_type=output_type, deps=deps)

    # Ctrl-C must reach the caller's task, never the driver in the middle of a transition.
    return trio.run(one_turn, restrict_keyboard_interrupt_to_checkpoints=True)


def answer(
    session_id: str,
    call_id: str,
    approval: bool | Approval | Defer,
    *,
    settings: Mapping[str, Any] | None = None,
    tools: Sequence[Tool] = (),
    policies: Sequence[Policy[Any]] = (),
    plugins: Sequence[Plugin] = (),
    providers: Mapping[str, Provider] | None = None,
    store: Store | None = None,
    approve: Approver | None = DEFER,
    ask: Asker | None = None,
    environ: Mapping[str, str] | None = None,
    cassette: Tape | None = None,
    output_type: type[Output] | None = None,
    deps: object = None,
) -> TurnResult[Output]:
    """Go on with a turn that `run` left `waiting`, from code that is not async. Pass the parts that `run` had."""
    opening = partial(open_harness, settings, tools=tools, policies=policies, plugins=plugins, providers=providers)

    async def rest_of_turn() -> TurnResult:
        async with opening(store=store, approve=approve, ask=ask, environ=environ, cassette=cassette) as harness:
            return await (await harness.resume(session_id)).answer(
                call_id, approval, output_type=output_type, deps=deps
            )

    return trio.run(rest_of_turn, restrict_keyboard_interrupt_to_checkpoints=True)
