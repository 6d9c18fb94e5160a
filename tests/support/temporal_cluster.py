"""A real Temporal server on loopback, and `fc-agent worker` processes that share one home."""

import asyncio
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import trio

from fc_agent.base.homes import Homes
from fc_agent.storage.files import FileStore
from support.command import Command, wait_until

KEY = "sk-only-the-workers-know-this"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def ended_afterwards(process):
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def dev_server(folder, *options, port=None):
    program = os.environ.get("FC_AGENT_TEST_TEMPORAL") or shutil.which("temporal")
    if not program:
        pytest.skip("needs the temporal program on PATH, or its path in FC_AGENT_TEST_TEMPORAL")
    port, log = port or free_port(), folder / "server.log"
    argv = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port), *options]
    env = {"HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with log.open("w") as file, ended_afterwards(subprocess.Popen(argv, env=env, stdout=file, stderr=file)) as server:
        wait_until(lambda: server.poll() is not None or "Server:" in log.read_text())
        assert server.poll() is None, log.read_text()
        yield f"127.0.0.1:{port}"


class Cluster(ExitStack):
    def __init__(self, root, address):
        super().__init__()
        self.cli, self.address, self._root = Command(root), address, root
        self.homes = Homes.find(self.cli.env)

    def start_worker(self, queue="fc-agent", *options):
        log = self._root / f"worker-{len(list(self._root.glob('worker-*')))}.log"
        with log.open("w") as file:
            arguments = ("worker", "--address", self.address, "--queue", queue, *options)
            worker = self.cli.start(*arguments, env={"OPENAI_API_KEY": KEY}, stdout=file, stderr=file)
        self.enter_context(ended_afterwards(worker))
        wait_until(lambda: worker.poll() is not None or "Serving" in log.read_text())
        assert worker.poll() is None, log.read_text()
        return worker

    def submit_arguments(self, provider, workspace):
        route = ("--provider", "openai", "--model", "test", "--base-url", provider.url)
        return "submit", "--address", self.address, *route, "-C", workspace

    def follow(self, provider, workspace, *arguments):
        finished = self.cli(*self.submit_arguments(provider, workspace), "--follow", "--output", "jsonl", *arguments)
        assert provider.refused == []
        return finished

    def tell(self, session_id, *arguments):
        return self.cli("submit", "--address", self.address, "--resume", session_id, *arguments)

    def with_client(self, function):
        from fc_agent.hosts.temporal.client import connect

        async def run():
            return await asyncio.wait_for(function(await connect(self.address, None, self.homes)), 150)

        return asyncio.run(run())

    def histories(self, session_id):
        """Of each of the workflow's runs, oldest first, as the server holds them. Waits for its end."""

        async def fetch(client):
            await client.get_workflow_handle(session_id).result()
            found, run_id = [], None
            while run_id != "":
                found.insert(0, await client.get_workflow_handle(session_id, run_id=run_id).fetch_history())
                run_id = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
            return found

        return self.with_client(fetch)

    def events(self, session_id):
        _, records = trio.run(FileStore(self.homes.sessions).read, session_id)
        return [event for record in records for event in record.events]
