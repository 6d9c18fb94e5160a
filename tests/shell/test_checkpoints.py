import errno
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from fc_agent import FileStore, tool
from fc_agent.features.jobs import Jobs
from fc_agent.storage.diffs import session_diff
from fc_agent.storage.rewind import held
from fc_agent.workspace import inventory, watcher
from fc_agent.workspace.snapshot import project_snapshot
from fc_agent.workspace.walk import walk
from fc_core.messages import ToolCall
from support.embedding import Model, feature, harness_for

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]
SETTINGS = {"mode": "danger", "verify.enabled": False, "verifier.enabled": False}
COMMIT = "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm 1"
_ids = count()


def call(name, /, **arguments):
    return ToolCall(f"call-{next(_ids)}", name, arguments)


def bash(command, **more):
    return call("bash", command=command, **more)


def sh(folder, command):
    subprocess.run(["/bin/sh", "-ec", command], cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)


def tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(root))] = oct(mode), content
    return found


def outcomes(rewound):
    return [(each.path, each.outcome) for each in rewound.files]


@contextmanager
def as_if(kind):
    limits = {"_SMALL_FILES": 0 if kind == "large" else 1000, "_KERNEL_TICK_NS": -1}
    with patch.multiple(inventory, **limits), patch.object(watcher, "_MAX_WATCHERS", 0 if kind == "unwatched" else 99):
        yield


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "ws").mkdir()
    return tmp_path / "ws"


NAMES = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "n", "n/m", "link", "crlf", "x.log"])
COMMANDS = st.builds(
    str.format,
    st.sampled_from(
        [
            "echo {2} > {0}",
            "echo {2} >> {0}",
            "sed -i s/1/{2}/ {0}",
            "rm -rf {0}",
            "mv {0} {1}",
            "cp -a {0} {1}",
            "mkdir -p {0}",
            "ln -sfn nowhere{2} {0}",
            "rm -rf {0}; ln -s $PWD/{1} {0}",
            "test -f {0} && ln -f {0} {1}",
            "chmod 7{2}0 {0}",
            "chmod 500 {0}",
            "touch {0}",
        ]
    ),
    NAMES,
    NAMES,
    st.integers(0, 3),
)
STEPS = st.one_of(
    st.lists(COMMANDS, min_size=1, max_size=4).map(lambda each: ("bash", {"command": "; ".join(each)})),
    NAMES.map(lambda name: ("write", {"file_path": name, "content": "1 new\n"})),
    NAMES.map(lambda name: ("edit", {"file_path": name, "old_string": "1", "new_string": "21"})),
)


