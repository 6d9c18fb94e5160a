"""Performs effects. A policy's request goes to the plugin that handles its class."""

import inspect
import time

import trio
from attrs import frozen

from fc_agent.runtime.driver import Running, Work
from fc_agent.runtime.pipeline import run_call
from fc_agent.runtime.plugin import LISTENABLE
from fc_agent.runtime.session import LiveSession
from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.outcomes import Done, Failed
from fc_core.payloads import Reply, Request
from fc_core.policies import AskUser, CallModel, RunCheck, UserSaid
from fc_core.policies.hooks import RunHooks
from fc_core.policies.listeners import CallListener, Heard
from fc_core.serde import storable


@frozen
class RunTask(Request):
    """The host's own maintenance function."""

    type = "maintenance/host_task"


async def handle(session: LiveSession, work: Work, running: Running) -> Reply:
    match work:
        case CallProvider():
            outcome = await session.complete(work.request, running, visible=True)
            await session.reload_settings()  # So that the answer's calls are judged by what was saved meanwhile.
            return outcome
        case Dispatch():
            done = await run_call(session, work, running)
            await session.outputs.save()
            return done
        case Sleep():
            await trio.sleep(0 if _is_instant(session) else work.seconds)
            return Done()
        case Perform(request=RunHooks() | RunCheck()) if session.driver.state.config.profile != "bare":
            async with session.context.mutations.watching():
                return await _perform(session, work.request, running)
        case Perform():
            return await _perform(session, work.request, running)


def _is_instant(session: LiveSession) -> bool:
    """Whether the provider only plays a part, as in a test, so that waiting for it would gain nothing."""
    route = session.driver.state.route
    provider = session.assembly.providers.get(route.provider) if route else None
    return provider is not None and getattr(inspect.unwrap(provider), "is_instant", False) is True


async def _perform(session: LiveSession, request: Request, running: Running) -> Reply:
    match request:
        case CallModel():
            return await session.complete_aside(request, running)
        case AskUser():
            return UserSaid(await session.context.ask_user(request.question, request.options))
        case CallListener():
            plugin = next(each for each in reversed(session.plugins) if each.name == request.plugin)
            at = LISTENABLE[request.checkpoint](session.driver.state, time.time(), request.call_id)
            said = await getattr(plugin, request.checkpoint)(at, session.agent)
            return storable(Heard(said if isinstance(said, tuple) else () if said is None else (said,)))
        case RunTask() if session.maintenance_task:
            await session.maintenance_task()
            return Done()
        case _:
            return await _ask_plugins(session, request, running)


async def _ask_plugins(session: LiveSession, request: Request, running: Running) -> Reply:
    for plugin in reversed(session.plugins):
        if handler := plugin.request_handlers.get(type(request)):
            return _checked(await handler(request, session.context, running), f"A handler of {plugin.name}")
    for plugin in session.plugins:
        if (reply := await plugin.perform(request, session.agent)) is not None:
            return _checked(reply, f"{plugin.name}.perform")
    return Failed("internal", f"No plugin performs {request.type!r}.")


def _checked(reply: object, who: str) -> Reply:
    if not isinstance(reply, Reply):
        raise TypeError(f"{who} must return a Reply, not {type(reply).__name__}")
    return storable(reply)
