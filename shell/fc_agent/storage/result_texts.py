"""The text of every result of a session, which the `output` tool can bring back after pruning or compaction."""

import os
import tempfile
from contextlib import suppress
from typing import BinaryIO

_IN_MEMORY_CHARS = 500_000


class ResultTexts:
    """Older texts move to a file without a name, so memory stays flat. The journal has them too, and refills this."""

    def __init__(self) -> None:
        self._recent: dict[str, str] = {}
        self._recent_chars = 0
        self._spans: dict[str, tuple[int, int]] = {}
        self._file: BinaryIO | None = None

    def add(self, call_id: str, text: str) -> None:
        self._recent[call_id] = text
        self._recent_chars += len(text)
        if self._recent_chars > _IN_MEMORY_CHARS:
            self._recent_chars = 0
            with suppress(OSError):  # What finds no room on the disk stays in memory.
                self._move_to_file()

    def get(self, call_id: str) -> str | None:
        if call_id in self._recent or call_id not in self._spans or self._file is None:
            return self._recent.get(call_id)
        start, length = self._spans[call_id]
        return os.pread(self._file.fileno(), length, start).decode(errors="surrogatepass")

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _move_to_file(self) -> None:
        file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        for call_id in list(self._recent):
            data, start = self._recent[call_id].encode(errors="surrogatepass"), file.tell()
            if file.write(data) != len(data):
                return
            self._spans[call_id] = start, len(data)
            del self._recent[call_id]
