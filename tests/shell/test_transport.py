"""Real sockets on loopback: TLS, proxies, slow streams and connections that die."""

import os
import select
import socket
import ssl
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest
import trio
import trustme

from fc_agent.providers.base import Attempt
from fc_agent.providers.connections import Connections
from fc_agent.providers.routes import resolve_route
from fc_agent.providers.transport import HttpProvider
from fc_agent.settings.schema import Options
from fc_core.config import CallOptions, Header, ModelRequest
from fc_core.messages import UserMessage
from fc_core.outcomes import Answer
from fc_core.wire import DIALECTS
from support.provider import Provider, call, http_error, say, stall
from support.provider_replies import render

KEY = "sk-test-0123456789abcdef"
PROMPT = "a private sentence that no error should repeat"
STREAM = b"".join(render(say("Hi."), "openai-chat"))


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


def ask(url, times=1, dialect="openai-chat", **settings):
    options = Options(provider=dialect, model="m", base_url=url, **settings)
    environ, connections = {"OPENAI_API_KEY": KEY}, Connections()
    request = ModelRequest(Header(resolve_route(options, environ, ()), CallOptions(), "", ()), (UserMessage(PROMPT),))

    async def main():
        provider = HttpProvider(connections, environ)
        outcomes = [await provider.complete(request, Attempt(lambda *_: None), options) for _ in range(times)]
        await connections.aclose()
        return outcomes[-1]

    return trio.run(main)


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append(self.path)
        self.answer()

    def answer(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(STREAM), STREAM))


class Proxy(Model):
    def do_CONNECT(self):
        self.server.seen.append(self.path)
        self.close_connection = True
        if "proxy-authorization" not in self.headers:
            self.send_error(407)
            return
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def serving(handler, authority=None):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.seen = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.url = f"{'https' if authority else 'http'}://{server.address}/v1"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(Model, authority) as server:
        yield server


def assert_permanent(failure, said):
    assert (failure.kind, failure.should_retry) == ("transport", False)
    assert said in failure.message


def test_a_private_ca_must_be_named(secure, monkeypatch, tmp_path):
    assert isinstance(ask(secure.url), Answer)
    monkeypatch.delenv("SSL_CERT_FILE")
    assert_permanent(ask(secure.url), "set SSL_CERT_FILE")
    (tmp_path / "junk").write_text("junk")
    for name, said in (("missing", "No such file"), ("junk", "no PEM certificate")):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
        assert_permanent(ask(secure.url), said)


def test_a_proxy_carries_https_unless_the_host_is_exempt(secure, monkeypatch):
    with serving(Proxy) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@{proxy.address}")
        assert isinstance(ask(secure.url), Answer)
        monkeypatch.setenv("NO_PROXY", "fd00::/8, 127.0.0.1")
        assert isinstance(ask(secure.url), Answer)
        assert proxy.seen == [secure.address]
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        assert_permanent(ask(secure.url), "Check the proxy in HTTPS_PROXY")


