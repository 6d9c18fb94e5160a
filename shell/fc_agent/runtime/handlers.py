"""Performs effects: one function for each kind of work."""

import inspect
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import evolve, frozen

from fc_agent.features.hooks import run_hooks
from fc_agent.features.permissions import approve_call, inspect_call
from fc_agent.features.subagents.child import run_for_policy
from fc_agent.features.verify import run_check
from fc_agent.providers.base import Attempt
from fc_agent.runtime.driver import Running, Work
from fc_agent.runtime.pipeline import run_call
from fc_agent.runtime.plugin import LISTENABLE
from fc_agent.runtime.reloading import reload_rules
from fc_agent.runtime.session import Services
from fc_core.config import ModelRequest
from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.jsonvalue import clean_text
from fc_core.outcomes import Answer, Done, Failed
from fc_core.payloads import Reply, Request
from fc_core.policies import Approve, Inspect
from fc_core.policies.gates.verify import RunCheck
from fc_core.policies.hooks import RunHooks
from fc_core.policies.listeners import CallListener, Heard
from fc_core.policies.requests import AskUser, CallModel, RunSubagent, UserSaid
from fc_core.serde import storable


@frozen
class RunTask(Request):
    """The host's own maintenance function."""

    type = "maintenance/host_task"


async def handle(services: Services, work: Work, running: Running) -> Reply:
    match work:
        case CallProvider():
            outcome = await call_provider(services, work.request, running, visible=True)
            await reload_rules(services)  # While there are no rules, `danger` mode inspects no call.
            return outcome
        case Dispatch():
            return await run_call(services, work, running)
        case Sleep():
            await trio.sleep(work.seconds)
            return Done()
        case Perform():
            return await _perform(services, work.request, running)


async def call_provider(services: Services, request: ModelRequest, running: Running, visible: bool) -> Answer | Failed:
    attempt, route = Attempt(services.observers.show if visible else lambda kind, text: None), request.header.route
    running.if_aborted = attempt.interrupted
    try:
        if (custom := services.assembly.providers.get(route.provider)) is None:
            return await services.http.complete(request, attempt, services.assembly.settings.options)
        outcome = await custom(request, attempt)
        if not isinstance(outcome, Answer | Failed):
            raise TypeError(f"a provider must return Answer or Failed, not {type(outcome).__name__}")
        if isinstance(outcome, Answer) and not outcome.message.origin:
            outcome = evolve(outcome, message=evolve(outcome.message, origin=route.key))
        return storable(outcome)
    finally:
        running.usage = attempt.usage


async def _perform(services: Services, request: Request, running: Running) -> Reply:
    if built_in := _BUILT_IN.get(type(request)):
        return await built_in(services, request, running)
    for plugin in services.setup.plugins:
        if (reply := await plugin.perform(request, services.agent)) is not None:
            if not isinstance(reply, Reply):
                raise TypeError(f"{plugin.name}.perform must return a Reply or None, not {type(reply).__name__}")
            return storable(reply)
    return Failed("internal", f"No plugin performs {request.type!r}.")


async def _ask_user(services: Services, request: AskUser, running: Running) -> Reply:
    asked = services.setup.ask and services.setup.ask(request.question, request.options)
    answer = await asked if inspect.isawaitable(asked) else asked
    return UserSaid(None if answer is None else clean_text(str(answer)))


async def _call_listener(services: Services, request: CallListener, running: Running) -> Reply:
    plugin = next(plugin for plugin in services.setup.plugins if plugin.name == request.plugin)
    at = LISTENABLE[request.checkpoint](services.agent.state, time.time(), request.call_id)
    said = await getattr(plugin, request.checkpoint)(at, services.agent)
    return storable(Heard(said if isinstance(said, tuple) else () if said is None else (said,)))


async def call_model(services: Services, request: CallModel, running: Running) -> Reply:
    with trio.move_on_after(request.timeout_s or math.inf):
        return await call_provider(services, request.request(services.agent.state), running, visible=False)
    return Failed("timeout", f"No answer came within {request.timeout_s:g} s.")


async def _run_task(services: Services, request: RunTask, running: Running) -> Reply:
    await services.task()
    return Done()


_BUILT_IN: dict[type, Callable[[Services, Any, Running], Awaitable[Reply]]] = {
    Inspect: inspect_call,
    Approve: approve_call,
    CallListener: _call_listener,
    CallModel: call_model,
    RunSubagent: run_for_policy,
    AskUser: _ask_user,
    RunCheck: run_check,
    RunHooks: run_hooks,
    RunTask: _run_task,
}
