"""Whether a file is certainly broken, by language. Each parser is imported when its first file comes.

A false alarm is worse than a miss. So a parser's complaint is dropped wherever the file may be right and the parser
wrong: in a template, in a dialect, or in syntax that is newer than the parser. A message never quotes the file, which
the model may have no right to read.
"""

import os
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from fc_agent.base.text import decode_text
from fc_core.jsonvalue import clean_text

if TYPE_CHECKING:
    import ast


class Fault(NamedTuple):
    line: int
    message: str


class Source(NamedTuple):
    path: PurePath
    text: str

    @classmethod
    def of(cls, path: PurePath, data: bytes) -> "Source":
        return cls(path, clean_text(decode_text(data)).removeprefix("\ufeff").replace("\r\n", "\n"))

    def line(self, number: int) -> str:
        return "".join(self.text.split("\n")[number - 1 : number])


_TEMPLATE_TAG = r"\{%[-+]?\s*(if|for|raw|set|block|include|extends|macro)\b|<%[-=_ ]|\{\{\s*(cookiecutter\.|[#/]\w)"
_PLACEHOLDER = r"""(?<![$=])\{\{-?\s*[\w.$][^{}:\n]*\}\}|(?<![\w"'])@\w+@"""
_BARE_VARIABLE = r"""[:=,\[]\s*(\$\{?\w|%\(?\w|__[A-Z]\w*__)"""
_NEWER_PYTHON = (
    r"^\s*(type\s+\w+\s*[=\[]|(async\s+def|def|class)\s+\w+\s*\[|except\*?\s[^(]*,.*:|lazy\s+(import|from)\s)"
    r"""|(?<![\w"'\\])(t|rt|tr)["']|[\[({]\s*\*\*?[\w.]+\s+for\s"""
)
_WRONG_IN_ANY_PYTHON = (
    r"keyword argument repeated|duplicate argument|'break' outside loop|'continue' not properly in loop"
    r"|from __future__ imports must|default 'except:' must be last"
)
_F_STRING = r"""(?i)(?<![\w"'\\])(f|rf|fr)["']"""
_NEWER_GO = r"\bnew\(|^func\s*\(.*\)\s*\w+\[|^\s*(type\s+)?\w+\[.*\]\s*=\s"
_NEWER_TOML = r"=\s*\{[^}]*$|,\s*\}|\\[ex]|[=T ]\d\d:\d\d(?![:\d])"
_JSON_COMMENT = r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)'
_JSON_LAST_COMMA = r'("(?:[^"\\\n]|\\.)*+"?)|,(?=\s*+[\]}])'
_LENIENT_JSON = r"[tj]sconfig|\.vscode/|\.zed/|devcontainer|eslintrc|babelrc|deno\.json|turbo\.json|tslint|typedoc"
_STRICT_JSON = ("package.json", "package-lock.json", "composer.json")


def fault_in(path: PurePath, data: bytes, earlier: bytes = b"") -> Fault | None:
    """None also if `earlier`, the file's content before the change, did not parse either."""
    source, parse = Source.of(path, data), LANGUAGES["." + path.name.lower().rpartition(".")[2]]
    try:
        if (fault := parse(source)) is None:
            return None
        old = Source.of(path, earlier)
        if earlier and parse(old):
            return None
    except (RecursionError, MemoryError):  # Nested more deeply than the parser can follow.
        return None
    # Tags that the file had while it parsed lie in its strings, and do not make it a template.
    if "{{" in str(path) or len(re.findall(_TEMPLATE_TAG, source.text)) > len(re.findall(_TEMPLATE_TAG, old.text)):
        return None
    return None if re.search(_PLACEHOLDER, source.line(fault.line)[:2_000]) else fault


def _python(source: Source) -> Fault | None:
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            return _refused_by_compiler(ast.parse(source.text))
    except SyntaxError as error:
        fault = Fault(error.lineno or 1, error.msg)
    except ValueError:
        return Fault(source.text.partition("\0")[0].count("\n") + 1, "a null byte")
    line = source.line(fault.line)
    if not ("f-string" in fault.message or re.search(_F_STRING, line) or re.search(_NEWER_PYTHON, line)):
        return fault
    # The project's Python may be newer than ours. The grammar knows more of it, and forgives more.
    from fc_agent.features.syntax.grammars import first_error_line

    second = first_error_line(source.text, "python")
    if second is None or re.search(_NEWER_PYTHON, source.line(second)):
        return None
    return fault if second == fault.line else Fault(second, "invalid syntax")


def _refused_by_compiler(tree: "ast.Module") -> Fault | None:
    """Nothing is run. Other complaints, such as a `return` at the top, are right for some hosts' scripts."""
    try:
        compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError as error:
        if found := re.match(_WRONG_IN_ANY_PYTHON, error.msg):
            return Fault(error.lineno or 1, error.msg if found[0].startswith("from") else found[0])
    return None


