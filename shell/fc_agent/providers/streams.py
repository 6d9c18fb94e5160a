"""A response's deltas as the journal keeps them, and back.

The text is nearly always in the answer already, so a `Stream` holds only where it was cut and when each piece came. A
token is about four characters, and spelling out two numbers for each would double the journal. So they are compressed.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

import orjson

from fc_core.jsonvalue import clean_text
from fc_core.outcomes import Answer, Stream
from fc_core.payloads import Reply

DeltaKind: TypeAlias = Literal["text", "reasoning", "tool"]
TimedDelta: TypeAlias = tuple[DeltaKind, str, int]
"""Its kind, its text, and the milliseconds from the start of the attempt."""

_KINDS: dict[str, DeltaKind] = {"t": "text", "r": "reasoning", "c": "tool"}
_LETTERS = {kind: letter for letter, kind in _KINDS.items()}
_TICK_MS = 10
"""Finer times would be mostly the network's noise, which does not compress."""
_MAX_UNPACKED_BYTES = 64 * 2**20


def pack(deltas: Sequence[TimedDelta], reply: Reply) -> Stream | None:
    if not deltas:
        return None
    kinds, texts, times = zip(*deltas, strict=True)
    if not all(map(str.isascii, texts)):
        texts = tuple(map(clean_text, texts))
    gaps = [later // _TICK_MS - earlier // _TICK_MS for earlier, later in pairwise((0, *times))]
    columns = orjson.dumps(["".join(map(_LETTERS.__getitem__, kinds)), list(map(len, texts)), gaps])
    beside: dict[str, str] = {}
    for kind in set(kinds):
        streamed = "".join([text for each, text in zip(kinds, texts, strict=True) if each == kind])
        if streamed != _held_by(reply, kind):
            beside[kind] = streamed
    return Stream(b64encode(zlib.compress(columns, 4, wbits=-10)).decode(), **beside)


def unpack(stream: Stream | None, reply: Reply) -> list[TimedDelta]:
    """Raises ValueError if `stream` is damaged.

    With no stream, as in an old journal, each kind comes in one piece. If the answer's text has been edited or masked
    since, the pieces still add up to it.
    """
    if stream is None:
        whole: list[TimedDelta] = [(kind, _held_by(reply, kind), 0) for kind in ("reasoning", "text")]
        whole += [("tool", call.name, 0) for call in reply.message.calls] if isinstance(reply, Answer) else []
        return [each for each in whole if each[1]]
    sources = {kind: getattr(stream, kind) or _held_by(reply, kind) for kind in _LETTERS}
    offsets, now = dict.fromkeys(sources, 0), 0
    deltas: list[TimedDelta] = []
    try:
        letters, sizes, gaps = orjson.loads(
            zlib.decompressobj(-15).decompress(b64decode(stream.deltas), _MAX_UNPACKED_BYTES)
        )
        last = {letter: index for index, letter in enumerate(letters)}
        for index, (letter, size, gap) in enumerate(zip(letters, sizes, gaps, strict=True)):
            kind, now = _KINDS[letter], now + gap * _TICK_MS
            if text := sources[kind][offsets[kind] : None if index == last[letter] else offsets[kind] + size]:
                deltas.append((kind, text, now))
            offsets[kind] += size
    except (zlib.error, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"The deltas of a recorded stream are damaged: {error}") from None
    return deltas


def _held_by(reply: Reply, kind: DeltaKind) -> str:
    if not isinstance(reply, Answer):
        return ""
    message = reply.message
    if kind == "tool":
        return "".join([call.name for call in message.calls])
    return message.text if kind == "text" else message.reasoning
