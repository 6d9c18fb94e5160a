"""A project's memories: one Markdown file each, which people may edit at any time."""

import json
import os
import re
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fc_agent.base.atomic import write_atomically
from fc_agent.workspace.folders import memory_files
from fc_agent.workspace.markdown import Unusable, read_page
from fc_core.jsonvalue import clean_text

TYPES = ("user", "feedback", "project", "reference")
MAX_CHARS = 2_000
_MAX_TERMS = 64
_SHORT_QUERY = 4
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2,}")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """about after again all also am an and any are as at be been before but by can could did do does don for from
        get go had has have he her here him his how if in into is it its just let like ll make may me more most my need
        no not now of off ok on one only or our out over please re see she should so some than thanks that the their
        them then there these they this those to too up us use used uses using ve very want was we were what when where
        which who why will with would yes you your""",
    )
)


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


class Index:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        import sqlite3  # Only a project with memories pays for it.

        self._entries = entries
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE notes USING fts5(name UNINDEXED, head, body, tokenize=porter)")
        rows = [(e.name, _spaced(" ".join((e.name, *e.tags))), _spaced(e.text)) for e in entries.values()]
        self._db.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)
        self._linked: defaultdict[str, list[str]] = defaultdict(list)
        self._tagged: defaultdict[str, list[str]] = defaultdict(list)
        for entry in entries.values():
            for other in filter(entries.__contains__, entry.links):
                self._linked[entry.name].append(other)
                self._linked[other].append(entry.name)
            for tag in entry.tags:
                self._tagged[tag].append(entry.name)

    def search(self, query: str, limit: int, hops: int) -> list[Entry]:
        found = dict.fromkeys(self._by_text(query)[:limit])
        for _ in range(hops):
            for name in list(self._neighbours(list(found))):
                if len(found) < limit:
                    found.setdefault(name)
        return [self._entries[name] for name in found]

    def _by_text(self, query: str) -> list[str]:
        """One shared word is chance, unless it is in the name or the tags, or the query has few others."""
        words = dict.fromkeys(re.findall(r"[^\W_]{2,}", _spaced(query.lower())))
        # Letters and digits in quotes are never FTS5 syntax.
        terms = [f'"{word}"' for word in words if word not in _COMMON][:_MAX_TERMS]
        if not terms:
            return []
        anywhere = " OR ".join(terms)
        hits = Counter(name for term in terms for name in self._matching(term))
        titled = set(self._matching(f"head: ({anywhere})"))
        ranked = self._matching(anywhere, "ORDER BY bm25(notes, 0, 3, 1), name")
        return [name for name in ranked if hits[name] > 1 or name in titled or len(terms) <= _SHORT_QUERY]

    def _matching(self, expression: str, order: str = "") -> list[str]:
        return [row[0] for row in self._db.execute(f"SELECT name FROM notes WHERE notes MATCH ? {order}", [expression])]

    def _neighbours(self, names: list[str]) -> Iterator[str]:
        """Links come first, then tags, the rarest first."""
        for name in names:
            yield from self._linked[name]
        tags = {tag for name in names for tag in self._entries[name].tags}
        for tag in sorted(tags, key=lambda each: (len(self._tagged[each]), each)):
            yield from self._tagged[tag]


def _spaced(text: str) -> str:
    """Scripts that are written without spaces are searched by pairs of characters."""
    return _UNSPACED.sub(lambda run: "".join(f" {run[0][at : at + 2]} " for at in range(len(run[0]) - 1)), text)