@pytest.mark.parametrize("value", ["ftp://me:secret@127.0.0.1", "http://me:secret@127.0.0.1:port", "http://"])
def test_a_bad_proxy_url_is_named_but_not_shown(secure, monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    failure = ask(secure.url)
    assert_permanent(failure, "HTTPS_PROXY is not a proxy's URL")
    assert "secret" not in failure.message


def test_a_closed_port_is_explained_and_may_be_retried():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        failure = ask(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
    assert (failure.kind, failure.should_retry) == ("transport", None)
    assert "Check that a server is running" in failure.message


def test_https_to_a_plain_server_is_explained():
    class Plain(Model):
        def handle(self):
            self.connection.recv(65536)
            self.answer()

    with serving(Plain) as server:
        assert_permanent(ask(f"https://{server.address}/v1"), "Try http://")


@pytest.mark.parametrize(("answers", "requests", "outcome"), [(1, 3, "Answer"), (0, 2, "Failed")])
def test_only_a_reused_connection_that_dies_is_replaced(answers, requests, outcome):
    class Dying(Model):
        served = 0

        def answer(self):
            self.served += 1
            self.close_connection = self.served > answers
            if not self.close_connection:
                super().answer()

    with serving(Dying) as server:
        assert type(ask(server.url, times=2)).__name__ == outcome
    assert len(server.seen) == requests


def test_a_crowd_shares_connections_and_its_wait_is_no_timeout(monkeypatch):
    monkeypatch.setattr("fc_agent.providers.connections._MAX_IN_FLIGHT", 2)
    peers, outcomes, connections = set(), [], Connections()

    class Slow(Model):
        def answer(self):
            peers.add(self.client_address)
            time.sleep(0.1)
            super().answer()

    async def one(options):
        request = ModelRequest(Header(resolve_route(options, {}, ()), CallOptions(), "", ()), (UserMessage(PROMPT),))
        outcomes.append(await HttpProvider(connections, {}).complete(request, Attempt(lambda *_: None), options))

    async def main(url):
        async with trio.open_nursery() as nursery:
            for _ in range(30):
                nursery.start_soon(one, Options(provider="openai-chat", model="m", base_url=url, header_timeout_s=1))
        await connections.aclose()

    with serving(Slow) as server:
        trio.run(main, server.url)
    assert [type(outcome) for outcome in outcomes] == [Answer] * 30
    assert len(peers) == 2


def test_raw_bytes_that_decompress_to_nothing_are_no_stall():
    class Trickling(Model):
        def answer(self):
            self.close_connection, packer = True, zlib.compressobj(wbits=31)
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n" + packer.flush(zlib.Z_SYNC_FLUSH))
            for _ in range(30):
                time.sleep(0.05)
                self.wfile.write(b"\0\0\0\xff\xff")  # An empty block.
            self.wfile.write(packer.compress(STREAM) + packer.flush())

    with serving(Trickling) as server:
        assert isinstance(ask(server.url, stall_timeout_s=1), Answer)


def test_silence_is_a_stall():
    with Provider([stall("Half")]) as provider:
        failure = ask(provider.url, stall_timeout_s=0.1)
    assert failure.kind == "timeout"
    assert "stall_timeout_s" in failure.message


@pytest.mark.parametrize("hangs_up", [True, False])
@pytest.mark.parametrize(
    ("dialect", "status", "body", "kind"),
    [
        *((each, 200, b"".join(render(say("Hi."), each)), "") for each in DIALECTS if each != "gemini"),
        ("openai-chat", 200, b'data: {"error":{"type":"insufficient_quota"}}\n\n', "quota"),
        ("openai-chat", 401, b'{"err', "auth"),
        ("openai-chat", 200, STREAM.removesuffix(b"data: [DONE]\n\n"), "lost"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_known_outcome_outlives_its_connection(hangs_up, dialect, status, body, kind):
    class Unfinished(Model):
        def answer(self):
            self.close_connection = hangs_up
            self.wfile.write(b"HTTP/1.1 %d X\r\ncontent-length: 99999\r\n\r\n%b" % (status, body))

    with serving(Unfinished) as server:
        outcome = ask(server.url, dialect=dialect, stall_timeout_s=60 if hangs_up else 0.1)
    if kind:
        assert outcome.kind == (kind if kind != "lost" else "transport" if hangs_up else "timeout")
    else:
        assert outcome.message.text == "Hi."


def test_a_server_that_pings_for_ever_after_its_last_event_does_not_hold_up_the_answer():
    class Endless(Model):
        def answer(self):
            self.close_connection = True
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + STREAM)
                while True:
                    self.wfile.write(b": ping\n\n")
                    time.sleep(0.1)

    with serving(Endless) as server:
        assert isinstance(ask(server.url), Answer)


def test_an_error_repeats_neither_key_nor_request():
    with Provider([http_error(401, f"Bad key {KEY} for {{'content': '{PROMPT}'}}")]) as provider:
        message = ask(provider.url).message
    assert KEY not in message
    assert PROMPT not in message
    assert "Check the key in OPENAI_API_KEY" in message


def test_a_key_reaches_no_command_result_or_file(cli):
    cli.write(".env", f"PASS={KEY}\n")
    script = [call("bash", command='cat .env; echo "[$COPY]"'), call("read", file_path=".env"), "Done."]
    with Provider(script) as provider:
        cli.settings(providers={"work": {"base_url": provider.url, "key_variable": "PASS"}})
        finished = cli.run(
            provider,
            "--mode",
            "danger",
            "Look.",
            dialect="work",
            env={"PASS": KEY, "XAI_API_KEY": "xai-0123456789", "COPY": "xai-0123456789"},
        )
    ran, read = (each["output"] for each in finished.events("tool/result"))
    assert "PASS=[key hidden by fc-agent]\n[]" in ran
    assert "PASS=[key hidden by fc-agent]" in read
    assert KEY not in finished.stdout + finished.stderr
    assert [path for path in cli.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []
