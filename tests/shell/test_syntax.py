from pathlib import PurePath

import pytest

from fc_agent.features.syntax.languages import fault_in
from fc_core.testing import call
from support.embedding import Model, agent_for

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.py", "x = 1\ndef broken(:\n", 2),
        ("a.py", "def f():\nreturn 1\n", 2),
        ("a.py", 'print(f"{x}"\ny = 2\n', 1),
        ("a.py", "type X = int\ndef broken(:\n", 2),
        ("a.py", "f(\n  a=1,\n  a=2,\n)\n", 3),
        ("a.js", "let a;\nconst b = 'open;\n", 2),
        ("a.js", "const a = [\n  'a'\n  'b'\n];\n", 2),
        ("a.ts", "const a = {\n  b: 1\n  c: 2,\n};\n", 2),
        ("a.rs", "fn a() {\n    let x = 1\n    let y = 2;\n}\n", 2),
        ("a.rs", "struct A {\n    a: u8\n    b: u8,\n}\n", 2),
        ("a.json", '{\n"a": 1,\n}', 3),
        ("a.json", '{"url": "http://a",\n"b" 2}', 2),
        ("package.json", '{\n// no\n"a": 1}', 2),
        ("tsconfig.json", '{\n// fine\n"a": }', 3),
        ("a.ipynb", '{"cells": [\n', 2),
        ("a.toml", 'a = 1\nb = "open\n', 2),
        ("a.toml", "[tool\na = 1\n", 1),
        ("a.yml", "a: ${{ b }}\nc: d: e\n", 2),
        ("a.sh", "echo a\nfi\n", 2),
        ("a.sh", "if true; then\n  echo a\n", 3),
        ("a.js", "let a;\nfunction broken( {\n}\n", 2),
        ("a.js", "const a = 1;\nconst b = ;\n", 2),
        ("a.js", 'let a;\nconst b = "open;\n', 2),
        ("a.ts", "let a;\nconst b: = 1;\n", 2),
        ("a.tsx", "const A = () => {\n  return <a/>;\n", 1),
        ("a.go", "package a\nfunc main() {\n", 2),
        ("a.go", "package a\nfunc main() { x := }\n", 2),
        ("a.go", "package a\nfunc main() { if x y {} }\n", 2),
        ("a.rs", "fn main() {\n    let x = ;\n}\n", 2),
        ("a.rs", "fn a() {}\n<<<<<<< HEAD\n", 2),
    ],
)
def test_what_is_broken(name, text, line):
    assert fault_in(PurePath(name), text.encode()).line == line


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "type Pair[T = int] = tuple[T, T]\nclass A[T]:\n    def f[U](self): ...\n"),
        ("a.py", 'x = f"{d["k"]}" + f"{\n1}"\ny = t"{x}"\n'),
        ("a.py", "lazy import json\ntry: ...\nexcept A, B: ...\n"),
        ("a.py", "\ufeffx = '\\d'\r\n"),
        ("a.py", "{% if x %}\nimport a\n{% endif %}\n"),
        ("a.py", "import {{ name }}\n"),
        ("a.py", "await a()\nreturn 1\n"),
        ("a.tsx", "export type * from 'a';\nconst A = <p>Say: 'tis so</p>;\ninterface B {\n  a: 1\n  b: 2\n}\n"),
        ("a.json", '{\n  // why\n  "a": [1, /* or */ 2,],\n}'),
        ("tsconfig.json", '{"a": 1,}'),
        ("a.json", '{"a": 1}\n{"a": 2}\n'),
        ("a.json", '{"port": ${PORT}}'),
        ("a.json", '{"port": {{ port }}}'),
        ("a.json", "[" * 100_000),
        ("a.toml", "a = {\n  b = 1,\n}\nt = 07:30\n"),
        ("a.yaml", "a: !Ref b\n---\nc: *d\n"),
        ("a.yaml", 'a:\n  {{- include "x" . | nindent 2 }}\n  b: c\n'),
        ("a.sh", "shopt -s extglob\nls !(a|b)\n"),
        ("a.sh", "#!/bin/zsh\nfor x (a b) echo $x\n"),
        ("a.sh", "tail -n +3 $0\nexit 0\n)(payload\n"),
        ("a.js", "// @flow\nfunction f(a: ?string): {| b: 1 |} { return /[(]/; }\n"),
        ("a.ts", 'import defer * as a from "a";\nexport type * from "b";\nclass A<in out T> { accessor x = 1 }\n'),
        ("a.go", "package a\nvar p = new(1 + 2)\nfunc (a A) M[T any]() {}\n"),
        ("a.rs", 'unsafe extern "C" { pub safe fn f(); }\npub macro m($a:expr) { $a }\n'),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_alarm(name, text):
    assert fault_in(PurePath(name), text.encode()) is None


