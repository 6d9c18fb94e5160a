import json

import pytest
import trio

from fc_agent.base.homes import Homes
from fc_agent.features.memory import Memories
from fc_agent.features.memory.store import Entry, MemoryStore
from fc_agent.features.memory.writing import entry_from
from fc_agent.runtime.tool import ToolError
from fc_agent.storage.files import FileStore
from fc_agent.workspace.folders import memory_folder
from fc_core.events import Asked, UsageReported
from fc_core.messages import ToolCall
from fc_core.outcomes import Failed
from fc_core.policies.memory import MemoriesShown
from support.embedding import Gate, Model, agent_for, feature, harness_for, seen, slash_commands
from support.provider import Provider

pytestmark = pytest.mark.anyio

PATIENT = {"memory.recall_wait_s": 30}
DEPLOY = Entry("deploy", "Staging deploys go through make ship.")


@pytest.fixture
def store(tmp_path):
    return MemoryStore(memory_folder(Homes.find({"FC_AGENT_HOME": str(tmp_path / "home")}), tmp_path / "project"))


def stored(root, model, settings=None):
    return agent_for(root, model, PATIENT | (settings or {}), store=FileStore(root / "home/sessions"))


def fill(store, *entries):
    for entry in entries:
        store.save(entry, replace=True)


def names(store, query):
    return [each.name for each in store.search(query, 8, 2)]


def recalled(request):
    return [each.text for each in request.messages if getattr(each, "source", "") == "reminder:memory"]


def memory(action, **arguments):
    return ToolCall("", "memory", {"action": action, **arguments})


def test_search_follows_links_and_tags_two_hops_and_leaves_out_the_superseded(store):
    fill(
        store,
        DEPLOY._replace(links=("one", "old"), supersedes=("old",)),
        Entry("old", "Staging deploys are done by hand."),
        Entry("one", "Alpha.", tags=("shared",)),
        Entry("two", "Beta [[three]].", tags=("shared",)),
        Entry("three", "Gamma."),
        Entry("japanese", "本番環境には金曜日にデプロイしない"),
    )
    assert names(store, "How is staging deployed?") == ["deploy", "one", "two"]
    assert names(store, "デプロイの方法") == ["japanese"]
    assert names(store, "rename the parser's helper, tidy imports, ship") == []
    assert names(store, "what is it that you do") == []
    assert names(store, '" NEAR( AND * body:staging -x ^ {')[0] == "deploy"


def test_search_gives_at_most_its_limit_and_sees_edits(store):
    fill(store, *(Entry(f"n{number}", "Postgres.") for number in range(12)))
    assert len(names(store, "postgres")) == 8
    (store.folder / "n3.md").write_bytes("Redis now.\r\n".encode("utf-16"))
    assert names(store, "redis") == ["n3"]


@pytest.mark.parametrize(
    "secret",
    [
        "sk-" + "a1" * 12,
        "ghp_" + "x" * 30,
        "postgres://app:hunter@db/x",
        "the password is hunter22",
        "DB_PASSWORD=swordfish",
        "-----BEGIN RSA PRIVATE KEY-----",
        "value-from-the-environment",
    ],
)
@pytest.mark.parametrize("where", ["text", "name", "tags"])
def test_a_secret_is_refused_wherever_it_is(secret, where):
    with pytest.raises(ToolError, match="secret"):
        entry_from({"text": "A fact.", where: secret}, ["value-from-the-environment"])


@pytest.mark.parametrize("text", ["The token is in ~/.config/x2", "Set API_KEY=$WORK_KEY", "See http://localhost:80/a"])
def test_saying_where_a_secret_is_kept_is_fine(text):
    assert entry_from({"text": text}, []).text == text


async def test_a_memory_is_injected_once_even_across_a_resume_and_only_when_it_fits(tmp_path, store):
    fill(store, DEPLOY)
    (store.folder / "bad.md").write_text("---\ntype: nonsense\n---\nx")
    async with stored(tmp_path, model := Model()) as agent:
        for prompt in ("tidy the parser", "deploy staging", "deploy staging again"):
            await agent.run(prompt)
    async with harness_for(tmp_path, model, PATIENT, store=FileStore(tmp_path / "home/sessions")) as harness:
        await (await harness.resume(agent.session_id)).run("deploy staging")
    assert [len(recalled(each)) for each in model.requests] == [0, 1, 1, 1]
    assert DEPLOY.text in recalled(model.requests[1])[0]
    assert "bad.md" in agent.warnings[0]


@pytest.mark.parametrize(("settings", "shown"), [({}, ("deploy", "one", "two")), ({"memory.hops": 0}, ("deploy",))])
async def test_recall_follows_as_many_hops_as_are_set(tmp_path, store, settings, shown):
    fill(store, DEPLOY._replace(links=("one",)), Entry("one", "[[two]]"), Entry("two", "[[far]]"), Entry("far", "Far."))
    async with stored(tmp_path, Model(), settings) as agent:
        await agent.run("deploy staging")
    assert seen(agent, MemoriesShown) == [MemoriesShown(shown)]


async def test_a_late_answer_joins_the_next_step(tmp_path, store):
    fill(store, DEPLOY)
    async with stored(tmp_path, model := Model(), {"memory.recall_wait_s": 0.001}) as agent:
        plugin = feature(agent, Memories)
        with plugin.store._lock:
            await agent.run("deploy staging")
        async with plugin._searching:
            pass
        await agent.run("thanks")
    assert [len(recalled(each)) for each in model.requests] == [0, 1]


