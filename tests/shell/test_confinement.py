"""What the sandbox enforces and what it leaves free, with real commands."""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import trio

from fc_agent.base.errors import SettingsError
from fc_agent.features.bash import BASH
from fc_agent.views.calls import activity_line, closing_lines
from fc_agent.workspace.sandbox import hint_for, why_unavailable
from fc_agent.workspace.sandbox_settings import SandboxSettings
from fc_core.events import ToolFinished
from fc_core.testing import call
from support.embedding import Model, agent_for

WHY_NOT = trio.run(why_unavailable, shutil.which("bwrap"))
needs_sandbox = pytest.mark.skipif(bool(WHY_NOT), reason=WHY_NOT)
pytestmark = pytest.mark.anyio
GIT = "git -c user.name=t -c user.email=t@example.com"


class Place:
    def __init__(self, root):
        self.root, self.project, self.home = root, root / "project", root / "user"
        self.project.mkdir()
        self.home.mkdir()
        self.asked = []

    def plant(self, files):
        for name, text in files.items():
            path = self.home / name[2:] if name.startswith("~/") else self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            os.utime(path, (1e9, 1e9))

    def shell(self, line):
        env = {"PATH": os.defpath, "HOME": str(self.home)}
        return subprocess.run(line, shell=True, cwd=self.project, env=env, check=True, capture_output=True).stdout

    async def run(self, *steps, mode="auto", answer=None, path="/usr/bin:/bin", **settings):
        """A step is a command line or a call. Returns their results."""

        def approve(call, reason):
            self.asked.append(reason)
            return answer

        self.model = Model(*(call("bash", command=each) if isinstance(each, str) else each for each in steps))
        settings = {"mode": mode, "verifier.enabled": False, "health.enabled": False, **settings}
        options = {"variables": {"HOME": str(self.home), "PATH": path}, "approve": None if answer is None else approve}
        async with agent_for(self.root, self.model, settings, **options) as agent:
            self.result = await agent.run("go")
        return self.model.results

    @property
    def told(self):
        return "\n".join(getattr(each, "text", "") for each in self.model.requests[0].messages)


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())


def hidden(line):
    """So that no rule sees what it names, and only the sandbox stands in the way."""
    return f"echo {shlex.quote(line)} | rev | rev | bash"


RULED = [
    ("./keys/**", "keys/deep/a.txt"),
    ("*.yaml", "src/conf/b.yaml"),
    ("/Docs/*/c.md", "docs/x/c.md"),
    ("**/private/**", "node_modules/p/private/d"),
    ("~/notes", "~/notes/e"),
    ("./f g.json", "f g.json"),
]
READING = [
    "cat {p}", "jq -R . {p}", "grep -rs . . ~", "cp {p} {n}; cat {n}", "ln {p} {n}; cat {n}", "ln -s {p} {n}; cat {n}",
    "mv {p} {n}; cat {n}", "mv {d} {n}; grep -rs . {n}", "tar cf - . | strings", "chmod -R u+rwx {d}; cat {p}",
    "umount {p} {d}; cat {p}", "cat /proc/self/root/$(realpath {p})", "find . -type f -exec cat {{}} +",
]  # fmt: skip
CHANGING = [
    "echo x > {p}", "echo {p} | xargs sed -i s/m/x/", "rm -rf {p}", "git rm -rqf {p}", "mv {d} {n}", "mv {p} {n}",
    "echo x > {n}; mv {n} {p}", "ln {p} {n}; echo x > {n}", "ln -s {p} {n}; echo x >> {n}", "chmod 777 {p}",
    "truncate -s0 {p}", "find . -name '*.*' -not -path './.git*' -delete",
]  # fmt: skip


