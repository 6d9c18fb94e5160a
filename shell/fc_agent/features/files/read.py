"""The `read` tool: a page of a file's lines or of a directory's names, in flat memory."""

import codecs
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import accumulate, chain
from typing import BinaryIO

import trio

from fc_agent.base.text import Encoding, detect_encoding, usual_line_end
from fc_agent.features.files.target import (
    MAX_CHANGE_BYTES,
    OTHER_ARGUMENTS,
    PATH_SCHEMA,
    Target,
    reads_file,
    run_on_file,
)
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.views.wording import counted
from fc_core.config import ToolSpec
from fc_core.jsonvalue import JsonObject, digest
from fc_core.outcomes import FileTouch, ToolDone

_DEFAULT_LINES = 2000
_LINE_CHARS = 2000
_CHUNK_BYTES = 2**20
_CUT = " [line cut: read on with offset={}, column={}]"
_FOOTER_CHARS = 100


class _Page:
    """Is given every line in turn, and keeps those that were asked for and fit."""

    def __init__(self, arguments: JsonObject, max_chars: int, *, numbered: bool, size: int = 0) -> None:
        self._first = int(arguments.get("offset") or 1)  # Models often count from 0.
        self._column = int(arguments.get("column") or 1)
        self._limit = int(arguments.get("limit", _DEFAULT_LINES))
        self._room = max_chars - _FOOTER_CHARS
        # A long line is cut so that it leaves room for others, unless the file is small or that line is what is wanted.
        has_room = size <= self._room // 2 or "column" in arguments or self._limit == 1
        self._width = max(self._room, 1) if has_room else _LINE_CHARS
        self.longest_needed = self._column + self._width + 1
        self._numbered = numbered
        self._shown: list[str] = []
        self._cuts: dict[int, int] = {}
        """By line, the first column that is not shown."""
        self._total = 0
        self.is_full = False

    def add(self, lines: list[str]) -> None:
        start = max(0, self._first - 1 - self._total)
        self._total += len(lines)
        if self.is_full or not (waiting := lines[start:]):
            return
        number, wanted = self._first + len(self._shown), waiting[: self._limit - len(self._shown)]
        widths = dict.fromkeys((n for n, line in enumerate(wanted, number) if len(line) > self._width), self._width)
        if not self._shown:
            wanted[0] = wanted[0][self._column - 1 :]
            if len(wanted[0]) > (width := min(self._width, max(1, self._room - len(_CUT) - 30))):
                widths[number] = width  # A page always makes progress.
            else:
                widths.pop(number, None)
        cuts = {n: width + (self._column if n == self._first else 1) for n, width in widths.items()}
        for n, width in widths.items():
            wanted[n - number] = wanted[n - number][:width] + _CUT.format(n, cuts[n])
        rows = [f"{n}\t{line}" for n, line in enumerate(wanted, number)] if self._numbered else wanted
        fitting = bisect_right(list(accumulate([len(row) + 1 for row in rows])), self._room + 1)
        fitting = max(fitting, int(not self._shown))
        self._cuts |= {n: cuts[n] for n in sorted(cuts) if n < number + fitting}
        self._shown += rows[:fitting]
        self._room -= sum(map(len, rows[:fitting])) + fitting
        self.is_full = fitting < len(waiting)

    def render(self, name: str, *, saw_all: bool = True) -> str:
        if not self._total:
            return f"[{name} is empty.]"
        if not self._shown:
            raise ToolError(f"offset {self._first} is past the end: {name} has {counted(self._total, 'line')}.")
        text = "\n".join(self._shown)
        if not self.is_full:
            return text
        last = self._first + len(self._shown) - 1
        total = f" of {self._total}" if saw_all else ""
        return f"{text}\n[Lines {self._first}-{last}{total}. Read on with offset={last + 1}.]"

    @property
    def details(self) -> JsonObject:
        """Tells the ledger each stretch shown, from one line and column to another. Empty for a whole file."""
        starts = [(self._first, self._column), *((number + 1, 1) for number in self._cuts)]
        ends = [*self._cuts.items(), (self._first + len(self._shown), 1)]
        if not self._total or (starts, ends) == ([(1, 1)], [(self._total + 1, 1)]):
            return {}
        return {"shown": [[*start, *end] for start, end in zip(starts, ends, strict=True)], "lines": self._total}


class _Chunks:
    """A file's bytes. They are hashed on the way, to the same digest that `jsonvalue.digest` gives."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = blake2b(digest_size=12)

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._file.read(_CHUNK_BYTES):
            self.hash.update(chunk)
            yield chunk
            if len(chunk) == _CHUNK_BYTES:
                with suppress(RuntimeError):  # Not in a thread: the file was small when the call began.
                    trio.from_thread.check_cancelled()


class _IsImage(Exception):
    """Even a small file can take long to decode, so the work moves to a thread."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data


async def _run(arguments: JsonObject, context: ToolContext) -> ToolDone:
    try:
        return await run_on_file("read", _read, arguments, context)
    except _IsImage as found:
        return await trio.to_thread.run_sync(_show, found.name, found.data, context.vision, abandon_on_cancel=True)


