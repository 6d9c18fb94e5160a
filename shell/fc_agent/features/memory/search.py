"""Finds memories by their words, then by their links and tags."""

import re
import sqlite3
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from fc_agent.features.memory.store import Entry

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


class Index:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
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
