import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import Provider, call

DOCS = Path(__file__).parents[2] / "docs"


def run_example(cli, name, script):
    with Provider(script) as provider:
        env = cli.env | {"FC_AGENT_BASE_URL": provider.url, "FC_AGENT_MODEL": "test"}
        printed = subprocess.check_output(
            [sys.executable, DOCS / "examples" / name], cwd=cli.workspace, env=env, text=True
        )
    assert provider.refused == []
    return printed


def test_typed_result(cli):
    script = [call("delivery_date", order=7), lambda r: call("final_result", message=r.results[0], days_late=2)]
    assert run_example(cli, "typed_result.py", script) == '"2030-05-04"\n'


def test_hello(cli):
    assert run_example(cli, "hello.py", [call("weather", city="Oslo"), lambda r: r.results[0]]) == "Sunny in Oslo.\n"
    assert len((DOCS / "examples" / "hello.py").read_text().splitlines()) <= 10


def test_streaming(cli):
    printed = run_example(
        cli, "streaming.py", [call("write", file_path="haiku.txt", content="Step."), "Done.", "That."]
    )
    assert printed == "[write]\nDone.\ncompleted: That.\n"
    assert (cli.workspace / "haiku.txt").read_text() == "Step."


def test_own_policy(cli):
    script = [call("write", file_path=".gitignore", content="dist\n"), "Added.", "Added and tested."]
    assert run_example(cli, "own_policy.py", script) == "Added and tested.\n"


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_quoted_examples_are_current(page):
    for name, code in re.findall(r"(?s)<!-- (examples/\S+) -->\n```python\n(.*?)```", page.read_text(encoding="utf-8")):
        assert code in (DOCS / name).read_text(encoding="utf-8")


def test_own_plugin(cli):
    cli.write("parser.py", "XXX\n")
    look = call("read", file_path="parser.py")
    mend = call("write", file_path="parser.py", content="pass\n")
    script = [call("investigate", question="What is left?"), "One mark.", "Done.", look, mend, "Resolved."]
    assert run_example(cli, "own_plugin.py", script) == "Resolved.\n"


def test_the_readmes_agent_is_recorded_and_then_played_without_a_model(cli):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (DOCS.parent / "README.md").read_text(encoding="utf-8"))
    cli.write("test_readme.py", "\n\n".join(blocks))
    command = [sys.executable, "-m", "pytest", "-q", "test_readme.py"]
    with Provider([call("refund", order=7), lambda r: r.results[0]]) as provider:
        env = cli.env | {"FC_AGENT_BASE_URL": provider.url, "FC_AGENT_MODEL": "test"}
        subprocess.run([*command, "--fc-record=once"], cwd=cli.workspace, env=env, check=True)
    assert provider.refused == []
    subprocess.run(command, cwd=cli.workspace, env=cli.env, check=True)