def _show(name: str, data: bytes, can_see: bool) -> ToolDone:
    from fc_agent.workspace.images import MAX_FILE_BYTES, UnusableImage, fit

    seen = digest(data)
    files = (FileTouch(name, seen, seen),) if len(data) <= MAX_FILE_BYTES else ()
    if not can_see:
        return ToolDone(
            f"[{name} is an image, and this model cannot see images.]", files=files, details={"image": True}
        )
    try:
        fitted = fit(data, name)
    except UnusableImage as error:
        return ToolDone(str(error), is_error=True, files=files)
    shrunk = "" if fitted.size == fitted.original_size else ", shrunk to {}x{}".format(*fitted.size)
    width, height = fitted.original_size
    return ToolDone(f"[{name} is an image of {width}x{height} pixels{shrunk}.]", images=(fitted.image,), files=files)


def _read(target: Target, arguments: JsonObject, context: ToolContext) -> ToolDone:
    from fc_agent.workspace.images import MAX_FILE_BYTES, looks_like_image

    size = target.status.st_size if target.status else 0
    page = _Page(arguments, context.max_chars, numbered=not target.is_directory, size=size)
    if target.is_directory:
        with os.scandir(target.path) as entries:
            page.add(sorted(map(_entry_name, entries)))
        return ToolDone(page.render(target.name))
    with target.open() as file:
        size = os.fstat(file.fileno()).st_size
        # A digest guards against overwriting. A file too large for write and edit needs none, so it is not read out.
        read_out = size <= MAX_CHANGE_BYTES
        chunks = _Chunks(file)
        head = next(iter(chunks), b"")
        if looks_like_image(head):
            raise _IsImage(target.name, head + file.read(MAX_FILE_BYTES))
        if encoding := detect_encoding(head):
            for lines in _lines(head, chunks, encoding, page.longest_needed):
                page.add(lines)
                if page.is_full and not read_out:
                    break
            output = page.render(target.name, saw_all=read_out)
        else:
            output = f"[{target.name} is a binary file of {size:,} bytes, which cannot be shown as text.]"
            if read_out and size > len(head):
                for _ in chunks:
                    pass
    seen = chunks.hash.hexdigest()
    return ToolDone(output, files=(FileTouch(target.name, seen, seen),) if read_out else (), details=page.details)


def _lines(head: bytes, rest: Iterable[bytes], encoding: Encoding, longest: int) -> Iterator[list[str]]:
    """The lines of each chunk. Of a line that spans chunks, only enough is kept to show it and see that it is cut."""
    decoder = codecs.getincrementaldecoder(encoding.codec)(_REPLACE_EACH)
    start = decoder.decode(head[len(encoding.bom) :])
    line_end = "\r" if usual_line_end(start) == "\r" else "\n"
    unfinished = ""
    for text in chain([start], map(decoder.decode, rest)):
        *lines, unfinished = (unfinished + text).replace("\r\n", "\n").split(line_end)
        unfinished = unfinished[:longest]
        yield lines
    if unfinished := unfinished + decoder.decode(b"", final=True):
        yield [unfinished]


def _replace_each(error: UnicodeError) -> tuple[str, int]:
    """One U+FFFD for each invalid byte of UTF-8, as edit counts them. The stock handler merges some."""
    assert isinstance(error, UnicodeDecodeError)
    return "\ufffd" * (error.end - error.start if error.encoding == "utf-8" else 1), error.end


_REPLACE_EACH = "fc_agent.replace_each"
codecs.register_error(_REPLACE_EACH, _replace_each)


def _entry_name(entry: os.DirEntry[str]) -> str:
    name = entry.name if entry.name.isprintable() else repr(entry.name)
    with suppress(OSError):
        if entry.is_dir():
            return name + "/"
    return name


READ = Tool(
    ToolSpec(
        "read",
        "Read a text file or an image, or list a directory. "
        "Paths are absolute or relative to the workspace. Each line comes "
        "after its number and a tab, which are not part of the file. Gives up to 2000 lines, "
        "and says how to read on. To see several files, call it for all of them at once.",
        {
            "type": "object",
            "properties": {
                "file_path": PATH_SCHEMA,
                "offset": {"type": "integer", "minimum": 0, "description": "First line, counted from 1"},
                "limit": {"type": "integer", "minimum": 1, "description": "Number of lines"},
                "column": {"type": "integer", "minimum": 0},
            },
            "required": ["file_path"],
            "additionalProperties": False,
        },
        read_only=True,
        role="read",
        other_names=("read_file", "view", "view_file", "open_file", "ls", "list_dir", "list_directory"),
        other_arguments={
            **OTHER_ARGUMENTS,
            "dir_path": "file_path",
            "start_line": "offset",
            "max_lines": "limit",
            **dict.fromkeys(("end_line", "view_range", "line_range"), "offset..limit"),
        },
    ),
    _run,
    reads_file,
    title="file_path",
)
