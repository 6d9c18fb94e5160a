"""Walks the syntax tree of a command line, and hands each simple command in it to a `Survey`.

Whatever it does not know for certain becomes a *doubt*, which makes the line ask. A line with a doubt is also skimmed
as plain text, so that deny rules still see all that looks like a command.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import dropwhile, pairwise
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from fc_agent.features.permissions.commandline.expansion import Word, literal, text_of, word_of
from fc_agent.features.permissions.commandline.survey import Folders, Survey
from fc_core.policies.permissions.access import Access

_MAX_CHARS = 200_000
_MAX_NESTING = 12
_MAX_INNER = 500
"""Commands that other commands run. Where options leave a choice, the candidates multiply."""
_UNCLEAR = "could not be parsed for certain"
_LOOPS = ("for_statement", "while_statement")
_BUILT_INS = ("variable_assignment", "variable_assignments", "declaration_command", "unset_command", "test_command")
_KNOWN = frozenset(
    """program list pipeline subshell compound_statement negated_command if_statement elif_clause else_clause do_group
    case_statement case_item command_substitution process_substitution herestring_redirect command_name concatenation
    string string_content word number raw_string ansi_c_string simple_expansion expansion variable_name comment
    special_variable_name file_descriptor unary_expression binary_expression test_operator heredoc_start heredoc_end
    heredoc_body heredoc_content heredoc_redirect file_redirect command redirected_statement""".split()  # noqa: SIM905
).union(_LOOPS, _BUILT_INS)
_SUBSTITUTION = re.compile(r"`|\$[(\[{]")
_KEYWORDS = re.compile(r"time|coproc|if|then|elif|else|do|while|until|!|\{|\w+=.*")
_UNKNOWN = Word("", None)
_SHELLS = frozenset(("bash", "sh", "dash", "zsh", "ksh", "ash", "fish", "su"))
_WRAPPERS = {
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "coproc", "unbuffer"), ("", 0)),
    "env": ("uCa", 0),
    "exec": ("a", 0),
    "time": ("fo", 0),
    "nice": ("n", 0),
    "ionice": ("cnp", 0),
    "stdbuf": ("ioe", 0),
    "sudo": ("ughpCDRrtTU", 0),
    "doas": ("uC", 0),
    "strace": ("eops", 0),
    "watch": ("n", 0),
    "xargs": ("adEILnPs", 0),
    "timeout": ("sk", 1),
    "flock": ("wE", 1),
    "chroot": ("", 1),
    "taskset": ("", 1),
    "chrt": ("", 1),
}
"""The short options that take a value, and the number of operands before the command."""


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def inspect_command(
    command: str,
    workspace: Path,
    home: str,
    is_withheld: Callable[[str], bool] | None,
    folder: str = "",
    env: Mapping[str, str] = os.environ,
) -> Access:
    """Reads the disk. `is_withheld` picks the files worth reporting among those that a recursive search opens.

    It is None where a sandbox hides them anyway.
    """
    survey = Survey(workspace, is_withheld, env)
    if folder:
        survey.start_in(folder)
    walker = _Walker(survey, home)
    try:
        walker.script(command, survey.anywhere, 0)
    except RecursionError:
        survey.doubts_program("nests too deeply")
    if survey.doubt:
        walker.skim(command)
    return survey.access(command)


class _Walker:
    def __init__(self, survey: Survey, home: str) -> None:
        self._survey, self._home = survey, home
        self._inner_left = _MAX_INNER

    def _inner(self, program: str, arguments: list[Word]) -> Iterator[list[Word] | str]:
        for inner in _inner_commands(program, arguments):
            self._inner_left -= 1
            if self._inner_left < 0:
                self._survey.doubts_program("nests too deeply")
                return
            yield inner

    def script(self, text: str, here: Folders, depth: int) -> None:
        if len(text) > _MAX_CHARS or depth > _MAX_NESTING:
            self._survey.doubts_program("is too long or nests too deeply")
            return
        # The grammar drops the dash of `python - <<EOF`, unless it is escaped.
        escaped = re.sub(r"(?<=[ \t])-(?=[ \t]+<<)", r"\\-", text)
        root = Parser(_language()).parse(escaped.encode(errors="replace")).root_node
        # The grammar and bash disagree on control characters, and on a backslash that joins two halves of a word.
        if root.has_error or re.search(r"[\0-\x08\x0b-\x1f\ufeff]|\S\\\n\S|^\s*\\\s", text):
            self._survey.doubts(_UNCLEAR)
        self._visit(root, here, depth)

    def skim(self, text: str, depth: int = 0) -> None:
        """Gives deny rules all that looks like a command, for when the tree cannot be trusted."""
        if depth == 0:
            self._inner_left = _MAX_INNER
        for piece in re.split(r"[;&|()`\n]", re.sub(r"""\\\n|['"\\]""", "", text)):
            self._skim_words([literal(each) for each in dropwhile(_KEYWORDS.fullmatch, piece.split())], depth)

    def _skim_words(self, words: list[Word], depth: int) -> None:
        if words and depth <= _MAX_NESTING:
            self._survey.spell(words)
            if words[0].value is None or "$" in words[0].raw:
                self._survey.doubts_program(_UNCLEAR)
            for inner in self._inner(os.path.basename(words[0].raw), words[1:40]):
                if isinstance(inner, str):
                    self.skim(inner, depth + 4)
                else:
                    self._skim_words(inner, depth + 4)

    def _visit(self, node: Node, here: Folders, depth: int, trailing: Sequence[Node] = ()) -> Folders:
        """Returns where the shell may be if `node` succeeds. `trailing` are arguments that follow a redirection."""
        survey, children = self._survey, node.named_children
        if not _is_understood(node):
            survey.doubts(_UNCLEAR)
        match node.type:
            case "command":
                return self._command(node, here, depth, trailing)
            case "program" if depth == 0:
                for child in children:
                    is_sure = self._is_sure_cd(child)
                    there = self._visit(child, survey.anywhere, depth)
                    if is_sure:
                        survey.anywhere = there
                return survey.anywhere
            case "list" if len(children) == 2 and node.children[1].type == "&&":
                return self._visit(children[1], self._visit(children[0], here, depth), depth, trailing)
            case "redirected_statement":
                for index, child in enumerate(children):
                    # The grammar gives the redirection in `cd a && b > c` to the whole list.
                    start = here if index == 0 or children[0].type == "command" else survey.anywhere
                    self._visit(child, start, depth, _stray_arguments(node) if index == 0 else ())
                return survey.anywhere
            case "file_redirect":
                self._redirect(node, here)
            case "heredoc_redirect" if any(_is_quoted_start(child) for child in children):
                children = [child for child in children if child.type != "heredoc_body"]
            case "for_statement" if not text_of(children[0]).islower():
                survey.doubts("sets a variable that programs may read")
            case kind if kind in _BUILT_INS:
                survey.parts.append(text_of(node))
                survey.forms.append(text_of(node))
            case _:
                pass
        if trailing and node.type not in ("list", "pipeline", "negated_command"):
            survey.doubts(_UNCLEAR)
        before = survey.anywhere
        for index, child in enumerate(children):
            start = here if node.type == "pipeline" and (index == 0 or survey.anywhere == before) else survey.anywhere
            self._visit(child, start, depth, trailing if child == children[-1] else ())
        if node.type in _LOOPS and survey.anywhere != before:
            survey.doubts("changes directory in a loop")
        return survey.anywhere

    def _is_sure_cd(self, statement: Node) -> bool:
        """Whether it is just `cd FOLDER` and will succeed. After any other `cd`, the shell may not have moved."""
        if statement.type != "command" or (statement.next_sibling and statement.next_sibling.type == "&"):
            return False
        match [word_of(each, self._home) for each in statement.children]:
            case [Word(value="cd"), Word(value=str(folder), glob=None)]:
                return self._survey.can_enter(folder)
            case _:
                return False

    def _command(self, node: Node, here: Folders, depth: int, trailing: Sequence[Node]) -> Folders:
        assigned = [child for child in node.named_children if child.type == "variable_assignment"]
        for child in node.named_children:
            for inner in child.named_children if child in assigned else [child]:
                self._visit(inner, here, depth)
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument"), *trailing]
        words = [word_of(each, self._home) for each in nodes]
        return self._run(words, here, depth, [text_of(each) for each in assigned])

    def _run(self, words: list[Word], here: Folders, depth: int, assigned: Sequence[str] = ()) -> Folders:
        survey = self._survey
        if not words or not words[0].value or words[0].glob or depth > _MAX_NESTING:
            survey.doubts_program("runs a program that is only known then")
            return here
        name, arguments = words[0].value, words[1:]
        program, written = os.path.basename(name), " ".join([*assigned, *(each.raw for each in words)]).strip()
        survey.spell(words)
        survey.forms.append(written)
        if name in ("cd", "pushd"):
            here, is_plain = survey.change_directory(arguments, here), name == "cd"
        else:
            is_plain = survey.is_plain(program, arguments, here)
            survey.note_files(program, arguments, here)
        if not is_plain or assigned or name != program:
            survey.parts.append(written)
        if name in ("{", "}", "!", "do", "then") or (name == "coproc" and "{" in written):
            survey.doubts(_UNCLEAR)  # After `time` and `coproc`, the grammar takes keywords for words.
        for inner in self._inner(program, arguments):
            if isinstance(inner, str):
                self.script(inner, here, depth + 1)
            elif program == "git":
                survey.spell(inner)
            else:
                here |= self._run(inner, here, depth + 1)
        return survey.anywhere if program == "eval" else here

    def _redirect(self, node: Node, here: Folders) -> None:
        operator = next((child.type for child in node.children if not child.is_named), "")
        target = node.child_by_field_name("destination")
        if target is None or target.type == "process_substitution" or operator.endswith("-"):
            return
        if not (operator in (">&", "<&") and re.fullmatch(r"[0-9]+-?|-", text_of(target))):
            self._survey.redirect(word_of(target, self._home), here, writes=">" in operator)


def _stray_arguments(statement: Node) -> list[Node]:
    """In `git >log push` the grammar gives `push` to the redirection."""
    found = []
    for redirect in statement.children_by_field_name("redirect"):
        closes = any(child.type in (">&-", "<&-") for child in redirect.children)
        found += redirect.children_by_field_name("destination")[0 if closes else 1 :]
        found += redirect.children_by_field_name("argument") + _stray_arguments(redirect)
    return found


def _is_quoted_start(node: Node) -> bool:
    return node.type == "heredoc_start" and re.search(r"""['"\\]""", text_of(node)) is not None


def _is_understood(node: Node) -> bool:
    """The grammar reports no error when it overlooks a substitution, or skips text that bash does not."""
    match node.type:
        case "word" | "string_content":
            unescaped = re.sub(r"\\.", "", text_of(node))
            return not _SUBSTITUTION.search(unescaped) and not (node.type == "word" and "\n" in unescaped)
        case "heredoc_body":
            return not _SUBSTITUTION.search(text_of(node)) and "\\\n" not in text_of(node)
        case "heredoc_start":
            return re.fullmatch(r"""(['"]?)[\w-]+\1|\\\w+""", text_of(node)) is not None
        case "heredoc_end":
            return _ends_its_heredoc(node)
        case "expansion":
            return re.fullmatch(r"\$\{\w+(:?-[\w./ -]*)?\}", text_of(node)) is not None
        case "command_substitution" if text_of(node).startswith("`") and re.search(r"[\\`]", text_of(node)[1:-1]):
            return False
        case "string" | "heredoc_redirect":
            return True
        case _:
            return node.type in _KNOWN and _has_only_blanks_between_children(node)


def _has_only_blanks_between_children(node: Node) -> bool:
    text, start = node.text or b"", node.start_byte
    gap = rb"(?:[ \t]|\\\n)*" if node.type in ("command", "file_redirect") else rb"(?:\s|\\\n)*"
    gaps = (text[left.end_byte - start : right.start_byte - start] for left, right in pairwise(node.children))
    return all(re.fullmatch(gap, each) for each in gaps)


def _ends_its_heredoc(end: Node) -> bool:
    """bash ends it at the first line that is the word alone. The grammar also takes one that is indented."""
    lines = text_of(end.parent or end).split("\n")
    if lines[0].lstrip("0123456789").startswith("<<-"):
        lines = [line.lstrip("\t") for line in lines]
    return lines[-1] == text_of(end) and text_of(end) not in lines[1:-1]


def _inner_commands(program: str, arguments: list[Word]) -> Iterator[list[Word] | str]:
    """What it runs, as words or as a script. Where its options leave a choice, every candidate."""
    if program in _SHELLS:
        yield from _of_shell(arguments)
    elif program == "eval":
        yield _script(arguments[1:] if arguments and arguments[0].value == "--" else arguments)
    elif program == "trap":
        if operands := [each for each in arguments if each.value != "--"]:
            yield _script(operands[:1])
    elif program == "alias":
        yield from ((each.value or "").partition("=")[2] or [_UNKNOWN] for each in arguments)
    elif program == "find":
        yield from _of_find(arguments)
    elif program == "git" and (rest := next(_after_options(arguments, "Cc", 0), arguments)) != arguments:
        yield [Word("git", "git"), *rest]
    elif program in _WRAPPERS and not (program == "command" and arguments and arguments[0].value in ("-v", "-V")):
        if program in ("env", "flock") and any(re.match(r"-\w*[Sc]|--(sp|com)", a.value or "") for a in arguments[:3]):
            yield from (each.value for each in arguments if each.value and " " in each.value)
            yield [_UNKNOWN]
        for rest in _after_options(arguments, *_WRAPPERS[program]):
            yield _script(rest) if program == "watch" else _fed(rest) if program == "xargs" else rest


def _script(words: list[Word]) -> list[Word] | str:
    if any(each.value is None or each.glob for each in words):
        return [_UNKNOWN]
    return " ".join(each.value or "" for each in words)


def _fed(words: list[Word]) -> list[Word]:
    """A command that is given more arguments as it runs."""
    return [*(Word(each.raw, None) if each.value == "{}" else each for each in words), _UNKNOWN]


def _of_shell(arguments: list[Word]) -> Iterator[list[Word] | str]:
    values = [each.value for each in arguments]
    operands = [
        each
        for before, each in zip([None, *values], arguments, strict=False)
        if not (each.value or "").startswith(("-", "+"))
        and not re.fullmatch(r"[-+]\w*[oO]|--rcfile|--init-file", before or "")
    ]
    options = " ".join(each.value or "" for each in arguments[: arguments.index(operands[0]) if operands else None])
    if operands and re.search(r"(?<!\S)-\w*c", options):
        yield _script(operands[:1])
    elif "-c" in values[:-1]:
        yield _script([arguments[values.index("-c") + 1]])
    elif not operands or re.search(r"(?<!\S)-\w*s", options) or (operands[0].value or "/dev/").startswith("/dev/"):
        yield [_UNKNOWN]  # The script comes from a pipe.


def _of_find(arguments: list[Word]) -> Iterator[list[Word]]:
    values = [each.value for each in arguments]
    for at, value in enumerate(values):
        if value in ("-exec", "-execdir", "-ok", "-okdir"):
            end = next((end for end in range(at, len(values)) if values[end] in (";", "+")), None)
            yield _fed(arguments[at + 1 : end])


def _after_options(arguments: list[Word], valued: str, operands: int) -> Iterator[list[Word]]:
    at = 0
    while at < len(arguments):
        word = arguments[at].value or arguments[at].raw
        if not word.startswith("-") and not re.match(r"\w+=", word):
            break
        at += 1
        if word.startswith("--") and word != "--" and "=" not in word:
            # A long option may or may not take the next word.
            if at + 1 < len(arguments) and not arguments[at].raw.startswith("-"):
                yield from _after_options(arguments[at:], valued, operands)
                at += 1
        elif valued and re.fullmatch(rf"-[^-{valued}]*[{valued}]", word):
            at += 1
    if rest := arguments[at + operands :]:
        yield rest
