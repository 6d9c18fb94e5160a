"""Full tool output, kept on disk under the id of its call, and the excerpt of it that the model sees."""

import codecs
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path

import trio
from attrs import evolve

from fc_agent.base.atomic import make_private_directory
from fc_agent.storage.base import Journal, Store
from fc_core.jsonvalue import clean_text, digest
from fc_core.outcomes import ToolDone

_MAX_STORED_BYTES = 64_000_000


class OutputStore:
    """With no directory it uses a private temporary one, which `close` removes. Nothing is made before it is needed."""

    def __init__(self, directory: Path | None, *, max_bytes: int = _MAX_STORED_BYTES) -> None:
        self._directory = directory
        self._is_temporary = directory is None
        self._max_bytes = max_bytes
        self.fallback: Callable[[str], str | None] = lambda call_id: None
        """Asked for the text of an id that has no file."""
        self.can_page: Callable[[], bool] = lambda: True
        """Whether the model has the output tool. A marker never sends it to a tool that it lacks."""
        self.cut: set[str] = set()
        """The calls of which `fallback` knows only an excerpt."""
        self._save: Callable[[str, bytes], Awaitable[None]] | None = None
        self._load: Callable[[str], Awaitable[bytes | None]] | None = None
        self._unsaved: list[str] = []

    def keep_in(self, store: Store | None, journal: Journal, session_id: str) -> None:
        """A store that has no folders may keep outputs itself. The temporary files are then only a cache."""
        if load := getattr(store, "load_output", None):
            self._save, self._load = getattr(journal, "save_output", None), partial(load, session_id)

    async def save(self) -> None:
        """Hand the store what has been cut since the last call. It goes before the record that refers to it."""
        while self._save and self._unsaved:
            if path := self._stored(call_id := self._unsaved.pop()):
                try:
                    with trio.CancelScope(shield=True):
                        await self._save(call_id, path.read_bytes())
                except Exception:  # The call has happened, and its excerpt is worth more than this error.
                    logging.getLogger("fc_agent").exception("The full output of %s could not be stored.", call_id)

    async def fetch(self, call_id: str) -> Path | bytes | None:
        """Like `find`, but it also asks the store."""
        kept = await self._load(call_id) if self._load and not self._stored(call_id) else None
        return self.find(call_id) if kept is None else kept

    def fit(self, call_id: str, done: ToolDone, max_chars: int) -> ToolDone:
        """`done` if it fits, else its head and tail, with the whole text stored."""
        text = done.output
        if len(text) <= max_chars:
            return done
        if done.full_digest and self._stored(call_id):
            # It is an excerpt already, and must not replace the whole.
            marker = f'[Cut. Read it all with the output tool: id="{call_id}"]' if self.can_page() else "[Cut]"
            head, tail = _ends(text, text, max_chars - len(marker) - 2)
            return evolve(done, output=_joined(head, marker, tail, max_chars))
        sink = self.sink(call_id, max_chars)
        sink.add(text)
        cut = sink.finish()
        return evolve(done, output=cut.output, full_digest=done.full_digest or cut.full_digest)

    def sink(self, call_id: str, max_chars: int) -> "OutputSink":
        """`fit` for output that arrives in pieces. Always call its `finish`."""
        copy = _StoredCopy(lambda: self._prepare(call_id), self._max_bytes, partial(self._unsaved.append, call_id))
        return OutputSink(call_id, max_chars, copy, can_page=self.can_page())

    def find(self, call_id: str) -> Path | bytes | None:
        """A call's output in UTF-8: the file that holds it, or else what `fallback` knows."""
        if path := self._stored(call_id):
            return path
        text = None if call_id in self.cut else self.fallback(call_id)
        return None if text is None else clean_text(text).encode()

    def close(self) -> None:
        if self._is_temporary and self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
            self._directory = None

    def _stored(self, call_id: str) -> Path | None:
        path = self._directory and self._directory / _file_name(call_id)
        return path if path and os.path.isfile(path) else None

    def _prepare(self, call_id: str) -> Path:
        self._directory = self._directory or Path(tempfile.mkdtemp(prefix="fc-agent-outputs-"))
        make_private_directory(self._directory)
        return self._directory / _file_name(call_id)


def ids_in(excerpt: str) -> list[str]:
    """The ids that the markers in a cut result name."""
    return re.findall(r'with the output tool: id="([^"\n]+)"', excerpt)


def _file_name(call_id: str) -> str:
    """A model chose the id, so no part of it becomes a path."""
    return digest(clean_text(call_id).encode()) + ".txt"


