"""A host that does one thing at a time: sync_host.py BASE_URL MODEL JOURNAL PROMPT. Its key is in API_KEY."""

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
        self.todo, self.aborted = [], set()
        journal.seek(0)
        whole = b"".join(line for line in journal if line.endswith(b"\n"))
        journal.truncate(journal.seek(len(whole)))  # A crash may have torn the last line.
        for event in (event for line in whole.splitlines() for event in decode_record(line).unwrap().events):
            self.state = apply(self.state, event)
        self.feed(inputs.Recover if whole else inputs.Configure, change)

    def feed(self, kind, *values):
        transition = step(self.state, kind(*values, at=time.time()))
        if transition.events:
            self.append(transition.record, transition.needs_sync)
        self.state = transition.state
        for effect in transition.effects:
            if isinstance(effect, effects.Abort):
                self.aborted.update(effect.ids)
            elif not isinstance(effect, effects.EmitReminder):
                self.todo += effect.calls if isinstance(effect, effects.RunToolBatch) else [effect]

    def append(self, record, sync):
        self.journal.write(encode_record(record) + b"\n")
        self.journal.flush()
        if sync:
            os.fsync(self.journal)

    def run(self, prompt):
        self.feed(inputs.Send, UserMessage(prompt))
        while self.todo:
            work = self.todo.pop(0)
            try:
                outcome = [outcomes.Aborted(started=False)] if work.id in self.aborted else self.perform(work)
            except KeyboardInterrupt:
                self.feed(inputs.Cancel)
                outcome = [outcomes.Aborted()]
            except Exception as error:
                kind = "transport" if isinstance(error, httpx.HTTPError) else "internal"
                outcome = [outcomes.Failed(kind, repr(error))]
            self.feed(inputs.Outcome, work.id, *outcome)
        return self.state.turn.ending.error or self.state.turn.text

    def perform(self, work):
        match work:
            case effects.CallProvider():
                return self.complete(work.request)
            case effects.Dispatch():
                return [self.run_tool(work.call)]
            case effects.Sleep():
                time.sleep(work.seconds)
                return [outcomes.Done()]
            case effects.Perform(request=Inspect(call_id)):
                path = self.state.turn.slot(call_id).call.arguments.get("file_path")
                return [Access(reads=(os.path.realpath(path),) if path else ())]
        raise NotImplementedError(work.request.type)  # Approve too: a secret, or a file outside, is never read.

    def complete(self, request):
        http, route = self.codec.encode(request), request.header.route
        headers = {**http.headers, **wire.auth_headers(route, os.environ.get("API_KEY", ""))}
        with self.client.stream("POST", route.base_url + http.path, headers=headers, content=http.body) as response:
            decoder, chunks = wire.Decoder(route, response.status_code, response.headers), response.iter_bytes()
            while not decoder.is_full and (chunk := next(chunks, None)):
                decoder.feed(chunk)
        return decoder.finish(), decoder.usage

    def run_tool(self, call):
        lines = Path(call.arguments["file_path"]).read_text("utf-8-sig", "replace").splitlines()
        return outcomes.ToolDone("\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1)))


if __name__ == "__main__":
    url, model, path, prompt = sys.argv[1:]
    schema = {"type": "object", "properties": {"file_path": {"type": "string"}}, "required": ["file_path"]}
    route = config.Route("own", "openai-chat", model, url)
    tools = [config.ToolSpec("read", "Read a text file.", schema, read_only=True)]
    change = config.Change(route=route, system="You read files and answer briefly.", tools=tools, workspace=os.getcwd())
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as journal, httpx.Client(timeout=180) as client:
        print(Host(journal, client, change, default_policies()).run(prompt))
