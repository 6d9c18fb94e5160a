"""Text files as people save them: any common encoding in, and the same bytes out."""

import codecs
import re
from contextlib import suppress

from attrs import frozen

_SNIFF_BYTES = 8192
_BOMS = (  # UTF-32 first: its little-endian mark begins with that of UTF-16.
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_DECLARATION = re.compile(
    rb"""(?:<\?xml[^>]*?encoding=["']|(?:[^\n]*\n)?[ \t]*#[^\n]*?coding[:=][ \t]*)([A-Za-z][-\w.]*)"""
)
_SURROGATE = re.compile("[\ud800-\udfff]")


@frozen
class Encoding:
    codec: str = "utf-8"
    bom: bytes = b""

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.codec in _WIDE else "surrogateescape"

    def decode(self, data: bytes) -> tuple[str, bytes]:
        """The text after the BOM, with a lone surrogate for each invalid unit, and a cut-off last character."""
        body = data[len(self.bom) :]
        if self.codec not in _WIDE:
            return body.decode(self.codec, self._errors), b""
        decoder = codecs.getincrementaldecoder(self.codec)(self._errors)
        return decoder.decode(body), decoder.getstate()[0]

    def encode(self, text: str) -> bytes:
        """The inverse of `decode`. Raises UnicodeEncodeError for a character that the codec lacks."""
        return self.bom + text.encode(self.codec, self._errors)


def detect_encoding(data: bytes) -> Encoding | None:
    """The encoding of a file, or of the start of one; None if it is binary."""
    head = data[:_SNIFF_BYTES]
    for bom, codec in _BOMS:
        if head.startswith(bom):
            text = head.decode(codec, "replace")
            # A cut may spoil the last character. More damage than that is no UTF-32.
            damaged = codec.startswith("utf-32") and "\ufffd" in text[:-1]
            return None if damaged or "\0" in text else Encoding(codec, bom)
    if b"\0" in head:
        return _wide_without_bom(head)
    if data.isascii():
        return Encoding()
    # Legacy text seldom forms UTF-8 sequences by chance, so a file with more of them than of invalid bytes is UTF-8.
    valid = data.decode("utf-8", "ignore")
    invalid, beyond_ascii = len(data) - len(valid.encode()), len(valid) - len(valid.encode("ascii", "ignore"))
    return Encoding((invalid and declared_codec(data)) or ("utf-8" if beyond_ascii >= invalid else "cp1252"))


def is_binary(data: bytes) -> bool:
    """Judged by the first 8 kB."""
    return detect_encoding(data[:_SNIFF_BYTES]) is None


def decode_text(data: bytes) -> str:
    """Clean text with \\n line ends and no BOM. It never fails: what cannot be decoded becomes U+FFFD."""
    encoding = detect_encoding(data) or Encoding()
    text = data[len(encoding.bom) :].decode(encoding.codec, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def mask_invalid(text: str) -> str:
    """Show each invalid unit that `Encoding.decode` kept as one U+FFFD, so that offsets stay as they are."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def usual_line_end(text: str) -> str:
    """The commonest line end, or "" if there is none. A lone CR ends lines only in a file that has no LF."""
    feeds = text.count("\n")
    if not feeds:
        return "\r" if "\r" in text else ""
    return "\r\n" if 2 * text.count("\r\n") > feeds else "\n"


def declared_codec(data: bytes) -> str | None:
    """The codec that a coding comment or an XML declaration names, if `data` survives a round trip through it."""
    if found := _DECLARATION.match(data[:512]):
        with suppress(LookupError, ValueError):
            codec = codecs.lookup(found[1].decode()).name
            keeps_ascii = found[0].decode(codec, "replace")[-len(found[1]) :] == found[1].decode()
            if keeps_ascii and data.decode(codec).encode(codec) == data:
                return codec
    return None


def _wide_without_bom(head: bytes) -> Encoding | None:
    from charset_normalizer import from_bytes

    # Almost any bytes are valid UTF-16, but only text has blanks or is all ASCII.
    readings = from_bytes(head, cp_isolation=list(_WIDE), threshold=0.5)  # The default takes some code for noise.
    codec = next((each.encoding for each in readings if re.search(r"[ \r\n]|\A[!-~]+\Z", str(each))), None)
    return Encoding(codecs.lookup(codec).name) if codec else None