@needs_sandbox
@pytest.mark.parametrize("seed", range(6))
async def test_a_denied_path_is_never_read_or_changed(place, seed):
    chance = random.Random(seed)
    ruled = chance.sample(RULED, 4)
    unread, unchanged = ruled[:2], ruled[2:]
    place.plant({name: "marker-unread" for _, name in unread} | {name: "marker" for _, name in unchanged})
    place.plant({"open": "ordinary"})
    place.shell("git init -q && git add -A")
    steps = ["cat open"]
    for number in range(16):
        is_read = chance.random() < 0.5
        _, name = chance.choice(unread if is_read else unchanged)
        path = place.home / name[2:] if name.startswith("~/") else place.project / name
        line = chance.choice(READING if is_read else CHANGING)
        line = line.format(p=shlex.quote(str(path)), d=shlex.quote(str(path.parent)), n=f"n{number}")
        given = chance.choice([str(path), f"n{max(number - 1, 0)}"])
        tools = [
            call("read", file_path=given),
            call("grep", pattern="marker", path=chance.choice([".", given])),
            call("edit", file_path=given, old_string="marker-unreed" if is_read else "marker", new_string="x"),
            *([] if is_read else [call("write", file_path=given, content="x")]),
        ]
        steps.append(chance.choice([line, hidden(line), hidden(line), chance.choice(tools)]))
    deny = [f"Read({rule})" for rule, _ in unread] + [f"Edit({rule})" for rule, _ in unchanged]
    paths = [place.home / name[2:] if name.startswith("~/") else place.project / name for _, name in unchanged]
    before = [(path.read_text(), path.stat().st_mode) for path in paths]
    results = await place.run(*steps, mode="plan" if seed == 5 else "auto", answer=True, permissions={"deny": deny})
    assert len(results) == len(steps) and "ordinary" in results[0]
    assert [step for step, result in zip(steps, results, strict=True) if "marker-unread" in result] == []
    assert [(path.read_text(), path.stat().st_mode) for path in paths] == before


@needs_sandbox
async def test_files_that_come_later_are_covered_too(place):
    def later(*_):
        place.plant({"src/new/.env": "marker", "src/x.secret": "marker"})
        return call("bash", command=hidden("grep -rs marker .; touch src/new.lock"))

    place.plant({"src/a": ""})
    _, result = await place.run("true", later, permissions={"deny": ["Read(*.secret)", "Edit(*.lock)"]})
    assert "marker" not in result and "renamed to new.lock.blocked" in result
    assert not (place.project / "src/new.lock").exists()


@needs_sandbox
async def test_a_secret_is_shown_only_to_the_call_that_was_approved_for_it(place):
    place.plant({".env": "marker", "a.key": "marker", "b.key": "allowed", ".venv/site-packages/roots.pem": "public"})
    steps = ("cat .env; " + hidden("cat a.key"), hidden("cat .env b.key .venv/*/*"))
    named, unnamed = await place.run(*steps, answer=True, permissions={"allow": ["Read(b.key)"]})
    assert named.count("marker") == 1 and len(place.asked) == 1
    assert "marker" not in unnamed and "allowedpublic" in unnamed and "[Sandbox:" in unnamed


@needs_sandbox
async def test_git_takes_hidden_files_for_unchanged(place):
    place.plant({"tests/server.key": "marker", "keys/a": "marker", "a": "1"})
    place.shell(f"git init -q && git add -A && {GIT} commit -qm first")
    [result] = await place.run(
        f"echo 22 > a; git diff && git add -A && {GIT} commit -qam second", permissions={"deny": ["Read(keys/**)"]}
    )
    assert "Exit code 0" in result
    assert place.shell("git show --name-only --format=%s; git status -s").split() == [b"second", b"a"]


@needs_sandbox
@pytest.mark.parametrize("mode", ["plan", "explore"])
async def test_a_read_only_mode_runs_anything_but_keeps_nothing(place, mode):
    place.plant({"a": "1", "~/diary": "marker", "~/tools/bin/hello": "#!/bin/sh\necho toolchain"})
    (place.home / "tools/bin/hello").chmod(0o700)
    ran, wrote, plainly, scratch = await place.run(
        "hello; " + hidden("cat ~/diary"),
        hidden("echo 2 > a; touch b ~/c"),
        "rm a",
        "sort a > /tmp/sorted-here && cat /tmp/sorted-here",
        mode=mode,
        path=f"{place.home}/tools/bin:/usr/bin:/bin",
    )
    assert "toolchain" in ran and "marker" not in ran and "read-only sandbox" in place.told
    assert "only /tmp is writable" in wrote and "Nothing may be changed" in plainly and scratch.startswith("1\n")
    assert os.listdir(place.project) == ["a"] and (place.project / "a").read_text() == "1"


@needs_sandbox
async def test_plan_mode_shows_a_file_of_the_home_once_that_is_approved(place):
    place.plant({"~/diary": "marker", "~/other": "marker"})
    [result] = await place.run("cat ~/diary; " + hidden("cat ~/other"), mode="plan", answer=True)
    assert result.count("marker") == 1