async def test_nothing_is_asked_until_a_memory_is_saved_and_a_name_is_never_a_path(tmp_path, store):
    model = Model("Hello.", memory("save", name="../../Up", text=DEPLOY.text, tags="a b, c"))
    async with stored(tmp_path, model) as agent:
        await agent.run("hello")
        assert seen(agent, Asked) == []
        await agent.run("remember")
        assert seen(agent, MemoriesShown) == [MemoriesShown(("up",))]
        assert store.load() == ({"up": Entry("up", DEPLOY.text, tags=("a-b", "c"))}, [])
        model.replies = [memory("forget", name="up")]
        await agent.run("forget it")
    assert list(store.folder.iterdir()) == []


@pytest.mark.parametrize("how", ["plan", "unstored"])
async def test_searching_works_where_saving_does_not(tmp_path, store, how):
    fill(store, DEPLOY)
    model = Model(memory("search", text="staging"), memory("save", text="New."), memory("forget", name="deploy"))
    async with stored(tmp_path, model, {"mode": how}) if how == "plan" else agent_for(tmp_path, model) as agent:
        await agent.run("go")
        await feature(agent, Memories).before_leaving()
    assert any(DEPLOY.text in getattr(each, "output", "") for each in model.requests[1].messages)
    assert list(store.load()[0]) == ["deploy"]


async def test_a_subagent_neither_recalls_nor_saves_nor_extracts(tmp_path, store):
    fill(store, DEPLOY)
    model = Model(ToolCall("", "agent", {"prompt": "deploy staging", "mode": "danger"}), memory("save", text="New."))
    async with stored(tmp_path, model, {"mode": "danger", "memory.extract_every": 1}) as agent:
        await agent.run("go")
    assert recalled(model.requests[2]) == []
    assert "can only search" in model.requests[2].messages[-1].output
    assert len(model.requests) == 5


async def test_the_eighth_turn_extracts_in_the_background(tmp_path, store):
    fill(store, DEPLOY)
    facts = [{"name": "key", "text": "password: hunter22"}, {"text": 5}, {"text": DEPLOY.text}]
    facts += [{"name": name, "text": f"Fact {name}.", "type": "user"} for name in ("deploy", "b", "c", "d")]
    gate = Gate(f"Here:\n```json\n{json.dumps(facts)}\n```")
    async with stored(tmp_path, model := Model(*["Done."] * 8, gate)) as agent:
        for number in range(8):
            assert len(model.requests) == number
            assert (await agent.run(f"turn {number}")).stop_reason == "completed"
        await gate.reached.wait()
        assert (await agent.run("meanwhile")).stop_reason == "completed"
        gate.opened.set()
    assert sorted(store.load()[0]) == ["b", "c", "deploy", "deploy-2"]
    assert [(each.source, each.usage.output) for each in seen(agent, UsageReported)] == [("memory", 1)]


@pytest.mark.parametrize("reply", [Failed("timeout", "No."), lambda *_: 1 / 0, "[{", lambda *_: trio.sleep_forever()])
async def test_leaving_extracts_once_and_a_failure_harms_nothing(tmp_path, store, reply):
    gate = Gate()

    def respond(*given):
        gate.reached.set()
        return reply(*given) if callable(reply) else reply

    async with stored(tmp_path, model := Model("Done.", respond), {"memory.closing_wait_s": 0.3}) as agent:
        await feature(agent, Memories).before_leaving()
        await agent.run("go")
        plugin = feature(agent, Memories)
        plugin._start_extracting()
        await gate.reached.wait()
        await feature(agent, Memories).before_leaving()
        assert len(model.requests) == 2
        assert (await agent.run("more")).stop_reason == "completed"
    assert not store.folder.exists()


async def test_leaving_saves_what_the_session_taught(tmp_path, store):
    async with stored(tmp_path, Model("Done.", '[{"name": "tabs", "text": "Prefers tabs."}]')) as agent:
        await agent.run("I prefer tabs")
        await feature(agent, Memories).before_leaving()
        assert (
            slash_commands(agent, Memories)["memory"].run("")
            == f"1 memory in {store.folder}\n- tabs (project): Prefers tabs."
        )


async def test_memory_that_is_off_does_nothing_and_says_so(tmp_path, store):
    fill(store, DEPLOY)
    async with stored(tmp_path, model := Model(), {"memory.enabled": False}) as agent:
        await agent.run("deploy staging")
        await feature(agent, Memories).before_leaving()
        assert slash_commands(agent, Memories)["memory"].run("").startswith("Memory is off")
    assert [recalled(each) for each in model.requests] == [[]]


def test_the_command_extracts_at_close_and_recalls_next_time_unless_switched_off(cli):
    cli.settings(memory={"extract_every": 1, "recall_wait_s": 30, "enabled": True})
    with Provider(["Noted.", json.dumps([DEPLOY._asdict()]), "Done.", "[]", "Done."]) as provider:
        first = cli.run(provider, "we use make ship", env={"PYTHONPROFILEIMPORTTIME": "1"})
        second = cli.run(provider, "deploy staging")
        third = cli.run(provider, "deploy staging", env={"FC_AGENT_DISABLE_MEMORY": "1"})
    assert "fc_core.policies.memory" in first.stderr
    assert "sqlite3" not in first.stderr
    assert [len(each.events("memory/shown")) for each in (first, second, third)] == [0, 1, 0]
    assert len(provider.requests) == 5