class _StoredCopy:
    """The file that holds a whole output, up to a cap. If it cannot be written, the call still gets its excerpt."""

    def __init__(self, prepare: Callable[[], Path], max_bytes: int, on_whole: Callable[[], None]) -> None:
        self._prepare, self._on_whole = prepare, on_whole
        self._max_bytes = max_bytes
        self._written = 0
        self._file: tuple[Path, int] | None = None
        self.is_capped = False
        self.failure = ""

    def write(self, data: bytes) -> None:
        if self.is_capped or self.failure:
            return
        room = self._max_bytes - self._written
        if len(data) > room:
            self.is_capped = True
            note = f"\n[Only the first {self._max_bytes:,} bytes of this output were stored.]\n"
            data = (data[:room].decode(errors="ignore") + note).encode()
        self._written += len(data)
        try:
            if self._file is None:
                path = self._prepare()
                self._file = path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
            while data:
                data = data[os.write(self._file[1], data) :]
        except OSError as error:
            self.failure = error.strerror or str(error)
            self.close()

    def close(self) -> None:
        if self._file is None:
            return
        (path, descriptor), self._file = self._file, None
        with suppress(OSError):
            os.close(descriptor)
            if self.failure:
                path.unlink()
            else:
                self._on_whole()


class OutputSink:
    """Takes any amount of output and holds only its two ends in memory."""

    def __init__(self, call_id: str, max_chars: int, copy: _StoredCopy, *, can_page: bool) -> None:
        self._can_page = can_page
        self._call_id = call_id
        self._max_chars = max_chars
        self._copy = copy
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._hash = blake2b(digest_size=12)  # `jsonvalue.digest`, in pieces.
        self._head = self._tail = ""
        self._chars = self._newlines = 0

    def write(self, data: bytes) -> str:
        """Returns the characters that these bytes completed."""
        text = self._decoder.decode(data)
        self.add(text)
        return text

    def finish(self, last_line: str = "", *, is_error: bool = False) -> ToolDone:
        """`last_line` is added to the output, and is the last thing to be cut from it."""
        self.add(self._decoder.decode(b"", final=True))
        if last_line:
            self.add(last_line if self._tail[-1:] in ("", "\n") else "\n" + last_line)
        self._copy.close()
        if self._chars <= self._max_chars:
            return ToolDone(self._head, is_error)
        widest_marker = self._marker(self._newlines + 1, self._newlines + 1, self._chars)
        head, tail = _ends(self._head, self._tail, self._max_chars - len(widest_marker) - 2, len(last_line))
        last_cut_line = self._newlines - tail.count("\n") + (self._tail[-len(tail) - 1 :][:1] != "\n")
        marker = self._marker(head.count("\n") + 1, last_cut_line, self._chars - len(head) - len(tail))
        return ToolDone(_joined(head, marker, tail, self._max_chars), is_error, full_digest=self._hash.hexdigest())

    def add(self, text: str) -> None:
        data = text.encode()
        self._hash.update(data)
        if self._chars > self._max_chars:
            self._copy.write(data)
        else:
            if self._chars + len(text) > self._max_chars:
                self._copy.write(self._head.encode() + data)
            self._head += text[: self._max_chars - self._chars]
        self._tail = (self._tail + text)[-self._max_chars - 1 :]
        self._chars += len(text)
        self._newlines += text.count("\n")

    def _marker(self, first_line: int, last_line: int, chars: int) -> str:
        cut = f"{chars:,} characters cut, lines {first_line}-{last_line}"
        if not self._can_page:
            return f"[{cut}. To see them, ask for less at a time]"
        if self._copy.failure:
            return f"[{cut}. They could not be stored: {self._copy.failure}]"
        what = "Only the start was stored. Read it" if self._copy.is_capped else "Read them"
        return f'[{cut}. {what} with the output tool: id="{self._call_id}", offset={first_line}]'


def _ends(start: str, end: str, room: int, min_tail: int = 0) -> tuple[str, str]:
    """Four fifths of `room` from `start` and the rest from `end`: whole lines, unless that wastes half of it."""
    if room <= 0:
        return "", ""
    tail_room = min(room, max(room // 5, min_tail))
    head, tail = start[: room - tail_room], end[len(end) - tail_room :]
    if (stop := head.rfind("\n") + 1) * 2 >= len(head):
        head = head[:stop]
    begin = end[-tail_room - 1 :].find("\n")
    if 0 <= begin <= min(tail_room // 2, tail_room - min_tail):
        tail = tail[begin:]
    return head, tail


def _joined(head: str, marker: str, tail: str, max_chars: int) -> str:
    gap = "" if head[-1:] in ("", "\n") else "\n"
    return f"{head}{gap}{marker}\n{tail}"[:max_chars]
