"""Turns the body of a response into text for a model."""

import codecs
import re
from contextlib import suppress
from urllib.parse import urljoin

from fc_agent.base.text import Encoding, detect_encoding
from fc_agent.runtime.tool import ToolError

_BINARY = re.compile(r"(?:image|audio|video|font)/(?!svg)|application/(?:pdf|zip|gzip|wasm|x-tar)\Z")
_HTML_START = re.compile(r"\s*<(?:!doctype html|html)", re.IGNORECASE)
_UNSEEN = ["script", "style", "template", "svg", "iframe"]


def refuse_binary(media_type: str) -> None:
    if _BINARY.match(media_type):
        raise _not_text(media_type)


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
