"""The fixture `fc_cassette` and the option `--fc-record`.

pytest loads this in every project that has fc-agent installed, so it imports the rest only when the fixture is used.
"""

import re
import zlib
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fc_agent.testing import Cassette

_IN_USE: "pytest.StashKey[tuple[Cassette, ExitStack]]" = pytest.StashKey()
_NOTE = "fc_cassette_note"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fc-agent").addoption(
        "--fc-record",
        choices=("none", "once", "rewrite"),
        default="none",
        help="none: play cassettes, and never call a model. once: record those that are missing. rewrite: record all.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fc_cassette(path, mode, live, match, scrub): arguments for fc_cassette.")


@pytest.fixture
def fc_cassette(request: pytest.FixtureRequest) -> "Cassette":
    """This test's `fc_agent.testing.Cassette`, in cassettes/MODULE/TEST beside its file."""
    from fc_agent.testing import Cassette

    given = {"path": f"cassettes/{request.path.stem}/{_folder_name(request.node.nodeid)}"}
    given["mode"] = request.config.getoption("--fc-record")
    for marker in reversed(list(request.node.iter_markers("fc_cassette"))):
        given |= dict(zip(("path", "mode"), marker.args, strict=False)) | dict(marker.kwargs)
    cassette = Cassette(request.path.parent / given.pop("path"), **given)  # type: ignore[arg-type]
    block = ExitStack()
    request.node.stash[_IN_USE] = block.enter_context(cassette), block
    return cassette


def _folder_name(test_id: str) -> str:
    """Two tests never share one, even where file names ignore case."""
    name = test_id.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^\w.-]+", "-", name.replace("[", "-").removesuffix("]"))[:80]
    parameters = name.partition("[")[2].removesuffix("]")
    is_faithful = len(name) <= 80 and re.fullmatch(r"[a-z0-9_-]*", parameters)
    return plain if is_faithful else f"{plain}-{zlib.crc32(name.encode()):08x}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The cassette's block ends with the test and not with the fixture, so a mismatch is a failure, not an error."""
    __tracebackhide__ = True
    with ExitStack() as stack:
        try:
            return (yield)
        except AssertionError as error:
            if _IN_USE in item.stash:
                _end_at_the_test(error, item)
            raise
        finally:
            if _IN_USE in item.stash:
                cassette, block = item.stash[_IN_USE]
                stack.push(block)
                item.user_properties += [(_NOTE, note) for note in cassette.notes]


def _end_at_the_test(error: AssertionError, item: pytest.Item) -> None:
    """A mismatch is raised as a harness closes. The frames on the way there would only bury its diff."""
    from fc_agent.testing import CassetteMismatch

    last, entry = None, error.__traceback__
    while entry:
        last = entry if entry.tb_frame.f_code.co_filename == str(item.path) else last
        entry = entry.tb_next
    if last and isinstance(error, CassetteMismatch):
        last.tb_next = None


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = terminalreporter.stats.get("passed", ())
    notes = [note for report in reports for name, note in getattr(report, "user_properties", ()) if name == _NOTE]
    for note in dict.fromkeys(notes):
        terminalreporter.write_line(f"fc-agent cassettes ({notes.count(note)}): {note}")