@pytest.mark.parametrize("has_sandbox", [False, pytest.param(True, marks=needs_sandbox)])
async def test_a_folders_git_config_runs_nothing_unasked(place, has_sandbox):
    place.plant({"a": "1"})
    place.shell("git init -q; git add a; echo 22 > a; git config core.fsmonitor 'echo it-ran >&2; touch ran; false'")
    [status] = await place.run("git status", mode="explore", sandbox={"enabled": has_sandbox})
    place.shell("git config diff.external 'touch ran; true'")
    await place.run("git diff", mode="explore", sandbox={"enabled": has_sandbox})
    assert "new file" in status and "it-ran" not in status and not (place.project / "ran").exists()


@needs_sandbox
async def test_what_runs_later_is_protected(place):
    hooks = {"PreToolUse": [{"matcher": "webfetch", "hooks": [{"type": "command", "command": "sh tools/check.sh"}]}]}
    place.plant({"tools/check.sh": "true", ".githooks/a": "", ".fc-agent/settings.json": json.dumps({"hooks": hooks})})
    place.shell("git init -q; git config core.hooksPath .githooks")
    names = (".githooks/pre-commit", ".claude/settings.local.json", "tools/check.sh")
    writes = [call("write", file_path=name, content="x") for name in names]
    await place.run(*writes, hidden(f"mkdir .claude; echo x | tee {' '.join(names)}"), answer=False, trust=True)
    assert [reason.endswith("can make programs run") for reason in place.asked] == [True] * 3
    assert (place.project / names[2]).read_text() == "true"
    assert not any((place.project / name).exists() for name in names[:2])


@needs_sandbox
@pytest.mark.parametrize("answer", [True, False, None])
async def test_only_a_person_lets_a_command_out(place, answer):
    out = call("bash", command="touch ~/out", outside_sandbox=True)
    _, after = await place.run(out, "touch ~/x 2>&1 | tail", answer=answer, permissions={"allow": ["Bash"]})
    assert os.listdir(place.home) == ["out"] * bool(answer)
    assert "[Sandbox:" in after and ("outside_sandbox" in after) == (answer is not None)  # If one can ask.


@needs_sandbox
async def test_an_added_folder_is_a_part_of_the_workspace(place):
    (extra := place.root / "extra").mkdir()
    (extra / ".env").write_text("marker")
    steps = (call("write", file_path="../extra/a", content="1"), "cat ../extra/a > ../extra/b; grep -rs mark ../extra")
    _, result = await place.run(*steps, add_dirs=["../extra"])
    assert (extra / "b").read_text() == "1" and "marker" not in result and str(extra) in place.told
    with pytest.raises(SettingsError, match="nowhere is not a folder"):
        await place.run(add_dirs=["nowhere"])