@settings(max_examples=max(25, settings().max_examples // 4), deadline=None)
@given(
    st.sampled_from(["no git", "small", "large", "unwatched"]),
    st.lists(st.lists(STEPS, min_size=1, max_size=4), min_size=1, max_size=2),
)
def test_any_edits_and_commands_are_undone_and_redone(kind, turns):
    async def play(home, root):
        model = Model(*(each for steps in turns for each in (*(call(name, **args) for name, args in steps), "Done.")))
        async with harness_for(home, model, SETTINGS) as harness:
            agent, trees = await harness.create(root), [tree(root)]
            for _ in turns:
                await agent.run("go")
                trees.append(tree(root))
            changed = 0
            for turn in reversed(range(len(turns))):
                rewound = await harness.rewind(agent.session_id, turn=turn, conversation=False)
                assert tree(root) == trees[turn], rewound
                assert {each.outcome for each in rewound.files} <= {"restored", "removed"}
                changed += bool(rewound.files)
            for _ in range(changed):
                await harness.undo_rewind(agent.session_id)
            assert tree(root) == trees[-1]

    with tempfile.TemporaryDirectory() as scratch, as_if(kind):
        (root := Path(scratch).resolve() / "ws").mkdir()
        sh(root, r"mkdir -p d/e; for f in a b d/a d/e/f x.log; do echo 1 $f > $f; done; printf '1\r\n2\r\n' > crlf")
        sh(root, "ln -s a link; chmod 600 d/a; echo 'crlf eol=crlf' > .gitattributes")
        sh(root, r"printf '*.log\n!*.log/' > .gitignore")  # Ignored files are covered, and ignored folders are not.
        if kind != "no git":
            sh(root, COMMIT + "; echo dirty >> b")
        trio.run(play, root.parent, root)


async def test_filters_never_run_and_filtered_files_come_back_as_they_were(tmp_path, workspace):
    sh(workspace, "git init -q; git config filter.f.clean 'tr a-z n-za-m'; echo 'a filter=f' > .gitattributes")
    sh(workspace, f"echo plain | tee a > b; {COMMIT}; git config core.fsmonitor 'touch {tmp_path}/ran'")
    sh(workspace, f"for key in clean smudge; do git config filter.f.$key 'touch {tmp_path}/ran'; done")
    before = tree(workspace)
    with as_if("large"):
        async with harness_for(tmp_path, Model(bash("rm a b")), SETTINGS) as harness:
            await (agent := await harness.create(workspace)).run("go")
            await harness.rewind(agent.session_id, conversation=False)
    assert tree(workspace) == before and not (tmp_path / "ran").exists()


async def test_jobs_subagents_and_checks_are_undone_and_the_user_is_not(tmp_path, workspace):
    job = bash("echo 1 > job; sleep 30", run_in_background=True)
    wait = bash("until test -e job; do sleep 0.01; done")
    model = Model(bash("echo 1 > early"), "Done.", call("agent", prompt="do"), bash("rm a"), "Did.", job, wait)
    checked = SETTINGS | {"verify.enabled": True, "verify.command": "echo more >> checked"}
    sh(workspace, "echo 1 > a")
    async with harness_for(tmp_path, model, checked, store=FileStore(workspace / "sessions")) as harness:
        await (agent := await harness.create(workspace)).run("first")
        sh(workspace, "echo mine | tee mine > a")
        await agent.run("second")
        await agent.aclose()
        rewound = await harness.rewind(agent.session_id, conversation=False)
    assert outcomes(rewound) == [("a", "restored"), ("checked", "restored"), ("job", "removed")]
    assert [(workspace / name).read_text() for name in ("a", "mine", "checked")] == ["mine\n", "mine\n", "more\n"]


async def test_what_cannot_be_restored_comes_first_and_secrets_stay_private(tmp_path, workspace, monkeypatch):
    monkeypatch.setattr(inventory, "MAX_COPY_BYTES", 100)
    sh(workspace, "mkdir out; printf 'out/\n.env' > .gitignore; echo KEY=1 > .env; chmod 600 .env; seq 99 > z-large")
    model, store = Model(bash("rm -r out .env z-large; mkdir -p sub/out")), FileStore(tmp_path / "s")
    async with harness_for(tmp_path, model, SETTINGS, store=store) as harness:
        await (agent := await harness.create(workspace)).run("go")
        rewound = await harness.rewind(agent.session_id, conversation=False)
    assert outcomes(rewound) == [
        ("out", "kept"),
        ("sub/out", "kept"),
        ("z-large", "failed"),
        ("sub", "kept"),
        (".env", "restored"),
    ]
    assert tree(workspace)[".env"] == ("0o100600", b"KEY=1\n")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tmp_path / "s").rglob("*"))


async def test_a_large_file_is_copied_once_a_turn(tmp_path, workspace):
    (workspace / "big").write_bytes(old := b"v0;\n" + b"some line\n" * 100_000)
    edits = [call("edit", file_path="big", old_string=f"v{n};", new_string=f"v{n + 1};") for n in range(5)]
    model = Model(*edits, bash("echo end >> big"))
    async with harness_for(tmp_path, model, SETTINGS, store=FileStore(tmp_path / "s")) as harness:
        await (agent := await harness.create(workspace)).run("go")
        assert sum(path.stat().st_size for path in tmp_path.glob("s/*/undo/*")) < 1.01 * len(old)
        subprocess.run(
            ["git", "apply", "-R", "--check"], input=(await harness.diff(agent.session_id)).encode(), cwd=workspace
        ).check_returncode()
        await harness.rewind(agent.session_id, conversation=False)
    assert (workspace / "big").read_bytes() == old


@contextmanager
def no_free_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_walk_without_descriptors_is_an_error(workspace):
    with pytest.raises(OSError) as raised, no_free_descriptors() as exhaust:
        exhaust()
        list(walk(workspace, workspace))
    assert raised.value.errno == errno.EMFILE


