"""Fetches a URL within the rules, and turns the response into text."""

import codecs
import re
import socket
import zlib
from contextlib import aclosing, suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from urllib.parse import urljoin

import httpx
import trio

from fc_agent.base.text import Encoding, detect_encoding
from fc_agent.providers.network import proxy_for, root_cause
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_core.messages import ToolCall
from fc_core.policies.permissions import judge_in
from fc_core.policies.permissions.access import Access
from fc_core.policies.permissions.judgement import Judge

_NAT64 = IPv6Network("64:ff9b::/96")
# Also keeps `*` out of the rule that an approval would save.
_HOST = re.compile(r"[a-z0-9_:][a-z0-9_.:-]*")
_MAX_BYTES = 5_000_000
_MAX_REDIRECTS = 5
_TIMEOUT_S = 30.0
_CONNECT_S = 8.0
_ERROR_CHARS = 2_000
_HEADERS = {
    "user-agent": "fc-agent",
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "accept-encoding": "gzip",
}
_BINARY = re.compile(r"(?:image|audio|video|font)/(?!svg)|application/(?:pdf|zip|gzip|wasm|x-tar)\Z")
_HTML_START = re.compile(r"\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNSEEN = ["script", "style", "template", "svg", "iframe"]


async def fetch(given: str, context: ToolContext) -> str:
    first = parse_url(given)
    with trio.move_on_after(_TIMEOUT_S) as clock:
        try:
            url, response, body = await _follow(first, context)
        except (httpx.HTTPError, OSError, UnicodeError, ImportError, zlib.error) as error:  # SOCKS is an extra.
            raise ToolError(f"Cannot fetch {first}: {str(root_cause(error)) or type(error).__name__}") from None
    if clock.cancelled_caught:
        raise ToolError(f"{first} did not arrive within {_TIMEOUT_S:g} s.")
    text = await trio.to_thread.run_sync(
        as_text, body[:_MAX_BYTES], _media_type(response), response.charset_encoding, str(url), abandon_on_cancel=True
    )
    if not response.is_success:
        raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}.\n{text[:_ERROR_CHARS]}")
    moved = f"[Redirected to {url}]\n" if url != first else ""
    cut = f"[Only the first {_MAX_BYTES:,} bytes were read.]\n" if len(body) > _MAX_BYTES else ""
    return moved + cut + (text or "[The response holds no text.]")


async def _follow(url: httpx.URL, context: ToolContext) -> tuple[httpx.URL, httpx.Response, bytes]:
    permitted = host_of(url)
    for _ in range(_MAX_REDIRECTS + 1):
        await context.session.reload_settings()
        judge, host = judge_in(context.session.state), host_of(url)
        call = ToolCall(context.call_id, "webfetch", {"url": str(url)})
        decision, reason, _rules = judge.judge(call, Access(hosts=(host,)))
        if decision == "deny":
            raise ToolError(f"This leads to {url}, which was not fetched. {reason}")
        if decision == "ask" and host != permitted:
            raise ToolError(f"This redirects to {url}, on a host that needs permission. To ask, fetch that URL.")
        response, body = await _get(url, judge)
        if not response.has_redirect_location:
            return url, response, body
        url = parse_url(response.headers["location"], url)
    raise ToolError(f"Gave up after {_MAX_REDIRECTS} redirects. The next was to {url}.")


async def _judged_addresses(host: str, judge: Judge) -> list[str]:
    found = await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    named = {rule.pattern.lower().rstrip(".") for rule in judge.allow if rule.tool == "webfetch" and rule.pattern}
    if f"domain:{host.rstrip('.')}" not in named and (private := [each for each in addresses if not is_public(each)]):
        raise ToolError(
            f"{host} is at {private[0]}, which is not a public address. In every mode that needs the rule "
            f"WebFetch(domain:{host}) under permissions.allow, which only the user may add."
        )
    return addresses