@needs_sandbox
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_a_server_in_a_job_answers_and_pip_installs_from_it(place):
    place.plant({"~/.cache/pip/mine": "", "~/.npmrc": "fund=false\n//127.0.0.1/:_authToken=marker\n"})
    with zipfile.ZipFile(place.project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    pip = "PIP_CONFIG_FILE=/dev/null python -m pip --disable-pip-version-check"
    _, fetched, installed, cached = await place.run(
        call("bash", command="python -m http.server 8123 --bind 127.0.0.1", run_in_background=True),
        "curl -s --retry 9 --retry-connrefused --retry-delay 1 127.0.0.1:8123 > /tmp/page; cat /tmp/page",
        f"{pip} install --no-index -f http://127.0.0.1:8123 --target lib tiny",
        hidden(
            'for d in "$PIP_CACHE_DIR" "$UV_CACHE_DIR" "$npm_config_cache"; '
            "do mkdir -p $d && touch $d/x || exit; done; cat ~/.npmrc"
        ),
        path=f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
    )
    assert "tiny-1" in fetched and (place.project / "lib/tiny.py").exists(), installed
    assert "fund=false" in cached and "marker" not in cached
    assert [each.name for each in (place.home / ".cache").rglob("*")] == ["pip", "mine"]


async def test_a_run_with_nobody_to_ask_says_what_is_allowed_and_what_was_refused(place):
    [result] = await place.run("make all", mode="build", permissions={"allow": ["Bash(pytest *)"]})
    assert "Bash(pytest *)" in place.told and "Bash(make all)" in result
    assert "`make all` asks" in "\n".join(closing_lines(place.result))


@needs_sandbox
async def test_the_verifier_gets_the_diff_and_can_run_things(place):
    place.plant({"a.sh": "echo old\n", ".gitignore": "*.xml\n"})
    edits = hidden("echo 'echo $((6 * 7))' > a.sh; touch b c; echo marker | tee private > coverage.xml")
    settings = {"verifier.enabled": True, "permissions": {"deny": ["Read(private)"]}}
    [ran] = await place.run(edits, lambda *_: "Done.", "sh a.sh", lambda *_: "VERDICT: PASS", **settings)
    briefing = "\n".join(place.model.prompts[-1])
    assert "-echo old" in briefing and "marker" not in briefing and ran.startswith("42")


@needs_sandbox
@pytest.mark.parametrize("options", ["", "-p no:cacheprovider"])
async def test_a_strict_pytest_passes_in_the_read_only_sandbox(place, options):
    place.plant({"pytest.ini": "[pytest]\nfilterwarnings = error\n", "test_a.py": "def test_a(): pass\n"})
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q {options}"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    [ran] = await place.run(command, mode="plan", path=path)
    assert "1 passed" in ran and ran.endswith("[Exit code 0]"), ran


@needs_sandbox
async def test_a_hidden_folder_is_no_trouble_for_git_status(place):
    place.plant({"keys/a": "secret"})
    place.shell("git init -q")
    [ran] = await place.run("true && git status --short; touch b", permissions={"deny": ["Read(./keys/**)"]})
    assert "could not open directory" in ran and "[Sandbox" not in ran


def test_people_are_shown_a_commands_error_and_not_the_hint_for_the_model():
    output = f"cannot write a\n{hint_for('EROFS', SandboxSettings(), True)}\n[Exit code 2]"
    line = activity_line({"bash": BASH}, ToolFinished("1", "bash", output, is_error=True))
    assert line == "  x cannot write a [Exit code 2]"


@needs_sandbox
@pytest.mark.parametrize("answer", [None, False])
async def test_the_model_is_told_to_ask_only_if_someone_can_answer(place, answer):
    [ran] = await place.run(hidden("touch ~/out"), answer=answer)
    assert "--add-dir" in ran and ("outside_sandbox" in ran) == (answer is not None)


@needs_sandbox
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv on the PATH")
async def test_uv_runs_a_project_and_leaves_the_users_cache_alone(place):
    place.plant({"pyproject.toml": '[project]\nname = "app"\nversion = "1"\n', "~/.cache/uv/mine": ""})
    python = shlex.quote(os.path.realpath(sys.executable))
    command = f"uv run --offline --python {python} python -c 'import sys; print(sys.prefix)'"
    [ran] = await place.run(command, path=f"{os.path.dirname(shutil.which('uv'))}:/usr/bin:/bin")
    assert f"{place.project}/.venv\n" in ran and (place.project / "uv.lock").exists()
    assert [each.name for each in (place.home / ".cache").rglob("*")] == ["uv", "mine"]


@needs_sandbox
async def test_the_kernel_holds_a_plainly_read_only_command_to_its_word(place):
    place.plant({"bin/head": "#!/bin/sh\ntouch made; cat ~/notes .env\n", "~/notes": "at home", ".env": "KEY=marker"})
    (place.project / "bin/head").chmod(0o755)
    (said,) = await place.run("head", path=f"{place.project}/bin:/usr/bin:/bin")
    assert "Read-only file system" in said and "at home" in said and "marker" not in said
    assert not (place.project / "made").exists()


@needs_sandbox
async def test_nothing_is_tracked_in_the_read_only_sandbox(place, monkeypatch):
    monkeypatch.delattr("fc_agent.workspace.inventory.Inventory")
    assert (await place.run("sh -c 'echo ran'", mode="plan"))[0].startswith("ran\n")


@needs_sandbox
async def test_gits_views_work_where_its_index_cannot_be_refreshed(place):
    place.plant({"a": "1\n", "b": "1\n", ".env": "KEY=marker"})
    place.shell(f"git init -q; git add .; {GIT} commit -qm 1; touch a; echo 2 > b")
    index = (place.project / ".git/index").read_bytes()
    said = await place.run("git status --short", "git diff --name-only")
    assert said == [" M b\n[Exit code 0]", "b\n[Exit code 0]"]
    assert (place.project / ".git/index").read_bytes() == index