@pytest.mark.skipif(sys.platform != "linux", reason="lowers the limit below what is open")
async def test_without_descriptors_each_tool_says_so_and_no_gate_passes(tmp_path, workspace, caplog):
    @tool
    async def change() -> str:
        """Change a file."""
        (workspace / "a").write_text("new")
        exhaust()
        return "Changed."

    (workspace / "a").write_text("old")
    searches = [call("glob", pattern="*"), call("grep", pattern="old")]
    again = [call(each.name, **each.arguments) for each in searches]
    model = Model(*searches, bash("true"), call("change"), *again, bash("touch b"))
    checked = SETTINGS | {"verify.enabled": True, "verify.command": "true"}
    async with harness_for(tmp_path, model, checked) as harness:
        agent = await harness.create(workspace, setup=lambda setup: setup.tools.append(change))
        with no_free_descriptors() as exhaust:
            result = await agent.run("go")
        assert model.results[3].startswith("Changed.\n[It ran, but") and result.stop_reason == "unverified"
        assert all("Too many open files" in each for each in model.results[3:7]), model.results
        await harness.rewind(agent.session_id, conversation=False)
    assert tree(workspace) == {"a": ("0o100644", b"old")}
    assert not caplog.records


async def test_a_change_that_has_no_undo_data_is_named(tmp_path, workspace):
    async with harness_for(tmp_path, Model(bash("touch a")), SETTINGS, store=FileStore(tmp_path / "s")) as harness:
        await (agent := await harness.create(workspace)).run("go")
        await agent.aclose()
        shutil.rmtree(tmp_path / "s" / agent.session_id / "undo")
        assert outcomes(await harness.rewind(agent.session_id, conversation=False)) == [("a", "kept")]
        assert (await harness.diff(agent.session_id)).startswith("# a was changed")


@pytest.mark.parametrize("binary", [False, True])
async def test_git_applies_a_diff_that_has_binary_files(tmp_path, workspace, binary):
    sh(workspace, r"echo 1 > a; printf '\0a' > changed; printf '\0b' > gone; echo 1 > z")
    shutil.copytree(workspace, copy := tmp_path / "copy")
    model = Model(bash(r"echo 2 | tee a z; printf '\0c' > changed; rm gone; seq 999 | tr 1 '\0' > new"))
    async with harness_for(tmp_path, model, SETTINGS, store=(store := FileStore(tmp_path / "sessions"))) as harness:
        agent = await harness.create(workspace)
        await agent.run("go")
    async with held(store, agent.session_id) as source:
        (tmp_path / "patch").write_bytes(diff := session_diff(source, None, binary=binary))
    sh(copy, "git apply ../patch")
    differing = {name for name, _ in tree(copy).items() ^ tree(workspace).items()}
    assert differing == (set() if binary else {"changed", "gone", "new"})
    assert diff.count(b"# Binary files") == len(differing)


@pytest.mark.skipif(sys.platform != "linux", reason="lowers the limit below what is open")
async def test_a_file_that_broke_while_the_workspace_could_not_be_read_fails_the_turn(tmp_path, workspace):
    @tool
    async def change() -> str:
        """Break a file."""
        (workspace / "a.py").write_text("def (")
        limited.enter_context(no_free_descriptors())()
        return "Changed."

    def recover(*_):
        limited.close()
        return "Done."

    (workspace / "a.py").write_text("pass")
    model = Model(call("change"), recover)
    async with harness_for(tmp_path, model, SETTINGS) as harness:
        agent = await harness.create(workspace, setup=lambda setup: setup.tools.append(change))
        with ExitStack() as limited:
            result = await agent.run("go")
    assert result.files_changed == (".",) and result.stop_reason == "unverified" and "a.py, line 1" in result.detail


def test_a_snapshot_says_that_it_could_not_read_the_folder(workspace):
    with no_free_descriptors() as exhaust:
        exhaust()
        snapshot = project_snapshot(workspace, datetime.now(UTC), {})
    assert "Files: not known" in snapshot and "Too many open files" in snapshot


