"""JSON-RPC 2.0, one message a line. The protocol's own package has connections for asyncio only."""

import json
import logging
import os
import select
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import Any, TypeAlias

import orjson
import trio
from acp.exceptions import RequestError
from pydantic import BaseModel, ValidationError

from fc_agent.base.errors import AgentError, MissingKey, NoSuchSession
from fc_agent.views.printing import json_line

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
FAILED, NOT_FOUND, AUTH_REQUIRED = -32603, -32002, -32000
MAX_LINE_BYTES = 128 * 2**20
"""Room for the largest image that the agent takes, in base64."""

Method: TypeAlias = Callable[[Any], Awaitable[BaseModel] | BaseModel | None]
"""Called in the order of arrival, so a cancel never overtakes its prompt. What it leaves to await runs concurrently."""
_Id: TypeAlias = str | int | float | None


class Peer:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        """`write` must not block."""
        self._write = write
        self._ids = count(1)
        self._waiting: dict[_Id, trio.MemorySendChannel[Any]] = {}

    def notify(self, method: str, params: BaseModel) -> None:
        self._send(method=method, params=_on_the_wire(params))

    async def request(self, method: str, params: BaseModel) -> Any:
        """The result, or None if the other side answered with an error."""
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[Any](1)
        try:
            self._send(id=number, method=method, params=_on_the_wire(params))
            return await answers.receive()
        finally:
            self._waiting.pop(number, None)

    async def listen(self, source: int, methods: Mapping[str, Method], tasks: trio.Nursery) -> None:
        """Until the end of input."""
        line = bytearray()
        while chunk := await trio.to_thread.run_sync(_read, source, abandon_on_cancel=True):
            for number, piece in enumerate(chunk.split(b"\n")):
                if number:
                    self._receive(line, methods, tasks)
                    line.clear()
                if len(line) <= MAX_LINE_BYTES:
                    line += piece
        self._receive(line, methods, tasks)

    def _receive(self, line: bytearray, methods: Mapping[str, Method], tasks: trio.Nursery) -> None:
        if not line or line.isspace():
            return
        try:
            message = _parsed(line)
        except RequestError as error:
            self._send(id=None, error=error.to_error_obj())
            return
        if "method" not in message and ("result" in message or "error" in message):
            if waiter := self._waiting.pop(message.get("id"), None):
                waiter.send_nowait(message.get("result"))
        elif message.get("jsonrpc") != "2.0" or not isinstance(message.get("method"), str):
            invalid = RequestError(INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and the name of a "method".')
            self._send(id=message.get("id"), error=invalid.to_error_obj())
        else:
            self._dispatch(message, methods, tasks)

    def _dispatch(self, request: dict[str, Any], methods: Mapping[str, Method], tasks: trio.Nursery) -> None:
        try:
            if request["method"] not in methods:
                raise RequestError(NO_SUCH_METHOD, f"There is no method {request['method']!r}.")
            outcome = methods[request["method"]](request.get("params", {}))
        except Exception as error:
            self._answer(request, error)
            return
        if isinstance(outcome, Awaitable):
            tasks.start_soon(self._finish, request, outcome)
        else:
            self._answer(request, outcome)

    async def _finish(self, request: dict[str, Any], outcome: Awaitable[BaseModel]) -> None:
        try:
            self._answer(request, await outcome)
        except Exception as error:
            self._answer(request, error)

    def _answer(self, request: dict[str, Any], outcome: BaseModel | Exception | None) -> None:
        if "id" not in request:
            return
        if isinstance(outcome, Exception):
            self._send(id=request["id"], error=_as_request_error(outcome).to_error_obj())
        else:
            self._send(id=request["id"], result=None if outcome is None else _on_the_wire(outcome))

    def _send(self, **message: Any) -> None:
        self._write(json_line({"jsonrpc": "2.0", **message}))


def _read(source: int) -> bytes:
    while True:
        try:
            return os.read(source, 2**18)
        except BlockingIOError:
            select.select([source], [], [])
        except OSError:
            return b""


def _parsed(line: bytearray) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise RequestError(INVALID_REQUEST, f"The line is over {MAX_LINE_BYTES >> 20} MiB. Attach less.")
    try:
        try:
            message = orjson.loads(line)
        except ValueError:  # An editor written in JavaScript sends half an emoji where a selection cuts one.
            lenient = json.loads(line.decode("utf-8-sig", "replace"))
            message = orjson.loads(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise RequestError(PARSE_ERROR, f"The line is not JSON: {error}.") from None
    if not isinstance(message, dict) or not isinstance(message.get("id"), _Id):
        raise RequestError(INVALID_REQUEST, 'Send one object a line, with a string or a number as its "id".')
    return message


def _on_the_wire(model: BaseModel) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _as_request_error(error: Exception) -> RequestError:
    match error:
        case RequestError():
            return error
        case ValidationError():  # Its own text would quote the values, which may be tokens.
            flaws = [f"{'.'.join(map(str, each['loc'])) or 'params'}: {each['msg']}" for each in error.errors()[:5]]
            return RequestError(INVALID_PARAMS, f"Invalid parameters. {'; '.join(flaws)}.")
        case MissingKey():
            return RequestError(AUTH_REQUIRED, str(error))
        case AgentError():
            message = str(error).encode(errors="replace").decode()
            return RequestError(NOT_FOUND if isinstance(error, NoSuchSession) else FAILED, message)
        case _:
            logging.getLogger("fc_agent").error("A request failed.", exc_info=error)
            return RequestError(FAILED, f"Internal error: {error!a}. The agent's stderr has the details.")
