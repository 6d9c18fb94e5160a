import gzip
import os
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest
import trio
import trustme

from fc_agent.features.web import fetching
from fc_agent.features.web.fetching import as_text, is_public, parse_url
from fc_agent.runtime.tool import ToolError
from fc_core.messages import ToolCall
from support.embedding import Model, agent_for

pytestmark = pytest.mark.anyio

HERE, BY_NAME = "WebFetch(domain:127.0.0.1)", "WebFetch(domain:localhost)"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        """As a proxy that is also every site behind it."""
        self.server.seen.append(("tunnel", self.path))
        self.send_response(200)
        self.end_headers()
        with self.server.tunnel_tls.wrap_socket(self.connection, server_side=True) as inner:
            Handler(inner, self.client_address, self.server)

    def do_GET(self):
        self.server.seen.append((self.headers["host"].partition(":")[0], self.path))
        with suppress(OSError):
            if self.path == "/stall":
                self.rfile.read()
                return
            status, headers, body = self.server.pages.get(self.path, (404, {}, b"no such page"))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def serving(tls=None):
    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.seen, server.pages = True, [], {"/": (200, {}, b"hello")}
        server.port = server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy_of_the_machines(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site():
    with serving() as server:
        yield server


async def fetched(root, url, mode="build", allow=(HERE,), deny=(), **options):
    model = Model(ToolCall("c1", "webfetch", {"url": url}))
    settings = {"mode": mode, "permissions": {"allow": list(allow), "deny": list(deny)}}
    async with agent_for(root, model, settings, **options) as agent:
        await agent.run("Go.")
    return model.results[0]


async def test_a_page_becomes_markdown(tmp_path, site):
    html = '<meta charset="koi8-r"><script>x()</script><h1>Привет</h1><a href="b">a_b</a><pre>if a:\n  b</pre>'
    headers = {"content-type": "text/html", "content-encoding": "gzip"}
    site.pages["/d/a"] = 200, headers, gzip.compress(html.encode("koi8-r"))
    assert await fetched(tmp_path, f"{site.url}/d/a") == f"# Привет\n\n[a_b]({site.url}/d/b)\n\n```\nif a:\n  b\n```"


@pytest.mark.parametrize(
    ("body", "media_type", "charset", "text"),
    [
        ('{"a":  "<b>é"}'.encode(), "application/json", None, '{"a":  "<b>é"}'),
        (b"\x93caf\xe9", "text/plain", "iso-8859-1", "“café"),
        (b"caf\xe9s", "text/plain", "rot13", "cafés"),
        ("café".encode("utf-16"), "text/plain", "utf-8", "café"),
        (b'<meta charset="windows-1251">\xe4\xe0', "text/html", None, "да"),
        (b"\x80 5", "text/html", None, "€ 5"),
        ("é and é".encode()[:-1], "text/html", None, "é and \ufffd"),
        (b"<div>" * 3000 + b"deep", "text/html", None, "deep"),
    ],
    ids=["json", "latin", "nonsense", "bom", "declared", "undeclared", "cut", "deep"],
)
def test_bodies_are_decoded(body, media_type, charset, text):
    assert as_text(body, media_type, charset, "") == text


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ((200, {"content-type": "application/pdf"}, b"%PDF"), "binary (application/pdf)"),
        ((200, {}, b"a\0b"), "binary"),
        ((200, {"content-encoding": "gzip"}, b"not gzip"), "Cannot fetch"),
        ((200, {"content-encoding": "gzip"}, gzip.compress(b"a" * 20_000_000)), "first 5,000,000 bytes"),
        ((302, {"location": "/p"}, b""), "after 5 redirects"),
        ((302, {"location": "mailto:nobody"}, b""), "cannot be fetched"),
        ((500, {}, b"oh dear"), "500 Internal Server Error.\noh dear"),
    ],
)
async def test_what_cannot_be_given_whole_is_explained(tmp_path, site, page, words):
    site.pages["/p"] = page
    assert words in await fetched(tmp_path, f"{site.url}/p")


async def test_a_silent_server_is_given_up(tmp_path, site, monkeypatch):
    monkeypatch.setattr(fetching, "_TIMEOUT_S", 0.2)
    assert "did not arrive" in await fetched(tmp_path, f"{site.url}/stall")


