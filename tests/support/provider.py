"""A scripted model provider on loopback that refuses what real ones refuse.

with Provider([call("read", file_path="a.py"), "Done."]) as provider:
    ...  # point the product at provider.url
assert provider.refused == []
"""

import json
import re
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from support.provider_replies import Raw, as_reply, call, cut, http_error, no_stop, raw, render, say, stall
from support.provider_requests import Refusal, Request, read_request
from support.provider_spelling import sign

__all__ = ["Provider", "Request", "call", "cut", "http_error", "no_stop", "raw", "say", "stall"]

_DIALECTS = {"/v1/chat/completions": "openai-chat", "/v1/messages": "anthropic", "/v1/responses": "openai-responses"}
_GEMINI_PATH = r"/v1/models/[^/?]+:(streamGenerateContent\?alt=sse|generateContent)"


class Provider:
    """`script` is a function from request to reply, or a list of replies and such functions.

    An invalid request is only noted in `refused`: it uses up no reply and is not in `requests`. An exception in a
    script's function is raised again on leaving the `with` block.
    """

    def __init__(self, script=()):
        self.script = script if callable(script) else list(script)
        self.requests = []
        self.refused = []
        self.get = {}
        self.get_key = None
        """If set, a GET needs it."""
        self._played = 0
        self._errors = []
        self._verbatim = []
        self._sockets = []
        self._closing = False
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        socket.create_connection(self._server.server_address).close()  # Wakes the acceptor, which need not poll.
        self._acceptor.join()
        self._server.server_close()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        if self._errors:
            raise self._errors[0]

    @property
    def connections(self):
        return len(self._sockets)

    def assert_prefix_stable(self, requests=None):
        """Each request, cache markers aside, extends the one before it."""
        chains = [request.blocks for request in (self.requests if requests is None else requests)]
        for number, (old, new) in enumerate(pairwise(chains), 1):
            for at, block in enumerate(old):
                found = new[at] if at < len(new) else None
                assert found == block, f"requests[{number}] changes block {at}:\nwas {block}\nnow {found}"

    def _accept(self):
        while not self._closing:
            self._server.handle_request()

    def _answer(self, dialect, path, headers, body):
        """The reply, the number of its request, and the request."""
        try:
            request = read_request(dialect, path, headers, body)
            self._check_signatures(request)
            with self._lock:
                self.requests.append(request)
                number, reply = len(self.requests), self._next_reply()
            reply = as_reply(reply(request) if callable(reply) else reply)
            if isinstance(reply, Raw):
                self._verbatim.append(reply.body)
            return reply, number, request
        except Refusal as refusal:
            self.refused.append(str(refusal))
            return http_error(400, str(refusal)), 0, None
        except BaseException as error:  # pytest.fail does not raise an Exception.
            self._errors.append(error)
            return http_error(400, f"the script raised {error!r}"), 0, None

    def _check_signatures(self, request):
        """A signature holds for one model and one text. Those in `raw` replies and `render`ed ones name no model."""
        for text, signature in request.signed:
            own = signature in (sign(request.dialect, request.model, text), sign(request.dialect, "", text))
            if not own and not any(signature.encode() in body for body in self._verbatim):
                raise Refusal(f"invalid signature: the reasoning {text!r} is foreign or altered")

    def _next_reply(self):
        if callable(self.script):
            return self.script
        if self._played >= len(self.script):
            raise Refusal(f"the script ran out after {self._played} replies")
        self._played += 1
        return self.script[self._played - 1]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        # The inherited one looks up the host's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()
        self.server_port = self.server_address[1]

    def verify_request(self, request, client_address):
        if self.provider._closing:
            return False
        self.provider._sockets.append(request)
        return True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        pages, key = self.server.provider.get, self.server.provider.get_key
        if key and self.headers.get("authorization") != f"Bearer {key}":
            self._send(http_error(401, "invalid key"))
        elif self.path in pages:
            self._send(raw(json.dumps(pages[self.path]), headers={"content-type": "application/json"}))
        else:
            self._send(http_error(404, f"no such path: {self.path}"))

    def do_POST(self):
        size = int(self.headers.get("content-length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            self.close_connection = True
            return
        dialect = "gemini" if re.fullmatch(_GEMINI_PATH, self.path) else _DIALECTS.get(self.path.partition("?")[0])
        if dialect is None:
            self._send(http_error(404, f"no such path: {self.path}"))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply, number, request = self.server.provider._answer(dialect, self.path, headers, body)
        self._send(reply, dialect, number, request)

    def _send(self, reply, dialect=None, number=0, request=None):
        envelope = reply
        if not isinstance(reply, Raw):
            envelope = raw(b"", headers=None if request.stream else {"content-type": "application/json"})
        self.send_response_only(envelope.status)
        for name, value in ({"date": self.date_time_string()} | envelope.headers).items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in render(reply, dialect, number, request):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if reply.ending == "stall":
            self.rfile.read()
        if reply.ending in ("cut", "stall"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