def test_tags_in_the_strings_of_a_file_that_parsed_make_it_no_template():
    earlier = b'PAGE = "{% if a %}"\n'
    assert fault_in(PurePath("a.py"), earlier + b"def broken(:\n", earlier).line == 2


def write(path, content="def broken(:\n"):
    return call("write", file_path=path, content=content)


def bash(command):
    return call("bash", command=command)


async def run(root, *replies, prompt="Go.", **settings):
    (root / "project").mkdir()
    (root / "project" / "good.py").write_text("def f():\n    return 1\n")
    (root / "project" / "old.py").write_text("print 'two'\n")
    model = Model(*replies)
    async with agent_for(root, model, {"provider": "model", "model": "m", "mode": "danger", **settings}) as agent:
        return await agent.run(prompt), model


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (write("broken.py"), "broken.py, line 1"),
        (write("tests/test_errors.py"), "tests/test_errors.py, line 1"),
        (call("edit", file_path="good.py", old_string="return 1", new_string="return 1 +"), "good.py, line 2"),
        (bash("sed -i 's/):/)/' good.py"), "good.py, line 1"),
        (bash("echo '{]' > new.json"), "new.json, line 1"),
    ],
)
async def test_the_model_is_told_at_once_and_the_turn_is_unverified(tmp_path, change, place):
    result, model = await run(tmp_path, call("read", file_path="good.py"), change, "All tests pass.")
    assert place in model.results[1]
    assert (result.stop_reason, result.steps) == ("unverified", 4)
    assert place in result.detail


@pytest.mark.parametrize(
    "replies",
    [
        [write("a.py"), write("a.py", "x = 1\n"), "Done."],
        [write("a.py"), bash("rm a.py"), "Done."],
        [bash("echo '# more' >> old.py"), "Done."],
        [bash("mv old.py older.py"), "Done."],
        [write("tests/fixtures/a.py"), "Done."],
        [write("tests/invalid.json"), "Done."],
        [write("drafts/deep/a.py"), "Done."],
    ],
)
async def test_what_fails_no_turn(tmp_path, replies):
    result, _ = await run(tmp_path, *replies, syntax={"ignore": ["drafts/*"]})
    assert (result.stop_reason, result.steps) == ("completed", len(replies))


@pytest.mark.parametrize(
    ("prompt", "change", "named", "ending"),
    [
        ("Write a file with a syntax error.", write("a.py"), "`a.py`", "completed"),
        ("Write a file with a syntax error.", write("a.py"), "data.py", "unverified"),
        ("Write a file with a syntax error.", bash("echo '(' >> good.py"), "good.py", "unverified"),
        ("Fix the broken import, and add a.py.", write("a.py"), "a.py", "unverified"),
    ],
)
async def test_the_models_word_excuses_only_a_new_file_that_was_asked_for(tmp_path, prompt, change, named, ending):
    result, _ = await run(tmp_path, change, *[f"Done.\nBroken on purpose: {named}"] * 2, prompt=prompt)
    assert result.stop_reason == ending
