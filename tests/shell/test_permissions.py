"""Rules and modes against real files and real command lines."""

import shutil
from fnmatch import fnmatch

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.features.permissions.commandline.parsing import inspect_command
from fc_agent.settings.sources import remembered_layer
from fc_core.config import MODES, ToolSpec, lesser_mode
from fc_core.effects import Dispatch, Perform
from fc_core.events import ToolStarted
from fc_core.policies import Access, Approval, Approve, Inspect
from fc_core.policies.permissions import Permissions, judge_in
from fc_core.policies.permissions.access import Vouched
from fc_core.policy import Policy
from fc_core.testing import ScriptedHost, call
from fc_core.verdicts import Ask, Pass
from support.embedding import Model, agent_for

pytestmark = pytest.mark.anyio

ANY = {"type": "object"}
TOOLS = (
    ToolSpec("read", "", ANY, read_only=True),
    ToolSpec("write", "", ANY),
    ToolSpec("bash", "", ANY),
    ToolSpec("web_fetch", "", ANY, read_only=True),
    ToolSpec("mcp__db__query", "", ANY, needs_approval=True),
)


def host_for(mode="build", workspace="/w", before=(), after=(), **rules):
    policy = Permissions(home="/h", project_root="/p", **{name: tuple(each) for name, each in rules.items()})
    return ScriptedHost([*before, policy, *after], tools=TOOLS, mode=mode, workspace=str(workspace))


