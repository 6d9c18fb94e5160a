"""A shell word, and what can be known of its value beforehand."""

import re
from glob import escape
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node


class Word(NamedTuple):
    raw: str
    value: str | None
    """Without quotes. None if it is only known at run time."""
    glob: str | None = None


def text_of(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def literal(text: str) -> Word:
    return Word(text, text)


def word_of(node: "Node", home: str) -> Word:
    raw, pieces = text_of(node), _pieces(node)
    if pieces is None:
        return Word(raw, None)
    if raw == "\\-":
        return literal("-")
    if raw == "~" or raw.startswith("~/"):
        pieces[0] = (home, True)
    bare = "".join("_" if quoted else text for text, quoted in pieces)
    has_braces = "{" in bare and "}" in bare and ("," in bare or ".." in bare)
    if has_braces or re.search(r"^~|[=:]~|[$`]", bare):
        return Word(raw, None)
    glob = "".join(escape(text) if quoted else text for text, quoted in pieces)
    return Word(raw, "".join(text for text, _ in pieces), glob if re.search(r"[*?]|\[.", bare) else None)


def _pieces(node: "Node") -> list[tuple[str, bool]] | None:
    """Each stretch of text, and whether it is quoted."""
    raw = text_of(node)
    match node.type:
        case "word" | "number" if not node.children:
            return [(each[-1], len(each) > 1) for each in re.findall(r"\\.|.", raw, re.DOTALL)]
        case "raw_string":
            return [(raw[1:-1], True)]
        case "string" if all(child.type == "string_content" for child in node.named_children):
            return [(re.sub(r'\\(?:([$`"\\])|\n)', lambda found: found[1] or "", raw[1:-1]), True)]
        case "ansi_c_string" if raw.isascii() and re.fullmatch(_PLAIN_ESCAPES, raw[2:-1]):
            return [(raw[2:-1].encode().decode("unicode_escape"), True)]
        case "concatenation" | "command_name":
            parts = [_pieces(child) for child in node.children]
            return None if None in parts else [piece for part in parts for piece in part or ()]
        case _:
            return None if node.is_named or raw == "$" else [(raw, False)]


_PLAIN_ESCAPES = r"""(?:[^\\]|\\[nt\\'"]|\\x[2-7][0-9a-fA-F]|\\1[0-7]{2})*"""
