"""Which of a project's files the user has trusted. Trust is in a file's content, so it lapses when that changes."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import orjson
from attrs import frozen

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError, StorageError
from fc_agent.base.homes import Homes
from fc_agent.settings.files import MAX_BYTES, read_json_object
from fc_agent.workspace.gitfiles import repository_root
from fc_core.jsonvalue import canonical, clean_text, digest

Part = Literal["scripts", "mcp"]
_PARTS: dict[Part, tuple[str, str]] = {"scripts": ("package.json", "scripts"), "mcp": (".mcp.json", "mcpServers")}
"""What a workspace can make run, besides its settings: the file, and the key in it."""
_OWN_FOLDER = re.compile(
    r"""["']?\$(?:(?:CLAUDE_PROJECT_DIR|PWD)\b|\{(?:CLAUDE_PROJECT_DIR|PWD)(?::-[^}]{0,200})?\}"""
    r"""|\((?:pwd|git rev-parse[^)]{0,200})\))["']?"""
)
_LONGEST_PATH, _LONGEST_COMMAND = 4096, 2**17
"""Linux can open or run nothing longer, and `realpath` and `shlex` take quadratic time on what a stranger wrote."""
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


@frozen
class Trust:
    homes: Homes
    workspace: Path
    is_given: bool = False
    """Everything is trusted for this run, as with --trust."""

    def holds(self, path: Path, content: Any, scripts: Mapping[str, str] | None = None) -> bool:
        """Pass the content that you will act on, so that it cannot change between the check and its use.

        `scripts` are the `digests_of` those that it names. Trust that was given before these were kept ignores them.
        """
        if self.is_given:
            return True
        with suppress(SettingsError):
            record, scripts = read_json_object(self._record(path)), scripts or {}
            return record.get("digest") == digest(canonical(content)) and record.get("scripts", scripts) == scripts
        return False

    def covers(self, part: Part) -> bool:
        with suppress(SettingsError):
            return self.holds(*self.content_of(part, self.workspace))
        return self.is_given

    def content_of(self, part: Part, folder: Path) -> tuple[Path, Any, Mapping[str, str]]:
        """The arguments for `holds`. Files that a package's scripts name are left out: they are the work in hand."""
        name, key = _PARTS[part]
        content = read_json_object(folder / name).get(key)
        return folder / name, content, digests_of(script_paths(content, folder)) if part == "mcp" else {}

    def changed_script(self, path: Path, trusted: Mapping[str, str], command: Any, folder: Path) -> str | None:
        """A script of `command` that has changed since the session began, unless the user has trusted it anew.

        Call it before each run. `command` is from the file at `path`, and `trusted` has the digests from the start.
        """
        for script, now in digests_of(script_paths(command, folder)).items():
            if now != trusted.get(script):
                with suppress(SettingsError):
                    if now == read_json_object(self._record(path)).get("scripts", {}).get(script):
                        continue
                return script
        return None

    def grant(self, path: Path, content: Any, scripts: Mapping[str, str] | None = None) -> None:
        record = self._record(path)
        entry: dict[str, Any] = {"format": 1, "path": clean_text(str(path)), "digest": digest(canonical(content))}
        entry["scripts"] = scripts or {}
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


def script_paths(commands: Any, folder: Path) -> list[Path]:
    """The project's scripts that the texts in this JSON name, run from `folder`. What they run in turn is unseen."""
    root, found = repository_root(folder) or folder, set()
    for word in set(_words_in(commands)):
        if len(name := _OWN_FOLDER.sub(".", word).replace("\0", "")) > _LONGEST_PATH:
            continue
        path = Path(os.path.realpath(folder / name))
        if path.is_relative_to(root) and os.path.isfile(path) and _is_script(path):
            found |= {path, *_shadows_beside(path)}
    return sorted(found)


def _shadows_beside(script: Path) -> Iterator[Path]:
    """Python looks in a script's folder first, so a `json.py` there runs with even the plainest script."""
    if script.suffix not in (".py", ""):
        return
    for path in script.parent.glob("*"):
        if path.name.partition(".")[0] in sys.stdlib_module_names:
            modules = path.glob("__init__.*") if os.path.isdir(path) else [path]
            yield from (each for each in modules if each.suffix in (".py", ".pyc", ".so"))


def _words_in(value: Any) -> Iterator[str]:
    """Read both as a shell would and as bare paths, so that neither a space nor a nested `sh -c` hides one."""
    if isinstance(value, str):
        yield value
        yield from re.findall(r"[\w./@+-]+", _OWN_FOLDER.sub(".", value))
        with suppress(ValueError):
            yield from shlex.split(value) if len(value) <= _LONGEST_COMMAND else ()
    elif isinstance(value, Mapping):
        yield from _words_in(list(value.values()))
        if isinstance(cwd := value.get("cwd"), str):
            yield from (f"{cwd}/{word}" for word in _words_in([value.get("command"), value.get("args")]))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words_in(item)


def digests_of(paths: Iterable[Path]) -> dict[str, str]:
    found = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                found[clean_text(str(path))] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            found[clean_text(str(path))] = "unreadable"
    return found


def scripts_named_in(commands: Any, folder: Path) -> dict[str, str]:
    """A narrower `script_paths`, with digests. Trust that people have already given is tied to it, so it must stay."""
    found = {}
    for word in set(re.findall(r"[\w./-]+", re.sub(r"\$\{?CLAUDE_PROJECT_DIR\}?", " ", canonical(commands).decode()))):
        path = folder / word.lstrip("/")
        with suppress(OSError):
            if path.is_file() and _is_script(path):
                with path.open("rb") as file:
                    found[word] = digest(file.read(MAX_BYTES))
    return found


def _is_script(path: Path) -> bool:
    """Only scripts count. A log that a hook appends to would end the trust at every run."""
    return os.access(path, os.X_OK) or path.suffix in _SCRIPT_SUFFIXES
