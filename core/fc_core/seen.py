"""An immutable set of strings that is cheap to grow."""

from zlib import crc32

from attrs import frozen

_BUCKETS = 128


@frozen
class Seen:
    """Adding copies one bucket, not the whole set, so a long session's steps cost what a short one's do."""

    _buckets: tuple[frozenset[str], ...] = (frozenset(),) * _BUCKETS

    def __contains__(self, item: str) -> bool:
        return item in self._buckets[crc32(item.encode()) % _BUCKETS]

    def adding(self, *items: str) -> "Seen":
        buckets = list(self._buckets)
        for item in items:
            buckets[crc32(item.encode()) % _BUCKETS] |= {item}
        return Seen(tuple(buckets))
