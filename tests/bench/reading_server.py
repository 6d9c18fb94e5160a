"""A Chat Completions server that has the client read one new file a step, and times it from outside."""

import json
import socket
import threading
import time
from contextlib import suppress

FILE_BYTES = 2048


def make_files(folder, count):
    for number in range(count):
        line = f"line of file {number} ".ljust(63, "x") + "\n"
        (folder / f"f{number}.txt").write_text(line * (FILE_BYTES // len(line)))


def reply_frames(step, call, request_bytes):
    """A streamed reply in its pieces. `call` is a tool's name and its arguments, or None for the last reply."""
    deltas = [{"role": "assistant", "content": f"word{number} "} for number in range(20)]
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        deltas.append({"tool_calls": [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]})
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"})
    tokens = request_bytes // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 40, "total_tokens": tokens + 40}
    common = {"id": f"reply{step}", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    events = [*({**common, "choices": [choice]} for choice in choices), {**common, "choices": [], "usage": usage}]
    frames = [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n", b""]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return [head, *(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames)]


class ReadingServer:
    """Plays one conversation of `steps` reads. With `steps` of 0, it answers any number of clients at once."""

    def __init__(self, steps):
        self.steps = steps
        self.arrivals, self.replies, self.sizes = [], [], []
        """For each request: when its last byte came, when its reply went out, and its length."""
        self.connections = 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def gaps(self):
        return [arrival - reply for reply, arrival in zip(self.replies, self.arrivals[1:], strict=False)]

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, connection.makefile("rb") as incoming, suppress(OSError):
            while incoming.readline():
                headers = dict(line.lower().split(b":", 1) for line in iter(incoming.readline, b"\r\n"))
                request = incoming.read(int(headers[b"content-length"]))
                self.arrivals.append(time.perf_counter())
                self.sizes.append(len(request))
                self.answer(connection, len(self.sizes) - 1, request)

    def answer(self, connection, step, request):
        call = ("read", {"file_path": f"f{step}.txt"}) if step < self.steps else None
        reply = b"".join(reply_frames(step, call, len(request)))
        self.replies.append(time.perf_counter())
        connection.sendall(reply)