def _strict_json(source: Source) -> Fault | None:
    import json

    try:
        json.loads(source.text, parse_int=str)
    except json.JSONDecodeError as error:
        return Fault(error.lineno, error.msg)
    return None


def _json(source: Source) -> Fault | None:
    fault = _strict_json(source)
    if fault is None or source.path.name in _STRICT_JSON:
        return fault

    def without(pattern: str, text: str) -> str:
        return re.sub(pattern, lambda found: found[1] or "\n" * found[0].count("\n"), text)

    text = without(_JSON_COMMENT, source.text)
    if text != source.text or source.path.suffix == ".jsonc" or re.search(_LENIENT_JSON, str(source.path)):
        text = without(_JSON_LAST_COMMA, text)
    fault = _strict_json(Source(source.path, text))
    is_a_value_a_line = all(not _strict_json(Source(source.path, line)) for line in text.split("\n") if line.strip())
    return None if fault is None or is_a_value_a_line else _unless_filled_in(source, fault)


def _toml(source: Source) -> Fault | None:
    import tomllib

    try:
        tomllib.loads(source.text)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        fault = Fault(int(found[1]) if found else source.text.rstrip().count("\n") + 1, message.partition(" (")[0])
        is_newer = re.search(_NEWER_TOML, source.line(fault.line)) and source.text.count("{") == source.text.count("}")
        return None if is_newer else _unless_filled_in(source, fault)
    return None


def _yaml(source: Source) -> Fault | None:
    import yaml

    fault = None
    # Only events are read, so tags of any name pass. Each of the two parsers refuses some things that are valid.
    for loader in (getattr(yaml, "CSafeLoader", yaml.SafeLoader), yaml.SafeLoader):
        try:
            for _ in yaml.parse(source.text, loader):
                pass
        except yaml.MarkedYAMLError as error:
            fault = fault or Fault(error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem))
        except (yaml.YAMLError, UnicodeError):  # A character that YAML 1.1 forbids, and 1.2 may allow.
            return None
        else:
            return None
    # In a chart, the line that a placeholder upsets is seldom its own.
    return None if re.search(r"""(?<![$"'])\{\{-?\s*[\w.$/]""", source.text) else fault


def _unless_filled_in(source: Source, fault: Fault) -> Fault | None:
    return None if re.search(_BARE_VARIABLE, source.line(fault.line)) else fault


def _shell(source: Source) -> Fault | None:
    """With -n, bash reads a script and runs none of it."""
    import shutil
    import subprocess

    first, bash = source.line(1), shutil.which("bash", path=f"/opt/homebrew/bin:/usr/local/bin:{os.defpath}")
    is_other_shell = (first.startswith("#!") and not re.search(r"\b(ba|da)?sh\b", first)) or "zsh" in first
    if bash is None or is_other_shell:
        return None
    script = source.text.encode(errors="replace")
    done = subprocess.run([bash, "-n", "-O", "extglob"], input=script, capture_output=True, env={}, timeout=20)
    found = re.search(r"line (\d+): (?!warning)([^`\n]*)", done.stderr.decode(errors="replace"))
    if not (done.returncode and found):
        return None
    # A shell reads no further than it runs, and some scripts carry a payload or another language after that.
    before = "\n".join(source.text.split("\n")[: int(found[1]) - 1])
    is_payload = re.search(r"(?m)^(exit\b|exec\s+[^\d<>&\s])", before) and "end of file" not in found[2]
    return None if is_payload else Fault(int(found[1]), found[2].strip())


def _go(source: Source) -> Fault | None:
    """Go's syntax seldom changes, so its grammar is believed but for the few forms that are known to be newer."""
    from fc_agent.features.syntax.grammars import certain_error, first_error_line

    if (line := first_error_line(source.text, "go")) is None:
        return None
    if found := certain_error(source.text, ["go"]):
        return Fault(*found)
    return None if re.search(_NEWER_GO, source.line(line)) else Fault(line, "invalid syntax")


def _by_grammar(*grammars: str) -> Callable[[Source], Fault | None]:
    def check(source: Source) -> Fault | None:
        from fc_agent.features.syntax.grammars import certain_error

        found = certain_error(source.text, grammars)
        return Fault(*found) if found else None

    return check


LANGUAGES: dict[str, Callable[[Source], Fault | None]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".json", ".jsonc"), _json),
    ".ipynb": _strict_json,
    ".toml": _toml,
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".sh", ".bash"), _shell),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), _by_grammar("javascript", "tsx")),
    **dict.fromkeys((".ts", ".mts", ".cts"), _by_grammar("typescript")),
    ".tsx": _by_grammar("tsx"),
    ".go": _go,
    ".rs": _by_grammar("rust"),
}
