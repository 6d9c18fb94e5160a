import os
import shutil
import subprocess
import sys

import pytest

from fc_agent.workspace import copies, inventory, repository, watcher
from fc_agent.workspace.mutations import MutationTracker
from fc_agent.workspace.versions import INODE, stamp_of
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


@pytest.fixture(params=["small", "large", "unwatched"])
def repo(request, tmp_path, monkeypatch):
    if request.param == "large":  # Git gives back what clean files held.
        monkeypatch.setattr(inventory, "_SMALL_FILES", 0)
        monkeypatch.setattr(inventory, "_KERNEL_TICK_NS", -1)
    if request.param == "unwatched":
        monkeypatch.setattr(watcher, "_MAX_WATCHERS", 0)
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


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("repo", ["large"], indirect=True)
async def test_only_what_the_kernel_names_is_looked_at_until_its_queue_overflows(repo, monkeypatch):
    tracker, listed, listdir = MutationTracker(repo), [], os.listdir
    await changed(tracker, repo, "true")
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    assert await changed(tracker, repo, "echo 2 | tee a new") == "a new"
    assert await changed(tracker, repo, "echo 2 > b; git add .; git commit -m 2") == "b" and not listed
    mark = await tracker.before()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) + 1):
            os.utime(repo / "ab"[number % 2])
    (repo / "src/c").write_text("after the overflow")
    assert [touch.path for touch in await tracker.after(mark)] == ["src/c"] and listed


async def test_a_change_through_another_name_is_seen(repo, tmp_path_factory):
    tracker, outside = MutationTracker(repo), tmp_path_factory.mktemp("outside") / "b"
    os.link(repo / "b", outside)
    assert await changed(tracker, repo, "ln a src/a; echo 2 >> src/a") == "a src/a"
    assert await changed(tracker, repo, f"echo 2 >> {outside}") == "b"


async def test_a_workspace_that_is_made_anew_is_still_followed(tmp_path):
    tracker = MutationTracker(workspace := tmp_path / "ws")
    workspace.mkdir()
    assert await changed(tracker, tmp_path, "rmdir ws; mkdir ws") == ""
    assert await changed(tracker, tmp_path, "touch ws/a") == "a"


def test_old_copies_are_dropped_and_those_in_use_stay_whole(monkeypatch):
    monkeypatch.setattr(copies, "_MAX_WASTE_BYTES", 0)
    spool = copies.Spool()
    kept = [spool.keep(b"%d" % number * 400_000) for number in range(9)][3::5]
    assert spool.tidy() == 800_000 and [copy.read() for copy in kept] == [b"3" * 400_000, b"8" * 400_000]


async def test_agents_share_watches_and_a_process_takes_only_its_share(tmp_path):
    held = len(os.listdir("/dev/fd"))
    trackers = [MutationTracker(tmp_path / str(number % 20)) for number in range(60)]
    for number, tracker in enumerate(trackers):
        tracker.workspace.mkdir(exist_ok=True)
        mark = await tracker.before()
        (tracker.workspace / "a").write_text(str(number))
        assert [touch.path for touch in await tracker.after(mark)] == ["a"]
    assert len({tracker.inventory for tracker in trackers}) == 20 and len(os.listdir("/dev/fd")) <= held + 8


async def test_the_index_of_the_moment_decides_what_is_ignored(repo):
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


def test_git_is_not_taken_to_hold_another_file_with_the_same_path_and_ctime(tmp_path):
    sh(tmp_path, "git init -q; echo 1 > a; git add a")
    (listing, _), stamp = repository.read_index(tmp_path), stamp_of(os.lstat(tmp_path / "a"))
    assert list(repository.blobs_of_unchanged(listing, {"a": stamp}, 2**63)) == ["a"]
    assert not repository.blobs_of_unchanged(listing, {"a": (*stamp[:INODE], stamp[INODE] + 1)}, 2**63)
