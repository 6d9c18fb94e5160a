"""Syntax errors by tree-sitter's grammars.

A grammar lags behind its language, and rejects some valid code. So its complaint counts only with evidence that holds
for any version of the language: brackets or quotes that do not pair, an operator with nothing after it, a separator
left out at a line's end, or the markers of a merge conflict.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import pairwise

from tree_sitter import Language, Node, Parser

_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}"}
_NEED_AN_OPERAND = {"=", ":=", "+=", "-=", "==", "===", "!=", "!==", "&&", "=>", "+", "-", "/", "%", "."}
_NO_OPERAND = {";", ")", "]", "}", ","}
_NEVER_ADJACENT = {(":", "="), ("(", ":"), ("(", ","), ("=", "="), (":", ";"), ("const", "="), ("let", "=")}
_BEFORE_A_VALUE = {"=", "(", "[", ",", ":", "+", "===", "!==", "from", "return"}
_LISTS = {"object", "array", "arguments", "array_expression", "field_declaration_list", "field_initializer_list"}
_LITERAL = r"string|number|true|false|null|\w+_literal"
_VALUE_END = rf"{_LITERAL}|\w*identifier|primitive_type|[)}}]"
_STATEMENT_START = {"let", "use", "fn", "pub", "self", "identifier", "}"}
_CONFLICT = r"(?m)^<{7} "


@cache
def _language(grammar: str) -> Language:
    if grammar in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{grammar}")())
    return Language(import_module(f"tree_sitter_{grammar}").language())


def _parsed(text: str, grammar: str) -> Node:
    return Parser(_language(grammar)).parse(f"{text}\n".encode(errors="replace")).root_node


def _line(node: Node) -> int:
    return node.start_point[0] + 1


def _first_error(node: Node) -> Node:
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    return node


def first_error_line(text: str, grammar: str) -> int | None:
    root = _parsed(text, grammar)
    return _line(_first_error(root)) if root.has_error else None


def certain_error(text: str, grammars: Sequence[str]) -> tuple[int, str] | None:
    """A line and a message, if the text is broken by each of the grammars."""
    found = None
    for grammar in grammars:
        root = _parsed(text, grammar)
        if not (root.has_error and (evidence := _evidence(text, root))):
            return None
        found = found or evidence
    return found


def _evidence(text: str, root: Node) -> tuple[int, str] | None:
    if conflict := re.search(_CONFLICT, text):
        return text.count("\n", 0, conflict.start()) + 1, "the marker of a merge conflict"
    tokens = list(_tokens(root))
    return (
        _open_string(tokens)
        or _unpaired_bracket(text, tokens, _line(_first_error(root)))
        or _lone_operator(tokens)
        or (_open_apostrophe(text, tokens) if root.type == "program" else None)  # In Rust it may be a lifetime.
        or _missing_separator(root, tokens)
    )


def _tokens(root: Node) -> Iterator[Node]:
    """The leaves that are really in the text. A string that parses is one token."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.is_missing or "comment" in node.type:
            continue
        if node.child_count and (node.has_error or not re.search("string|regex|token_tree", node.type)):
            pending += reversed(node.children)
        else:
            yield node


def _open_string(tokens: list[Node]) -> tuple[int, str] | None:
    for quote in '"`':
        if len(marks := [token for token in tokens if token.type == quote]) % 2:
            return _line(marks[0]), "a string is never closed"
    return None


def _open_apostrophe(text: str, tokens: list[Node]) -> tuple[int, str] | None:
    """Only where a value starts, since one in the text of JSX needs no partner."""
    for before, token in pairwise(tokens):
        is_opening = token.type == "'" and before.type in _BEFORE_A_VALUE
        if is_opening and text.split("\n")[_line(token) - 1].count("'") % 2:
            return _line(token), "a string is never closed"
    return None


def _only_error(node: Node) -> Node | None:
    while not (node.is_error or node.is_missing):
        if len(inner := [child for child in node.children if child.has_error]) != 1:
            return None
        node = inner[0]
    return node


def _missing_separator(root: Node, tokens: list[Node]) -> tuple[int, str] | None:
    """Where all else parses, so that what surrounds the error can be believed."""
    if (error := _only_error(root)) is None or error.parent is None:
        return None
    for last, first, second in zip(tokens, tokens[1:], [*tokens[2:], None], strict=False):
        is_at_error = last.end_byte <= error.end_byte and error.start_byte <= first.start_byte
        if not is_at_error or (line := last.end_point[0] + 1) == _line(first):
            continue
        if error.type == ";" and error.parent.type in ("let_declaration", "use_declaration"):
            return (line, "a ';' is missing") if first.type in _STATEMENT_START else None
        is_field = first.type.endswith("identifier") and second is not None and second.type == ":"
        is_item = is_field or re.fullmatch(_LITERAL, first.type)
        if error.parent.type in _LISTS and is_item and re.fullmatch(_VALUE_END, last.type):
            return line, "a ',' is missing"
    return None


def _unpaired_bracket(text: str, tokens: list[Node], error_line: int) -> tuple[int, str] | None:
    # Near an error the grammar may take code for a string, or the reverse. So the bare characters have to agree.
    if all(text.count(opener) == text.count(closer) for opener, closer in ("()", "[]", "{}")):
        return None
    opened: list[Node] = []
    for token in tokens:
        if token.type in _CLOSERS:
            opened.append(token)
        elif token.type in (")", "]", "}"):
            if not opened:
                return min(error_line, _line(token)), f"the '{token.type}' of line {_line(token)} closes nothing"
            if _CLOSERS[(last := opened.pop()).type] != token.type:
                return _line(last), f"'{last.type}' is closed by the '{token.type}' of line {_line(token)}"
    return (_line(opened[-1]), f"'{opened[-1].type}' is never closed") if opened else None


def _lone_operator(tokens: list[Node]) -> tuple[int, str] | None:
    for one, other in pairwise(tokens):
        is_lone = one.type in _NEED_AN_OPERAND and other.type in _NO_OPERAND
        if (is_lone or (one.type, other.type) in _NEVER_ADJACENT) and _is_at_error(one) | _is_at_error(other):
            return _line(one), f"something is missing between '{one.type}' and '{other.type}'"
    if tokens and tokens[-1].type in _NEED_AN_OPERAND:
        return _line(tokens[-1]), f"something is missing after '{tokens[-1].type}'"
    return None


def _is_at_error(token: Node) -> bool:
    return token.parent is not None and token.parent.has_error
