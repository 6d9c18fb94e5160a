"""A host with a task for each effect: asyncio_host.py BASE_URL MODEL JOURNAL PROMPT. Its key is in API_KEY."""

import asyncio
import os
import sys
import time
from pathlib import Path

import httpx

from fc_core import apply, config, decode_record, effects, encode_record, initial_state, inputs, outcomes, step, wire
from fc_core.messages import UserMessage
from fc_core.policies import Access, Inspect, default_policies


class Host:
    def __init__(self, journal, client, change, policies):
        self.journal, self.client, self.codec, self.state = journal, client, wire.Codec(), initial_state(policies)
        self.tasks = {}
        journal.seek(0)
        whole = b"".join(line for line in journal if line.endswith(b"\n"))
        journal.truncate(journal.seek(len(whole)))  # A crash may have torn the last line.
        for event in (event for line in whole.splitlines() for event in decode_record(line).unwrap().events):
            self.state = apply(self.state, event)
        self.feed(inputs.Recover if whole else inputs.Configure, change)

    def feed(self, kind, *values):  # It never awaits, so inputs cannot interleave. Cancel with feed(inputs.Cancel).
        transition = step(self.state, kind(*values, at=time.time()))
        if transition.events:
            self.append(transition.record, transition.needs_sync)
        self.state = transition.state
        for effect in transition.effects:
            if isinstance(effect, effects.Abort):
                for each in effect.ids:
                    self.tasks[each].cancel()
            elif not isinstance(effect, effects.EmitReminder):
                for work in effect.calls if isinstance(effect, effects.RunToolBatch) else [effect]:
                    self.tasks[work.id] = asyncio.create_task(self.perform(work))

    def append(self, record, sync):
        self.journal.write(encode_record(record) + b"\n")
        self.journal.flush()
        if sync:
            os.fsync(self.journal)

    async def run(self, prompt):
        self.feed(inputs.Send, UserMessage(prompt))
        while self.tasks:
            await asyncio.wait(self.tasks.values(), return_when=asyncio.FIRST_COMPLETED)
            for each in [each for each, task in self.tasks.items() if task.done()]:
                if (task := self.tasks.pop(each)).cancelled():
                    self.feed(inputs.Outcome, each, outcomes.Aborted())
                elif error := task.exception():
                    kind = "transport" if isinstance(error, httpx.HTTPError) else "internal"
                    self.feed(inputs.Outcome, each, outcomes.Failed(kind, repr(error)))
                else:
                    self.feed(inputs.Outcome, each, *task.result())
        return self.state.turn.ending.error or self.state.turn.text

    async def perform(self, work):
        match work:
            case effects.CallProvider():
                return await self.complete(work.request)
            case effects.Dispatch():
                return [await self.run_tool(work.call)]
            case effects.Sleep():
                return [await asyncio.sleep(work.seconds, outcomes.Done())]
            case effects.Perform(request=Inspect(call_id)):
                path = self.state.turn.slot(call_id).call.arguments.get("file_path")
                return [Access(reads=(os.path.realpath(path),) if path else ())]
        raise NotImplementedError(work.request.type)  # Approve too: a secret, or a file outside, is never read.

    async def complete(self, request):
        http, route = self.codec.encode(request), request.header.route
        headers = {**http.headers, **wire.auth_headers(route, os.environ.get("API_KEY", ""))}
        async with self.client.stream("POST", route.base_url + http.path, headers=headers, content=http.body) as got:
            decoder, chunks = wire.Decoder(route, got.status_code, got.headers), got.aiter_bytes()
            while not decoder.is_full and (chunk := await anext(chunks, None)):
                decoder.feed(chunk)
        return decoder.finish(), decoder.usage

    async def run_tool(self, call):
        text = await asyncio.to_thread(Path(call.arguments["file_path"]).read_text, "utf-8-sig", "replace")
        return outcomes.ToolDone("\n".join(f"{number}\t{line}" for number, line in enumerate(text.splitlines(), 1)))


async def main(url, model, path, prompt):
    schema = {"type": "object", "properties": {"file_path": {"type": "string"}}, "required": ["file_path"]}
    route = config.Route("own", "openai-chat", model, url)
    tools = [config.ToolSpec("read", "Read a text file.", schema, read_only=True)]
    change = config.Change(route=route, system="You read files and answer briefly.", tools=tools, workspace=os.getcwd())
    async with httpx.AsyncClient(timeout=180) as client:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as journal:
            print(await Host(journal, client, change, default_policies()).run(prompt))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
