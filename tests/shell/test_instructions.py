import os
import re

import pytest

from fc_agent.workspace.instructions import load_instructions


@pytest.fixture
def repo(tmp_path):
    for folder in ("user", "repo/a/b"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "repo/.git").write_text("gitdir: elsewhere")
    (tmp_path / "AGENTS.md").write_text("<above>")
    return tmp_path / "repo"


def load(repo):
    return load_instructions(repo / "a/b", repo.parent / "user", {}, lambda path, is_outside: None)


def test_the_users_file_comes_first_then_one_a_folder_from_the_root_down(repo):
    (repo.parent / "dotfile").write_text("<user>")
    (repo.parent / "user/CLAUDE.md").symlink_to(repo.parent / "dotfile")
    (repo / "AGENTS.md").write_text("<root>\r\n", encoding="utf-16")
    (repo / "CLAUDE.md").write_text("<second>")
    (repo / "a/AGENTS.md").symlink_to("../AGENTS.md")
    (repo / "a/b/CLAUDE.md").write_text("<leaf>")
    text, warnings = load(repo)
    assert re.findall(r"<(\w+)>", text) == ["user", "root", "leaf"]
    assert ["CLAUDE.md was skipped: AGENTS.md comes first" in each for each in warnings] == [True]
    assert f"{repo / 'AGENTS.md'}\n\n<root>\n\n## " in text


@pytest.mark.parametrize(
    ("agents", "claude", "expected"),
    [
        ("<a>", "<a>", ["a"]),
        ("<a>", "@AGENTS.md", ["a"]),
        ("<a>", "@AGENTS.md <c>", ["a", "c"]),
        ("@CLAUDE.md", "<c>", ["c"]),
    ],
)
def test_a_claude_md_beside_an_agents_md_is_taken_if_they_belong_together(repo, agents, claude, expected):
    (repo / "AGENTS.md").write_text(agents)
    (repo / "CLAUDE.md").write_text(claude)
    text, warnings = load(repo)
    assert (re.findall(r"<(\w+)>", text), warnings) == (expected, [])


def test_outside_a_repository_only_the_workspace_counts(repo):
    (repo / ".git").unlink()
    assert load(repo) == ("", [])


def test_the_total_is_capped_with_a_warning_for_each_loss(repo):
    (repo / "AGENTS.md").write_text("x" * 50_000)
    os.truncate(repo / "AGENTS.md", 2**36)
    (repo / "a/AGENTS.md").write_text("<late>")
    text, (cut, dropped) = load(repo)
    assert len(text) == 40_000
    assert "cut short" in cut
    assert "left out" in dropped


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
        (lambda path: path.write_bytes(bytes(range(256))), "not text"),
        (lambda path: path.symlink_to("../AGENTS.md"), "out of the project"),
        (lambda path: path.symlink_to("missing"), "cannot be read"),
        (lambda path: path.symlink_to(path.name), "cannot be read"),
    ],
)
def test_an_unusable_file_is_a_warning(repo, make, reason):
    make(repo / "AGENTS.md")
    (repo / "CLAUDE.md").write_text("<fallback>")
    text, (warning,) = load(repo)
    assert re.findall(r"<(\w+)>", text) == ["fallback"]
    assert reason in warning
