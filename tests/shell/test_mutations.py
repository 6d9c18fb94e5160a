import os
import shutil
import subprocess

import pytest

from fc_agent.workspace import inventory
from fc_agent.workspace.mutations import MutationTracker
from fc_core.jsonvalue import digest
from fc_core.outcomes import FileTouch

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]
ENV = {
    "PATH": os.environ["PATH"],
    **{f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def sh(folder, command):
    subprocess.run(["/bin/sh", "-ec", command], cwd=folder, env=ENV, check=True, capture_output=True)


async def touches(tracker, folder, command):
    mark = await tracker.before()
    sh(folder, command)
    return await tracker.after(mark)


async def changed(tracker, folder, command):
    return " ".join(touch.path for touch in await touches(tracker, folder, command))


@pytest.fixture(params=["small", "large", "large and old"])
def repo(request, tmp_path, monkeypatch):
    if request.param == "large and old":  # No file is stamped just for being new, so git has to name it.
        monkeypatch.setattr(inventory, "_GIT_TICK_NS", 0)
    if request.param != "small":
        monkeypatch.setattr(inventory, "_LARGE_FILES", 0)
        monkeypatch.setattr(inventory, "_READ_AHEAD_FILES", 2)
    sh(tmp_path, "git init -q; mkdir src; echo 1 | tee a b src/c dirty; echo '*.log' > .gitignore")
    sh(tmp_path, "git add .; git commit -m 1; echo 2 > dirty; echo 1 > loose; echo 1 > old.log; sleep 0.03")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("touch a dirty loose; chmod +x b; echo 1 > src/c; echo 1 > new.log; mkfifo pipe", ""),
        ("git add .; git add -f old.log; git commit -m 2; git rm --cached a", ""),
        ("echo 3 > dirty; echo > 'né w'; rm a loose", "a dirty loose né w"),
        ("git stash", "dirty"),
        ("echo 2 > a; git commit -am 2", "a"),
        ("cp -p a .git/was; echo 2 > a; touch -r .git/was a", "a"),
        ("mv src lib", "lib/c src/c"),
        ("echo loose > .gitignore", ".gitignore"),
        ("rm a; mkdir a; ln -s nowhere a/link", "a a/link"),
        ("git init -q inner; echo 1 > inner/x", "inner/x"),
    ],
)
async def test_a_mutation_is_changed_bytes(repo, command, paths):
    tracker = MutationTracker(repo)
    assert await changed(tracker, repo, "true") == ""
    assert await changed(tracker, repo, command) == paths
    assert await changed(tracker, repo, "true") == ""


@pytest.mark.parametrize("edit", ["echo 2 > a", "rm a", "echo 1 > src/new"])
async def test_an_edit_between_commands_is_not_theirs(repo, edit):
    tracker = MutationTracker(repo)
    await changed(tracker, repo, "true")
    sh(repo, edit)
    assert await changed(tracker, repo, "echo 2 > b") == "b"


async def test_undoing_the_agents_edit_is_a_mutation(repo):
    tracker = MutationTracker(repo)
    await changed(tracker, repo, "true")
    assert await tracker.is_tracked("a")
    sh(repo, "echo 2 > new; mv new a")
    assert await touches(tracker, repo, "git checkout a") == (FileTouch("a", digest(b"2\n"), digest(b"1\n")),)


@pytest.mark.parametrize(
    ("setup", "command", "paths"),
    [
        ("git update-index --assume-unchanged a; git update-index --skip-worktree b", "echo 2 | tee a b", "a b"),
        (
            "git init -q in; cd in; echo 1 | tee x y; git add .; git commit -m 1; cd ..; git add in",
            "echo 2 | tee in/x in/z; rm in/y",
            "in/x in/y in/z",
        ),
        ("mv src .git/away", "mv .git/away src", "src/c"),
    ],
)
async def test_sees_what_git_status_passes_over(repo, setup, command, paths):
    sh(repo, setup + "; sleep 0.03")
    assert await changed(MutationTracker(repo), repo, command) == paths


