"""Making text fit."""

from collections.abc import Sequence


def clipped(text: str, max_chars: int, marker: str = "\n[... cut to fit the context window ...]\n") -> str:
    """Its start and its end."""
    if len(text) <= max_chars:
        return text
    if (room := max_chars - len(marker)) <= 0:
        return text[: max(max_chars, 0)]
    return text[: room - room // 3] + marker + text[len(text) - room // 3 :]


def one_line(text: str, max_chars: int) -> str:
    return clipped(" ".join(text.split()), max_chars, "…")


def fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest cap under which all of `sizes` fit in `room`."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return share
        room -= size
    return max(sizes, default=0)
