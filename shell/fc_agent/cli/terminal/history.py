"""What was typed before: one JSON string a line, in a file that only the user can read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson
from prompt_toolkit.history import History

from fc_core.jsonvalue import clean_text

_LOADED_BYTES = 1_000_000


class PrivateHistory(History):
    """A history that cannot be read or written is no reason to stop."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOADED_BYTES))
            for line in reversed(file.readlines()):
                with suppress(orjson.JSONDecodeError):
                    if isinstance(entry := orjson.loads(line), str):
                        yield entry

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(orjson.dumps(clean_text(string)) + b"\n")