@pytest.mark.parametrize("repo", ["large and old"], indirect=True)
async def test_a_large_repository_is_listed_only_when_git_cannot_say(repo, monkeypatch):
    tracker, listings, list_files = MutationTracker(repo), [], inventory.list_files
    monkeypatch.setattr(inventory, "list_files", lambda folder: listings.append(folder) or list_files(folder))
    assert await changed(tracker, repo, "echo 2 | tee a new") == "a new"
    assert await changed(tracker, repo, "echo 2 > b; git add .; git commit -m 2") == "b" and not listings
    assert await changed(tracker, repo, "rm -r .git src") == "src/c" and listings == [repo]


@pytest.mark.parametrize("keeps_its_copy", [True, False])
async def test_the_index_of_the_moment_decides_what_is_ignored(repo, monkeypatch, keeps_its_copy):
    monkeypatch.setattr(inventory, "_READ_AHEAD_FILES", 100 if keeps_its_copy else 0)
    tracker = MutationTracker(repo)
    assert await changed(tracker, repo, "git add -f old.log; git rm --cached a b; echo a >> .git/info/exclude") == ""
    assert await changed(tracker, repo, "echo 2 | tee a b old.log") == "b old.log"
    assert await changed(tracker, repo, "rm a") == ""


async def test_a_long_command_is_compared_with_what_it_found(repo):
    tracker = MutationTracker(repo)
    mark = await tracker.before()
    assert await changed(tracker, repo, "echo 2 | tee a b; git commit -am 2") == "a b"
    sh(repo, "echo 1 > a")
    assert [touch.path for touch in await tracker.after(mark)] == ["b"]


@pytest.mark.parametrize(("name", "key"), [("f", "clean"), ("F.g", "process"), ("f=g", "clean")])
async def test_no_filter_runs_on_a_file_as_new_as_the_index(repo, name, key):
    sh(repo, f"touch -t 203701010000 b; git add b; echo 'b filter={name}' > .gitattributes")
    sh(repo, f"git config filter.{name}.{key} 'touch ran'; git config filter.{name}.required true")
    assert await changed(MutationTracker(repo), repo, "echo 2 > a") == "a"
    assert not (repo / "ran").exists()
    sh(repo, "git diff-files || true")
    assert (repo / "ran").exists()


async def test_a_subfolder_sees_only_itself(repo):
    assert await changed(MutationTracker(repo / "src"), repo, "echo 2 | tee a src/c src/x.log") == "c"


@pytest.mark.parametrize("setting", ["no commits", "no repository", "no git"])
async def test_works_with_less(tmp_path, monkeypatch, setting):
    sh(tmp_path, "echo 1 | tee a b" + ("" if setting == "no repository" else "; git init -q"))
    if setting == "no git":
        monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    tracker, one = MutationTracker(tmp_path), digest(b"1\n")
    assert await touches(tracker, tmp_path, "touch a; mv b c") == (FileTouch("b", one, ""), FileTouch("c", "", one))
    assert await tracker.is_tracked("new/file")


async def test_is_tracked_follows_the_ignore_rules(repo):
    tracker = MutationTracker(repo)
    paths = ["a", "new/deep/x", ":odd*", "src/x.log", ".git/config", "../x", "/etc/x"]
    assert [path for path in paths if await tracker.is_tracked(path)] == paths[:3]
    sh(repo, "echo new/ >> .gitignore")
    assert not await tracker.is_tracked("new/deep/x")


async def test_git_runs_nothing_of_the_repositorys_and_writes_nothing(repo):
    sh(repo, "git config core.fsmonitor 'touch ran'; git config filter.f.clean 'touch ran; cat'")
    sh(repo, "echo '* filter=f' > .gitattributes; touch b")
    tracker, index = MutationTracker(repo), (repo / ".git/index").read_bytes()
    assert await changed(tracker, repo, "echo 2 > a") == "a"
    assert await tracker.is_tracked("a")
    assert not (repo / "ran").exists() and (repo / ".git/index").read_bytes() == index
    sh(repo, "git status")
    assert (repo / "ran").exists()
