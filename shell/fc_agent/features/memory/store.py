"""A project's memories: one Markdown file each, which people may edit at any time."""

import json
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fc_agent.base.atomic import write_atomically
from fc_agent.workspace.folders import memory_files
from fc_agent.workspace.markdown import Unusable, read_page
from fc_core.jsonvalue import clean_text

if TYPE_CHECKING:
    from fc_agent.features.memory.search import Index

TYPES = ("user", "feedback", "project", "reference")
MAX_CHARS = 2_000


class Entry(NamedTuple):
    name: str
    text: str
    type: str = "project"
    tags: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    supersedes: tuple[str, ...] = ()

    def shown(self, limit: int = MAX_CHARS) -> str:
        cut = " [Cut short. A search with the memory tool shows more.]" if len(self.text) > limit else ""
        return f"[{self.name}, {self.type}] {self.text[:limit]}{cut}"


def slug(name: str) -> str:
    """Letters, digits and hyphens only, so a name is never a path."""
    return "-".join(re.findall(r"[^\W_]+", name.lower().removesuffix(".md")))[:60].strip("-")


def slugs(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(slug, names))))


class MemoryStore:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._files: dict[str, tuple[object, Entry | str]] = {}
        self._index: Index | None = None

    def load(self) -> tuple[dict[str, Entry], list[str]]:
        """The memories that nothing supersedes, and warnings. Only files that have changed are read again."""
        with self._lock:
            files = {}
            for file in sorted(memory_files(self.folder), key=lambda each: each.name):
                stamp, known = _stamp(file), self._files.get(file.path)
                files[file.path] = known if known and known[0] == stamp else (stamp, _read(Path(file.path)))
            if files != self._files:
                self._files, self._index = files, None
        entries = [each for _, each in files.values() if isinstance(each, Entry)]
        superseded = {old for each in entries for old in each.supersedes if old != each.name}
        current = {each.name: each for each in entries if each.name not in superseded}
        return current, [each for _, each in files.values() if isinstance(each, str)]

    def search(self, query: str, limit: int, hops: int) -> list[Entry]:
        with self._lock:
            entries, _ = self.load()
            if not entries:
                return []
            from fc_agent.features.memory.search import Index

            self._index = self._index or Index(entries)
            return self._index.search(query, limit, hops)

    def save(self, entry: Entry, *, replace: bool) -> str:
        """Returns its name. Without `replace`, a name that is taken gets a number."""
        with self._lock:
            taken = self._paths()
            name, number = entry.name, 1
            while name in taken and not replace:
                number += 1
                name = f"{entry.name[:50].rstrip('-')}-{number}"
            lists = {"tags": entry.tags, "links": entry.links, "supersedes": entry.supersedes}
            front = "".join(f"{key}: [{', '.join(values)}]\n" for key, values in lists.items() if values)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            text = f"---\ntype: {entry.type}\n{front}---\n\n{entry.text}\n"
            write_atomically(taken.get(name, self.folder / f"{name}.md"), clean_text(text).encode())
            return name

    def forget(self, name: str) -> bool:
        with self._lock:
            if path := self._paths().get(name):
                path.unlink(missing_ok=True)
            return path is not None

    def _paths(self) -> dict[str, Path]:
        return {slug(each.name): Path(each.path) for each in memory_files(self.folder)}


def _stamp(file: os.DirEntry[str]) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _read(path: Path) -> Entry | str:
    """The memory, or a warning."""
    try:
        page = read_page(path)
        if (kind := page.line("type").lower() or "project") not in TYPES:
            raise Unusable(f"its type is {json.dumps(kind[:40])}, and must be one of {', '.join(TYPES)}")
        if not (name := slug(path.name)):
            raise Unusable("its name needs a letter or a digit")
    except Unusable as error:
        return error.warning(path)
    text = "\n".join(filter(None, (page.line("description"), page.body)))
    links = (*page.items("links"), *re.findall(r"\[\[([^\[\]\n]{1,80})\]\]", text))
    return Entry(name, text, kind, slugs(page.items("tags")), slugs(links), slugs(page.items("supersedes")))
