"""What one bare agent costs among 100 and among 10,000: python tests/bench/fleet.py [OPTION...] [COUNT...]

All are created at once, and then all take a turn at once: two tool calls, one after the other, and an answer.
"""

import argparse
import gc
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import trio

from fc_agent import FileStore, open_harness, tool
from fc_core.messages import AssistantMessage, Text, ToolCall
from fc_core.outcomes import Answer

CALLS = 2
TICK_S = 0.005


@tool(read_only=True)
async def look_up(order: int) -> str:
    """Gives the state of an order."""
    return f"Order {order} has been shipped."


async def model(request, attempt):
    await trio.sleep(0.05)
    done = sum(isinstance(each, AssistantMessage) for each in request.messages) % (CALLS + 1)
    if done < CALLS:
        return Answer(
            AssistantMessage((ToolCall(f"c{len(request.messages)}", "look_up", {"order": done}),)), "tool_calls"
        )
    return Answer(AssistantMessage((Text("Both are shipped."),)))


def serve(ports):
    """The same model over Chat Completions, in a process of its own."""

    async def answer(stream):
        pending = b""
        async for data in stream:
            pending += data
            if not pending.endswith(b"}"):
                continue
            done, pending = pending.count(b'"role":"assistant"'), b""
            function = {"name": "look_up", "arguments": json.dumps({"order": done})}
            calls = {"tool_calls": [{"index": 0, "id": f"c{done}", "type": "function", "function": function}]}
            delta, finish = (calls, "tool_calls") if done < CALLS else ({"content": "Both are shipped."}, "stop")
            event = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
            body = f"data: {event}\n\ndata: [DONE]\n\n".encode()
            await trio.sleep(0.05)
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(body)
            await stream.send_all(head + body)

    async def main():
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        ports.put(listener.socket.getsockname()[1])
        await trio.serve_listeners(answer, [listener])

    trio.run(main)


def resident_kb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1000


class Collections:
    """The processor time that Python's garbage collector spends."""

    def __init__(self):
        self.seconds = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase, info):
        self.seconds += time.thread_time() * (1 if phase == "stop" else -1)


async def at_once(job, count, collections):
    """The processor time for each, and the most that the event loop spent between two ticks of a timer."""
    stall = own_stall = 0.0

    async def tick():
        nonlocal stall, own_stall
        while True:
            began, collected = time.thread_time(), collections.seconds
            await trio.sleep(TICK_S)
            gap = time.thread_time() - began
            stall, own_stall = max(stall, gap), max(own_stall, gap - collections.seconds + collected)

    async with trio.open_nursery() as timer:
        timer.start_soon(tick)
        await trio.sleep(TICK_S)
        began, collected = time.process_time(), collections.seconds
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(job, number)
                if number % 100 == 99:  # Or starting the tasks would be a stall of this script's own.
                    await trio.lowlevel.checkpoint()
        spent, collected = time.process_time() - began, collections.seconds - collected
        await trio.sleep(2 * TICK_S)
        timer.cancel_scope.cancel()
    return (
        f"  {job.__name__:<7}{spent * 1000 / count:5.2f} ms each, longest stall {stall * 1000:5.0f} ms; without the "
        f"collector {(spent - collected) * 1000 / count:5.2f} ms and {own_stall * 1000:.0f} ms"
    )


async def measure(count, root, has_store, port):
    route = {"base_url": f"http://127.0.0.1:{port}/v1"} if port else {"provider": "bench"}
    async with open_harness(
        {"profile": "bare", "model": "bench", **route},
        store=FileStore(root / "sessions") if has_store else None,
        environ={"HOME": str(root), "FC_AGENT_HOME": str(root / "home")},
        providers={"bench": model},
        tools=[look_up],
    ) as harness:
        agents = {}

        async def create(number):
            agents[number] = await harness.create(root)

        async def turn(number):
            result = await agents[number].run("Where are my orders?")
            assert (result.stop_reason, result.text) == ("completed", "Both are shipped."), result

        async def close(number):
            await agents.pop(number).aclose()

        collections = Collections()
        for warm_up in (create, turn, close):
            await at_once(warm_up, 3, collections)
        gc.collect()
        before = resident_kb()
        print(f"{count:,} agents")
        for job in (create, turn):
            print(await at_once(job, count, collections), flush=True)
        print(f"  memory {(resident_kb() - before) / count:.0f} kB each")
        print(await at_once(close, count, collections), flush=True)


def run(*arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    trio.run(measure, *arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[100, 10_000])
    parser.add_argument("--store", action="store_true", help="keep the sessions in folders")
    parser.add_argument("--http", action="store_true", help="reach the model over a socket")
    options, port = parser.parse_args(), None
    if options.http:
        multiprocessing.Process(target=serve, args=(ports := multiprocessing.Queue(),), daemon=True).start()
        port = ports.get()
    for count in options.counts:
        with tempfile.TemporaryDirectory() as scratch:
            process = multiprocessing.Process(target=run, args=(count, Path(scratch), options.store, port))
            process.start()
            process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