@pytest.mark.parametrize(
    ("mode", "allow", "asks"),
    [("build", [], 1), ("auto", [], 1), ("plan", [], 1), ("danger", [], 0), ("build", ["WebFetch(domain:*)"], 0)],
)
async def test_loopback_needs_a_rule_that_names_it(tmp_path, site, mode, allow, asks):
    asked = []
    url = f"http://localhost:{site.port}/"
    result = await fetched(tmp_path, url, mode, allow, approve=lambda call, why: asked.append(why) or True)
    assert asked == ["it reaches localhost"] * asks
    assert BY_NAME in result and site.seen == []


async def test_explore_mode_fetches_nothing(tmp_path, site):
    assert "explore mode" in await fetched(tmp_path, site.url, "explore")
    assert site.seen == []


@pytest.mark.parametrize(
    ("mode", "allow", "deny", "words", "hops"),
    [
        ("build", [HERE], [], "needs permission", 1),
        ("danger", [HERE], [], "not a public address", 1),
        ("danger", [HERE, BY_NAME], [BY_NAME], "denies", 1),
        ("build", [HERE, BY_NAME], [], "/]\nhello", 2),
    ],
)
async def test_each_redirect_is_judged(tmp_path, site, mode, allow, deny, words, hops):
    site.pages["/away"] = 302, {"location": f"http://localhost:{site.port}/"}, b""
    assert words in await fetched(tmp_path, f"{site.url}/away", mode, allow, deny)
    assert site.seen == [("127.0.0.1", "/away"), ("localhost", "/")][:hops]


async def test_tls_checks_the_name_though_the_judged_address_is_dialled(tmp_path, monkeypatch):
    authority, tls, dialled = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    dial = trio.open_tcp_stream
    monkeypatch.setattr(trio, "open_tcp_stream", lambda host, **rest: dialled.append(host) or dial(host, **rest))
    with serving(tls) as site:
        assert await fetched(tmp_path, f"https://localhost:{site.port}/", allow=[BY_NAME]) == "hello"
        assert dialled[-1] == "127.0.0.1" and "localhost" not in dialled
        assert "certificate" in await fetched(tmp_path, f"https://127.0.0.1:{site.port}/")


async def test_a_proxy_reaches_a_name_that_only_it_can_look_up(tmp_path, site, monkeypatch):
    async def look_up(host, *rest, real=trio.socket.getaddrinfo, **more):
        if host != "127.0.0.1":
            raise socket.gaierror("Name or service not known")
        return await real(host, *rest, **more)

    authority, site.tunnel_tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(site.tunnel_tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", site.url)
    monkeypatch.setattr(trio.socket, "getaddrinfo", look_up)
    assert await fetched(tmp_path, "https://docs.test/", "danger") == "hello"
    monkeypatch.setenv("NO_PROXY", ".test")
    assert "not known" in await fetched(tmp_path, "https://docs.test/", "danger")
    assert site.seen == [("tunnel", "docs.test:443"), ("docs.test", "/")]


async def test_a_proxy_is_no_way_round_the_rule_for_private_addresses(tmp_path, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.url)
    url = f"http://localhost:{site.port}/"
    site.pages[url] = 200, {}, b"by proxy"
    assert "not a public address" in await fetched(tmp_path, url, "danger") and site.seen == []
    assert await fetched(tmp_path, url, allow=[BY_NAME]) == "by proxy"
    monkeypatch.setenv("HTTP_PROXY", "ftp://nonsense")
    assert "HTTP_PROXY is not a proxy's URL" in await fetched(tmp_path, url, allow=[BY_NAME])


def test_addresses_are_classified():
    public = ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
    others = ["127.0.0.2", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"]
    others += ["::", "::1", "fe80::1%1", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1"]
    others += ["64:ff9b::a00:1", "2002:a00:1::"]
    assert list(filter(is_public, public + others)) == public


@pytest.mark.parametrize("url", ["", "a.test", "file:///a", "http://", "http://*/", "http://a:99999", "http://u:p@a/"])
def test_an_unusable_url_is_refused(url):
    with pytest.raises(ToolError, match="fetched"):
        parse_url(url)