def outcome(host, name, access):
    host.send("go")
    host.respond(call(name, id="c"))
    if any(isinstance(each, Perform) for each in host.running.values()):
        host.reply(access)
    work = next(iter(host.running.values()))
    return "allow" if isinstance(work, Dispatch) else "ask" if isinstance(work, Perform) else "deny"


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules").resolve() / "w"
    for name in ("a.py", ".env", "src/b.py", "private/c.txt", "odd/-oout", "bare/HEAD", "../outside"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    (root / "out").symlink_to("../outside")
    (root / "harmless").symlink_to(".env")

    def decide(line, mode="build", sandboxed=False, **rules):
        host = host_for(mode, root, **rules)
        judge = judge_in(host.state)
        access = inspect_command(line, root, "/h", lambda path: judge.bars_reading(path) or judge.keeps_secret(path))
        return outcome(host, "bash", evolve(access, sandboxed=sandboxed))

    return decide


def lines(text):
    return [line.strip().replace("¶", "\n") for row in text.strip().split("\n") for line in row.split(" · ")]


TOUCHING = lines(r"""
    touch x · touch · ls && touch x · ls || touch x · ls; touch x · ls | touch x · ls & touch x · ls¶touch x
    echo $(touch x) · echo `touch x` · echo "a $(touch x)" · cat <(touch x) · ls > >(touch x) · (touch x) · { touch x; }
    for f in a; do touch $f; done · while true; do touch x; done · if ls; then touch x; fi · ! touch x
    case a in a) touch x;; esac · f() { touch x; }; f · cat <<E¶$(touch x)¶E · cat <<E¶`touch x`¶E
    cat <<E | touch x¶a¶E · cat <<E && touch x¶a¶E · cat <<< $(touch x) · bash <<E¶touch x¶E · bash <<'E'¶touch x¶E
    'touch' x · "touch" x · to''uch x · \touch x · t\ouch x · $'\x74ouch' x · tou\¶ch x · touch    x · >f touch x
    A=1 touch x · A=$(touch x) · export A=$(touch x) · /usr/bin/touch x · ./touch x · echo ${a:-`touch x`}
    env touch x · env -i A=1 touch x · env -u A touch x · env -S 'touch x' · ls | xargs touch · xargs -n 1 touch
    xargs -I{} touch {} · bash -c 'touch x' · sh -ec "ls; touch x" · bash -o pipefail -c 'touch x' · eval touch x
    eval 'touch x' · sudo -u me touch x · sudo --user me touch x · timeout 5 touch x · timeout -s KILL 5 touch x
    nice -n 5 nohup touch x · command touch x · exec touch x · time touch x · time { touch x; } · trap 'touch x' EXIT
    find . -exec touch {} \; · find . -execdir sh -c 'touch x' {} + · [[ -n $(touch x) ]] · echo $(( $(touch x) ))
    ls \ #; touch x · echo `echo \`touch x\`` · touch x; ( · cat <<E¶ E¶echo '$(touch x)'¶E · sudo env bash -c 'touch x'
""")
PLAIN = lines(r"""
    ls · ls -la src · cat a.py | wc -l · head -n 5 a.py · tail -20 a.py · wc -l *.py · cd src && cat ../a.py
    git status · git log --oneline -5 · git diff HEAD~1 -- a.py · git branch -a · cd src && git status · pwd; echo hi
    grep -rn x src · grep -e .env a.py · rg -n 'a|b' src · find . -name '*.py' -type f · sort -u a.py · sed -n 1,5p a.py
    ls 2>&1 · ls >/dev/null 2>&1 · ls &>/dev/null · echo touch x · echo 'a; touch x' · ls # touch x · wc < a.py
    cat <<'E'¶$(touch x)¶E · cat <<E¶hello¶E · echo "it's" · ls \¶ src · cat .env.example
    git -C src grep x · git -C src log · git stash list · jq .a a.py · rg --glob '*.py' x src
    date +%F · python3 --version · cd src; ls .. · cd src¶cat ../a.py | head · pwd; cd src; cd ../odd; ls ../src
    cd src && cat ../a.py | head · cd src && cat ../a.py 2>&1 | head · grep -r --include '*.py' x src · sha256sum a.py
""")
NOT_PLAIN = lines(r"""
    make · ./ls · PATH=. ls · PATH=.; ls · for PATH in .; do ls; done · ls > f · ls >> f · ls &> f · ls >& f · ls >| f
    ls > $F · cat $F · cat {a,b} · cat ~root/x · $X · l? · ls() { ls; } · cd $D · cd · cd - · echo $((1)) · echo ${a@P}
    find . -delete · find . -fprint f · find . -exec ls {} + · sort -o f a.py · sort -uof a.py · sort --out=f a.py
    sort >/dev/null -o f · ls && sort 2>&1 -o f · sort 2>&- -o f · sort <<E -o f¶a¶E · cd odd && sort * · uniq a.py f
    sed -i s/a/b/ a.py · sed -n '1w f' a.py · git diff --output=f · git -c core.pager=x log · git branch new · git push
    cd bare && git status · rg --pre x y · tail -f a.py · grep -f .env a.py · grep -R x src · ls | sh · echo 'a
    cat < /dev/tcp/127.0.0.1/1 · cat <<E > f¶a¶E · for a in 1 2; do cd src; done
    git stash · git stash drop · git -C bare status · git grep -O x src · date -s now · python3 a.py · jq -n env
""")
DELICATE = lines(r"""
    cat .env · cat .e* · cat ./src/../.env · cat harmless · wc < .env · grep -r x . · git show HEAD:.env
    rg --hidden x · rg -g .env x
    cd src && cat ../.env · cat out · cat ../outside · ls / · cat ~/x · cd .. && ls · cd nowhere; cat ../outside
    cd src; cat ../.env · cd src; cd ..; cat ../outside · cd src & cat ../outside · (cd src); cat ../outside
    false && cd src; cat ../outside · cd src | true; cat ../outside · cd a.py; cat ../outside
    cd nowhere/../src; cat ../outside · <nothing cd src; cat ../outside · cd src <nothing; cat ../outside
""")
CHANGING = lines(r"""
    rm -f src/b.py · rm src/* · cd src && rm -- b.py · sudo rm src/b.py · mv src/b.py a · mv a.py src · cp a.py src/
    cp -t src a.py · cp --target-directory src a.py · cp $X src/b.py · ls | tee -a src/b.py · sed -i s/a/b/ src/b.py
    sed -ni.bak -e p src/b.py · sed --in-place p src/b.py · touch src/new.py · truncate -s 0 src/b.py · ln -s a src/c.py
    chmod -x src/b.py · chmod 600 src/b.py · dd if=a.py of=src/b.py · sort -o src/b.py a.py · install -m 644 a.py src
""")
NOT_CHANGING = lines("cp src/b.py c.py · cp .env.example src · sed s/a/b/ src/b.py · touch -r src/b.py a · rm a.py")


@pytest.mark.parametrize("line", CHANGING + NOT_CHANGING)
def test_an_edit_rule_reaches_the_files_that_a_command_names(judged, line):
    assert judged(line, "danger", deny=["Edit(src/*.py)"]) == ("deny" if line in CHANGING else "allow")


@pytest.mark.parametrize("line", TOUCHING)
def test_a_deny_rule_sees_every_command(judged, line):
    assert judged(line, "danger", deny=["Bash(touch *)"], allow=["Bash"]) == "deny"


@pytest.mark.parametrize("line", PLAIN)
def test_plainly_read_only_lines_run_in_every_mode(judged, line):
    assert judged(line, "explore", deny=["Bash(touch *)"]) == "allow"


@pytest.mark.parametrize("line", NOT_PLAIN + TOUCHING)
def test_other_lines_ask_and_plan_mode_denies_them(judged, line):
    assert (judged(line), judged(line, "plan")) == ("ask", "deny")


@pytest.mark.parametrize("line", DELICATE)
def test_reading_secrets_or_outside_asks(judged, line):
    assert judged(line, "plan") == judged(line, "auto", sandboxed=True, allow=["Bash", "Read(**)"]) == "ask"


@pytest.mark.parametrize(
    ("line", "how", "expected"),
    [
        ("pytest", {"allow": ["bash(pytest *)"]}, "allow"),
        ("pytest -q 2>&1 | tail -5", {"allow": ["Bash(pytest:*)"]}, "allow"),
        ("pytestx", {"allow": ["Bash(pytest:*)"]}, "ask"),
        ("pytest; make", {"allow": ["Bash(pytest *)"]}, "ask"),
        ("pytest $(make)", {"allow": ["Bash(pytest *)"]}, "ask"),
        ("A=1 pytest", {"allow": ["Bash(pytest *)"]}, "ask"),
        ("timeout 5 make", {"allow": ["Bash(timeout *)"]}, "ask"),
        ("pytest > f", {"allow": ["Bash(pytest *)"]}, "ask"),
        ("pytest > f", {"allow": ["Bash(pytest *)", "Edit(f)"]}, "allow"),
        ("cd src; make; cat ../outside", {"allow": ["Bash"]}, "allow"),
        ("mv src old; cd src; cat ../outside", {"allow": ["Bash"]}, "ask"),
        ("bash -c 'cd src'; cat ../outside", {"allow": ["Bash"]}, "ask"),
        ("env cd src; cat ../outside", {"allow": ["Bash"]}, "ask"),
        ("$X", {"allow": ["Bash"]}, "ask"),
        ("make", {"mode": "plan", "allow": ["Bash"]}, "deny"),
        ("make", {"mode": "auto"}, "ask"),
        ("$X", {"mode": "auto", "sandboxed": True}, "allow"),
        ("$X", {"mode": "auto", "sandboxed": True, "deny": ["Bash(rm *)"]}, "ask"),
        ("$X", {"mode": "danger", "deny": ["Bash(rm *)"]}, "ask"),
        ("$X", {"mode": "danger"}, "allow"),
        ("git $X", {"mode": "auto", "sandboxed": True, "deny": ["Bash(git push *)"]}, "ask"),
        ("make $X", {"mode": "auto", "sandboxed": True, "deny": ["Bash(git push *)"]}, "allow"),
        ("echo x > .git/config", {"mode": "auto", "sandboxed": True}, "ask"),
        ("git -C src 'push'", {"deny": ["Bash(git push *)"]}, "deny"),
        ("git >f push", {"deny": ["Bash(git push *)"]}, "deny"),
        ("ls", {"ask": ["Bash(ls)"], "allow": ["Bash"]}, "ask"),
        ("cat private/*", {"deny": ["Read(private/**)"]}, "deny"),
        ("grep -r x .", {"deny": ["Read(c.txt)"]}, "deny"),
        ("cp private/c.txt d", {"mode": "danger", "deny": ["Read(private)"]}, "deny"),
        ("cp harmless d", {"allow": ["Bash(cp *)"]}, "ask"),
        ("cp a.py d", {"allow": ["Bash(cp *)"]}, "allow"),
        ("cp a.py d", {"allow": ["Edit"]}, "ask"),
        ("rm -rf .git", {"mode": "auto", "sandboxed": True}, "ask"),
        ("rm -rf src /tmp/a", {"mode": "auto", "sandboxed": True}, "allow"),
        ("rg --type txt x", {"allow": ["Bash(rg:*)"], "deny": ["Read(private)"]}, "deny"),
        ("rg --encoding utf8 x", {"allow": ["Bash(rg:*)"], "deny": ["Read(private)"]}, "deny"),
        ("rg --type py x", {"deny": ["Read(private)"]}, "allow" if shutil.which("rg") else "deny"),
        ("rg main", {}, "allow" if shutil.which("rg") else "ask"),
        ("jq . private/c.txt", {"allow": ["Bash(jq *)"], "deny": ["Read(private)"]}, "deny"),
        ('cat "$HOME/.aws/credentials"', {"allow": ["Bash(cat:*)"], "deny": ["Read(~/.aws/**)"]}, "ask"),
        ("ls | xargs cat", {"allow": ["Bash"], "deny": ["Read(private)"]}, "ask"),
        ("rm $X", {"mode": "danger", "deny": ["Edit(src)"]}, "ask"),
        ('echo "$X"', {"mode": "danger", "deny": ["Read(private)", "Edit(src)"]}, "allow"),
        ("python3 - <<'EOF'\nprint(1)\nEOF", {"mode": "danger", "deny": ["Read(private)", "Bash(rm *)"]}, "allow"),
        ("python3 - <<'EOF'\nprint(1)\nEOF", {"deny": ["Bash(python3 -)"]}, "deny"),
        ("find . " + "-exec find . " * 20 + "\\;", {"allow": ["Bash"]}, "ask"),
        ("sudo " + "--user a " * 40 + "ls", {"allow": ["Bash(ls)"]}, "ask"),
        ("cat out", {"deny": ["Read(./out)"]}, "deny"),
        ("cat harmless", {"deny": ["Read(./.env)"]}, "deny"),
        ("cat .env", {"allow": ["Read(./.env)"]}, "allow"),
        ("cd src && echo > b.py", {"mode": "danger", "deny": ["Edit(src/*.py)"]}, "deny"),
    ],
)
def test_rules_on_command_lines(judged, line, how, expected):
    assert judged(line, **how) == expected


CALLS = [
    ("read", Access(reads=("/w/a",)), "allow allow allow allow allow"),
    ("read", Access(reads=("/w/.env",)), "ask ask ask ask allow"),
    ("read", Access(reads=("/w/server.pem",)), "ask ask ask ask allow"),
    ("read", Access(reads=("/w/cacert.pem",)), "allow allow allow allow allow"),
    ("read", Access(reads=("/ww/a",)), "ask ask ask deny allow"),
    ("write", Access(writes=("/w/a",)), "ask allow deny deny allow"),
    ("write", Access(writes=("/w/.git/config",)), "ask ask deny deny allow"),
    ("write", Access(writes=("/etc/a",)), "ask ask deny deny allow"),
    ("bash", Access(command="ls", parts=()), "allow allow allow allow allow"),
    ("bash", Access(command="make", parts=("make",)), "ask ask deny deny allow"),
    ("bash", Access(command="make", parts=("make",), sandboxed=True), "ask allow deny deny allow"),
    ("bash", Access(command="$X", parts=(), doubt="is unclear", sandboxed=True), "ask allow deny deny allow"),
    ("web_fetch", Access(hosts=("example.com",)), "ask ask ask deny allow"),
    ("mcp__db__query", Access(), "ask ask deny deny allow"),
]


@pytest.mark.parametrize(("name", "access", "row"), CALLS)
def test_the_table_of_modes(name, access, row):
    assert [outcome(host_for(mode), name, access) for mode in MODES] == row.split()


@pytest.mark.parametrize(
    ("pattern", "hit", "miss"),
    [
        ("//etc/*.conf", "/etc/a.conf", "/w/etc/a.conf"),
        ("~/notes", "/h/notes/a", "/h/notes2"),
        ("/docs/**", "/p/docs/a/b", "/w/src/docs/a"),
        ("./a", "/w/A", "/w/src/a"),
        ("*.log", "/w/x/y.log", "/w/y.logs"),
        ("src/**/t?.[ch]", "/w/src/t1.c", "/w/src/t1.o"),
        ("../up", "/up", "/w/up"),
    ],
)
def test_path_patterns(pattern, hit, miss):
    found = [outcome(host_for("danger", deny=[f"Read({pattern})"]), "read", Access((path,))) for path in (hit, miss)]
    assert found == ["deny", "allow"]


def test_many_stars_and_many_rules_are_matched():
    deny = [f"Read({'*a' * 12}b)", f"Read({'**/a/' * 12}b)", *(f"Read(src/{n}/*.e{n})" for n in range(1100))]
    judge = judge_in(host_for(deny=deny).state)
    assert not judge.bars_reading(f"/w/{'a' * 250}") and judge.bars_reading(f"/w/{'a' * 250}b")
    assert not judge.bars_reading(f"/w{'/a' * 100}") and judge.bars_reading(f"/w{'/a' * 100}/b")
    assert judge.bars_reading("/w/src/1099/x.e1099") and not judge.bars_reading("/w/src/1099/x.e1098")


@given(st.text("ab*?", min_size=1, max_size=7), st.text("ab", min_size=1, max_size=7))
def test_a_name_matches_as_fnmatch_has_it(pattern, name):
    assert judge_in(host_for(deny=[f"Read(./{pattern})"]).state).bars_reading(f"/w/{name}") == fnmatch(name, pattern)


@pytest.mark.parametrize(
    ("line", "rule", "expected"),
    [
        ("$X", "Read(a)", "allow"),
        ("cat $X > $Y", "Edit(a)", "allow"),
        ("echo $((1 + 2)); f() { ls; }; f", "Bash(git push *)", "allow"),
        ("python3 - <<'E' 2>&1 | tail\nprint(1)\nE", "Bash(git push *)", "allow"),
        ("echo $((1 + 2)); g''it $X", "Bash(git push *)", "ask"),
        ("$X", "Bash(git push *)", "ask"),
        ("cat a | sh", "Bash(git push *)", "ask"),
    ],
)
def test_in_the_sandbox_a_doubt_asks_only_if_a_bash_rule_might_apply(tmp_path, line, rule, expected):
    access = evolve(inspect_command(line, tmp_path, "/h", None), sandboxed=True, confined_in="auto")
    assert outcome(host_for("auto", tmp_path, deny=[rule]), "bash", access) == expected


def test_an_answer_that_counted_on_another_modes_sandbox_is_asked_for_again():
    host = host_for("build")
    outcome(host, "bash", Access(command="make", parts=("make",), sandboxed=True, confined_in="plan"))
    assert isinstance(next(iter(host.running.values())).request, Inspect)


def test_rules_for_hosts_and_servers():
    allow = ["WebFetch(domain:example.com)", "mcp__db"]
    assert outcome(host_for(allow=allow), "web_fetch", Access(hosts=("Example.com",))) == "allow"
    assert outcome(host_for(allow=allow), "web_fetch", Access(hosts=("example.com.test",))) == "ask"
    assert outcome(host_for(allow=allow), "mcp__db__query", Access()) == "allow"
    assert outcome(host_for(allow=["mcp__d"]), "mcp__db__query", Access()) == "ask"


RULES = st.sampled_from(
    ["Bash", "Bash(make *)", "Bash(ls)", "Read", "Read(.env)", "Read(//ww)", "Edit", "Edit(a)", "mcp__db", "WebFetch"]
)
RULE_SETS = st.fixed_dictionaries({name: st.lists(RULES, max_size=2) for name in ("allow", "ask", "deny")})
RANK = ["deny", "ask", "allow"].index


@given(st.sampled_from(CALLS), st.sampled_from(MODES), RULE_SETS, RULES)
def test_adding_a_deny_rule_never_allows_more(case, mode, rules, extra):
    stricter = host_for(mode, **rules | {"deny": [*rules["deny"], extra]})
    assert RANK(outcome(stricter, *case[:2])) <= RANK(outcome(host_for(mode, **rules), *case[:2]))


@given(st.sampled_from(CALLS), st.sampled_from(MODES), st.sampled_from(MODES), RULE_SETS)
def test_a_lesser_mode_never_allows_more(case, parent, wanted, rules):
    child = host_for(lesser_mode(parent, wanted), **rules)
    assert RANK(outcome(child, *case[:2])) <= RANK(outcome(host_for(parent, **rules), *case[:2]))


class Dawdler(Policy):
    """Keeps a call waiting after it has been judged."""

    name = "dawdler"

    def before_tool(self, own, at):
        return Pass() if at.reply else Ask(Inspect("later"))


@given(st.sampled_from(CALLS), st.sampled_from(MODES), RULE_SETS, st.data())
def test_nothing_is_dispatched_without_an_allow(case, mode, rules, data):
    (name, access, _), host, agreed = case, host_for(mode, after=[Dawdler()], **rules), False
    host.send("go")
    host.respond(call(name, id="c"))
    while isinstance(work := next(iter(host.running.values())), Perform):
        if data.draw(st.booleans()):
            mode, rules = data.draw(st.sampled_from(MODES)), data.draw(RULE_SETS)
            host.configure(mode=mode, policies={"permissions": rules, "dawdler": {}})
        if isinstance(work.request, Approve):
            answer = data.draw(st.sampled_from(["once", "no", "nobody"]))
            agreed = answer == "once"
            host.reply(Approval(answer))
        else:
            host.reply(access)
    if any(isinstance(each, ToolStarted) for each in host.events):
        assert outcome(host_for(mode, **rules), name, access) in (("allow", "ask") if agreed else ("allow",))


@pytest.mark.parametrize(
    ("word", "how", "expected"),
    [
        ("allow", {}, "allow"),
        ("allow", {"deny": ["Edit"]}, "deny"),
        ("allow", {"mode": "plan"}, "deny"),
        ("ask", {"mode": "danger"}, "ask"),
        ("ask", {"allow": ["Edit"]}, "ask"),
    ],
)
def test_an_earlier_policy_may_vouch(word, how, expected):
    class Voucher(Policy):
        name = "voucher"

        def before_tool(self, own, at):
            return Vouched(at.call_id, word)

    assert outcome(host_for(before=[Voucher()], **how), "write", Access(writes=("/w/a",))) == expected


def test_a_remembered_command_is_narrow_and_survives_a_reload():
    host, removing = host_for(), Access(command="rm *", parts=("rm *",))
    assert outcome(host, "bash", removing) == "ask"
    host.reply(Approval("session"))
    judge = judge_in(host.reloaded())
    assert judge.judge(call("bash"), removing).decision == "allow"
    assert judge.judge(call("bash"), Access(command="rm a", parts=("rm a",))).decision == "ask"


@pytest.mark.parametrize("rule", ["", "Bash(", "Bash()", "rm -rf", "WebFetch(example.com)", "Read([z-a])", "mcp__a(b)"])
async def test_a_malformed_rule_is_a_settings_error(tmp_path, rule):
    with pytest.raises(SettingsError, match=r"permissions\.deny"):
        async with agent_for(tmp_path, Model(), {"permissions": {"deny": [rule]}}):
            pass


async def test_a_project_answer_is_saved_with_the_users_data(tmp_path):
    model = Model(call("bash", command="touch a"))
    async with agent_for(tmp_path, model, approve=lambda *_: Approval("project")) as agent:
        await agent.run("go")
    homes = Homes.find({"FC_AGENT_HOME": str(tmp_path / "home")})
    assert remembered_layer(homes, agent.cwd).values == {"permissions": {"allow": ["Bash(touch a)"]}}
    assert remembered_layer(homes, tmp_path).values == {}
    assert not any(each.stat().st_mode & 0o077 for each in (homes.data, *homes.data.rglob("*")))
    assert [each.name for each in agent.cwd.iterdir()] == ["a"]


async def test_a_subagent_inherits_rules_and_answers(tmp_path):
    asked, touch = [], call("bash", command="touch a")
    model = Model(touch, call("agent", prompt="go"), touch, call("bash", command="touch b"))

    def approve(call, reason):
        asked.append(call.arguments["command"])
        return Approval("session")

    async with agent_for(tmp_path, model, {"permissions": {"deny": ["Bash(touch b)"]}}, approve=approve) as agent:
        result = await agent.run("go")
    assert (asked, len(result.denials), (agent.cwd / "b").exists()) == (["touch a"], 1, False)


async def test_a_search_leaves_out_secrets_unless_it_names_one(tmp_path):
    model = Model(
        call("grep", pattern="token"), call("grep", pattern="token", path=".env"), call("read", file_path="l")
    )
    settings = {"permissions": {"deny": ["Read(denied)", "Read(l)"]}}
    async with agent_for(tmp_path, model, settings, approve=lambda *_: True) as agent:
        for name in (".env", "denied", "open"):
            (agent.cwd / name).write_text(f"token-{name}")
        (agent.cwd / "l").symlink_to("open")
        await agent.run("go")
    wide, named, linked = model.results
    assert "token-open" in wide
    assert "token-.env" not in wide
    assert "token-denied" not in wide
    assert "token-.env" in named
    assert "Read(l) denies" in linked