async def test_a_commit_is_named_and_only_caches_go_of_the_new_ignored_folders(tmp_path, workspace):
    sh(workspace, f"printf '__pycache__/\\n*_cache/\\n' > .gitignore; {COMMIT}")
    folders = "mkdir -p new/__pycache__ .ruff_cache my_cache __pycache__"
    files = "touch new/a.py new/__pycache__/a.pyc .ruff_cache/CACHEDIR.TAG my_cache/data __pycache__/notes"
    async with harness_for(tmp_path, Model(bash(f"{folders}; {files}; {COMMIT}")), SETTINGS) as harness:
        await (agent := await harness.create(workspace)).run("go")
        assert "HEAD" not in await harness.diff(agent.session_id)
        rewound = await harness.rewind(agent.session_id, conversation=False)
        assert outcomes(rewound)[:3] == [(".git", "kept"), ("__pycache__", "kept"), ("my_cache", "kept")]
        assert sorted(os.listdir(workspace)) == [".git", ".gitignore", "__pycache__", "my_cache"]
        await harness.undo_rewind(agent.session_id)
    assert os.listdir(workspace / "new") == ["a.py"]


def test_a_snapshot_names_the_folders_of_languages_and_does_not_open_them(workspace):
    sh(workspace, "for each in l/de l/fr l/pt_BR l/sv l/tools src/db src/ui src/it; do mkdir -p $each/inner; done")
    rows = [row.partition(":")[0] for row in project_snapshot(workspace, datetime.now(UTC)).split("\n")]
    assert [row for row in rows if row.count("/") == 2] == ["l/tools/", "src/db/", "src/it/", "src/ui/"]


@pytest.fixture
def refreshes(monkeypatch):
    """One entry for each look at a workspace that has ended."""
    ended, refresh = [], inventory.Inventory.refresh
    monkeypatch.setattr(inventory.Inventory, "refresh", lambda *given: ended.append(refresh(*given)))
    return ended


async def test_a_command_that_only_reads_is_not_tracked(tmp_path, workspace, refreshes):
    sh(workspace, "echo 1 > a")
    model = Model(bash("cat a | wc -l"), call("read", file_path="a"), "Done.", bash("cat a > b"))
    async with harness_for(tmp_path, model, SETTINGS | {"mode": "build"}, approve=lambda *_: True) as harness:
        await (agent := await harness.create(workspace)).run("look")
        assert model.results[0].startswith("1\n") and not refreshes
        assert list((await agent.run("copy")).files_changed) == ["b"]


@pytest.mark.parametrize("fails", [False, True])
async def test_the_workspace_is_surveyed_while_the_model_writes_its_command(tmp_path, workspace, monkeypatch, fails):
    surveyed, refresh = trio.Event(), inventory.Inventory.refresh

    def first_refresh(*given):
        monkeypatch.setattr(inventory.Inventory, "refresh", refresh)
        try:
            if fails:
                raise OSError(errno.EIO, "Input/output error")
            refresh(*given)
        finally:
            trio.from_thread.run_sync(surveyed.set)

    async def slowly(request, attempt):
        attempt.stream("read", "tool")
        await trio.testing.wait_all_tasks_blocked()
        assert not surveyed.is_set()
        attempt.stream("bash", "tool")
        await surveyed.wait()
        sh(workspace, "echo mine | tee a > b")
        return bash("rm a")

    monkeypatch.setattr(inventory.Inventory, "refresh", first_refresh)
    sh(workspace, "echo 1 | tee a > b")
    async with harness_for(tmp_path, Model(slowly), SETTINGS) as harness:
        agent = await harness.create(workspace)
        assert list((await agent.run("go")).files_changed) == ["a"]
        await harness.rewind(agent.session_id, conversation=False)
    assert [(workspace / name).read_text() for name in "ab"] == ["mine\n", "mine\n"]


async def test_after_a_job_that_could_not_start_the_users_edits_are_theirs(tmp_path, workspace):
    async def when_it_has_failed(request, attempt):
        await next(iter(feature(agent, Jobs).all.values())).ended.wait()
        return "Done."

    model = Model(bash("true", run_in_background=True), when_it_has_failed)
    async with harness_for(tmp_path, model, SETTINGS, {"NO=NAME": "1"}, store=FileStore(tmp_path / "s")) as harness:
        await (agent := await harness.create(workspace)).run("go")
        assert "Could not start" in next(iter(feature(agent, Jobs).all.values())).status
        sh(workspace, "echo mine > mine")
        await agent.aclose()
        assert outcomes(await harness.rewind(agent.session_id, conversation=False)) == []
