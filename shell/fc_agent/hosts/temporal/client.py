"""Connecting to Temporal, and talking to a session's workflow."""

import asyncio
import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cache
from hashlib import sha256
from pathlib import Path

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, RPCStatusCode

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SessionError, SettingsError, StorageError
from fc_agent.base.homes import Homes
from fc_agent.hosts.temporal.messages import WORKFLOW, Session, Start
from fc_core.inputs import Input, Send
from fc_core.serde import to_json

_CONNECTION_LOST = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
)


@cache
def _runtime() -> Runtime:
    """The SDK would otherwise log to stdout, in the middle of the answer."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"), forwarding)))


async def connect(address: str | None, namespace: str | None, homes: Homes) -> Client:
    """What is not given, such as TLS and an API key, comes from Temporal's own variables and profile."""
    config = ClientConfig.load_client_connect_config()
    config["target_host"] = address = address or config.get("target_host") or "127.0.0.1:7233"
    config["namespace"] = namespace or config.get("namespace") or "default"
    converter = replace(DataConverter.default, payload_codec=ClaimCheck(homes.data / "payloads"))
    try:
        return await Client.connect(**config, data_converter=converter, runtime=_runtime())
    except (RuntimeError, ValueError) as error:
        raise SettingsError(
            f"No Temporal server answers at {address}. Name one with --address, or start one with: "
            f"temporal server start-dev ({str(error)[:200]})"
        ) from None


async def is_unserved(client: Client, queue: str) -> bool:
    """No worker has asked the queue for work lately. False if the server will not say."""
    kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
    )
    try:
        return not (await client.workflow_service.describe_task_queue(request)).pollers
    except RPCError:
        return False


class Remote:
    """A session, whether or not its workflow is running."""

    def __init__(self, client: Client, session_id: str) -> None:
        self._client, self._handle = client, client.get_workflow_handle(session_id)

    async def send(self, message: Send, session: Session, queue: str) -> None:
        """Starts the workflow unless it is running, in one step, so that no message falls between two runs."""
        with self._explained():
            await self._client.start_workflow(
                WORKFLOW,
                Start(session),
                id=session.id,
                task_queue=queue,
                task_timeout=timedelta(seconds=min(session.heartbeat_s, 60)),
                start_signal="post",
                start_signal_args=[to_json(message)],
            )

    async def post(self, given: Input) -> None:
        with self._explained():
            await self._handle.signal("post", to_json(given))

    async def approve(self, call_id: str, answer: str, reason: str) -> None:
        with self._explained():
            await self._handle.execute_update("approve", args=[call_id, answer, reason])

    async def is_running(self) -> bool:
        with self._explained():
            try:
                status = (await self._handle.describe()).status
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    return False
                raise
        return status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)

    async def wait(self, note: Callable[[str], None]) -> None:
        """Until the workflow ends. Raises if it fails. It outlasts a restart of the server, as the workflow does."""
        told_at = -math.inf
        with self._explained():
            while True:
                try:
                    await self._handle.result()
                    return
                except RPCError as error:
                    if error.status not in _CONNECTION_LOST:
                        raise
                if time.monotonic() - told_at > 60:
                    told_at = time.monotonic()
                    note("fc-agent: the Temporal server does not answer. The session is kept; reconnecting.")
                await asyncio.sleep(1)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (WorkflowFailureError, WorkflowUpdateFailedError) as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            raise SessionError(getattr(cause, "message", str(cause))) from None
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
                raise SessionError(f"The session {self._handle.id} is not running on this Temporal server.") from None
            raise SessionError(f"Temporal refused: {error.message}") from None


MAX_INLINE_BYTES = 4096
_ENCODING = b"fc-agent/claim-check"


class ClaimCheck(PayloadCodec):
    """A large payload goes to a file in the shared folder, and Temporal keeps only its digest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await asyncio.to_thread(self._check_in, each) if each.ByteSize() > MAX_INLINE_BYTES else each
            for each in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await asyncio.to_thread(self._claim, each) if each.metadata.get("encoding") == _ENCODING else each
            for each in payloads
        ]

    def _check_in(self, payload: Payload) -> Payload:
        data = payload.SerializeToString(deterministic=True)
        name = sha256(data).hexdigest()
        try:
            os.utime(self._folder / name)  # Its age is that of its last use, so that old files can be deleted.
        except FileNotFoundError:
            write_privately(self._folder / name, data)
        return Payload(metadata={"encoding": _ENCODING}, data=name.encode())

    def _claim(self, check: Payload) -> Payload:
        name = check.data.decode(errors="replace")
        path = self._folder / name
        if not re.fullmatch(r"[0-9a-f]{64}", name) or not path.is_file():
            raise StorageError(f"The payload {path} is missing. Give every worker and client the same FC_AGENT_HOME.")
        if sha256(data := path.read_bytes()).hexdigest() != name:
            raise StorageError(f"The payload {path} is damaged. Restore it from a backup.")
        return Payload.FromString(data)
