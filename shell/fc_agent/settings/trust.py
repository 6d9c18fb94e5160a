"""Which of a project's files the user has trusted. Trust is in a file's content, so it lapses when that changes."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import orjson
from attrs import frozen

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError, StorageError
from fc_agent.base.homes import Homes
from fc_agent.settings.files import MAX_BYTES, read_json_object
from fc_core.jsonvalue import canonical, clean_text, digest

Part = Literal["scripts", "mcp"]
PARTS: dict[Part, tuple[str, str]] = {"scripts": ("package.json", "scripts"), "mcp": (".mcp.json", "mcpServers")}
"""What a workspace can make run, besides its settings: the file, and the key in it."""
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


@frozen
class Trust:
    homes: Homes
    workspace: Path
    is_given: bool = False
    """For this run, whatever the files hold."""

    def holds(self, path: Path, content: Any) -> bool:
        """Pass the content that you will act on, so that it cannot change between the check and its use."""
        if self.is_given:
            return True
        with suppress(SettingsError):
            return read_json_object(self._record(path)).get("digest") == digest(canonical(content))
        return False

    def covers(self, part: Part) -> bool:
        with suppress(SettingsError):
            return self.holds(*self.content_of(part))
        return self.is_given

    def content_of(self, part: Part) -> tuple[Path, Any]:
        name, key = PARTS[part]
        return self.workspace / name, read_json_object(self.workspace / name).get(key)

    def grant(self, path: Path, content: Any) -> None:
        record = self._record(path)
        entry = {"format": 1, "path": clean_text(str(path)), "digest": digest(canonical(content))}
        try:
            write_privately(record, orjson.dumps(entry))
        except OSError as error:
            raise StorageError(f"Cannot write {record}: {error.strerror}. Mend that, or use --trust.") from None

    def revoke(self, path: Path) -> None:
        try:
            self._record(path).unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot remove {self._record(path)}: {error.strerror}. Remove it by hand.") from None

    def _record(self, path: Path) -> Path:
        return self.homes.data / "trust" / f"{digest(os.fsencode(path))}.json"


def scripts_named_in(commands: Any, folder: Path) -> dict[str, str]:
    """The digests of the project's files that these commands name. What those files run in turn is out of sight."""
    found = {}
    for word in set(re.findall(r"[\w./-]+", re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", " ", canonical(commands).decode()))):
        path = folder / word.lstrip("/")
        with suppress(OSError):
            if path.is_file() and _is_script(path):
                with path.open("rb") as file:
                    found[word] = digest(file.read(MAX_BYTES))
    return found


def _is_script(path: Path) -> bool:
    """Not a log that a hook appends to, which would end the trust at every run."""
    return os.access(path, os.X_OK) or path.suffix in _SCRIPT_SUFFIXES