async def _get(url: httpx.URL, judge: Judge) -> tuple[httpx.Response, bytes]:
    """One request, on a bare transport, which keeps no cookies and follows no redirects."""
    host, proxy = host_of(url), proxy_for(str(url))
    if proxy is None:  # By address, so that no second look-up can give another.
        targets = await _judged_addresses(host, judge)
    else:  # By name, which is what proxies filter on. Often only the proxy can look it up.
        with suppress(socket.gaierror):
            await _judged_addresses(host, judge)
        targets = [host]
    verify = await trio.to_thread.run_sync(httpx.create_ssl_context) if url.scheme == "https" else False
    headers = _HEADERS | {"host": url.netloc.decode("ascii")}
    extensions = {"timeout": {"connect": _CONNECT_S}, "sni_hostname": None if proxy else host.rstrip(".")}
    async with httpx.AsyncHTTPTransport(verify=verify, proxy=proxy) as transport:
        while True:
            target, *targets = targets
            request = httpx.Request("GET", url.copy_with(host=target), headers=headers, extensions=extensions)
            try:
                response = await transport.handle_async_request(request)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if not targets:
                    raise
            else:
                async with aclosing(response):
                    return response, b"" if response.has_redirect_location else await _body_of(response)


async def _body_of(response: httpx.Response) -> bytes:
    """It is longer than `_MAX_BYTES` only if it was cut. We inflate it ourselves, because httpx sets no limit."""
    if _BINARY.match(media_type := _media_type(response)):
        raise _not_text(media_type)
    coding = response.headers.get("content-encoding", "").strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The response is compressed as {coding!r:.40}, which was not asked for and cannot be read.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if coding not in ("", "identity") else None
    body = bytearray()
    async for piece in response.aiter_raw():
        body += inflater.decompress(piece, _MAX_BYTES + 1 - len(body)) if inflater else piece
        if len(body) > _MAX_BYTES or (inflater and inflater.eof):
            break
    return bytes(body)


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def as_text(body: bytes, media_type: str, charset: str | None, url: str) -> str:
    """Blocks."""
    text = _decoded(body, charset, is_markup="ml" in media_type or not media_type)
    if "\0" in text[:8192]:
        raise _not_text(media_type)
    is_html = media_type in ("text/html", "application/xhtml+xml") or (not media_type and _HTML_START.match(text))
    return _markdown(text, url) if is_html else text


def _not_text(media_type: str) -> ToolError:
    return ToolError(f"The response is binary ({media_type[:80] or 'of no stated type'}). Only text can be fetched.")


def _decoded(body: bytes, charset: str | None, *, is_markup: bool) -> str:
    """In a browser's order: a byte order mark, the header, the page's own word, and then as a file would be."""
    from bs4.dammit import EncodingDetector

    found = detect_encoding(body) or Encoding()
    declared = EncodingDetector.find_declared_encoding(body[:4096], is_html=True, search_entire_document=True)
    for name in () if found.bom else filter(None, (charset, declared if is_markup else None)):
        with suppress(LookupError, ValueError):
            return body.decode("cp1252" if codecs.lookup(name).name in ("iso8859-1", "ascii") else name, "replace")
    return body.removeprefix(found.bom).decode(found.codec, "replace")


def _markdown(html: str, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # The leading tag keeps the library from warning on stderr about a page that looks like a URL or like XML.
    page = BeautifulSoup(f"<p></p>{html}", "html.parser")
    for tag in page.find_all(_UNSEEN):
        tag.extract()
    for tag in page.find_all("title"):
        tag.name = "p"
    if base := page.find("base", href=True):
        url = _absolute(str(base["href"]), url) or url
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.find_all(name):
            tag[attribute] = _absolute(str(tag.get(attribute, "")), url)
    converter = MarkdownConverter(heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False)
    try:
        return str(converter.convert_soup(page)).strip()
    except RecursionError:
        return page.get_text("\n", strip=True)


def _absolute(link: str, base: str) -> str:
    with suppress(ValueError):
        if link and not link.lower().startswith(("data:", "javascript:")):
            return urljoin(base, link)
    return ""


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text.strip()) if base else httpx.URL(text.strip())
        is_usable = url.scheme in ("http", "https") and _HOST.fullmatch(host_of(url)) and 0 <= (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        is_usable = False
    if not is_usable:
        raise ToolError(f"{text!r:.200} cannot be fetched. Give a whole URL that starts with http:// or https://.")
    if url.userinfo:
        raise ToolError("A URL with a user name or password is not fetched.")
    return url


def host_of(url: httpx.URL) -> str:
    """The one spelling that is both judged and looked up."""
    return url.raw_host.decode("ascii").lower()


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if ip.is_site_local:
            return False
        # An IPv6 address that carries an IPv4 one leads wherever that does.
        ip = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved
