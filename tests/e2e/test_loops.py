import pytest

from fc_agent.settings.layers import Layer, environment_layers, merge
from fc_core.policies import default_policies
from support.provider import Provider, call, say


def read(name):
    return call("read", file_path=name)


def write(content):
    return call("write", file_path="new.py", content=content)


def failing_test():
    return call("bash", command="echo 1 failed; exit 1")


def run(cli, script, **how):
    for n in range(40):
        cli.write(f"{n}.py", "pass\n")
    with Provider(script) as provider:
        return cli.run(provider, "--mode", "danger", "Fix it.", **how), provider


def reminded(finished):
    return [each["reason"] for each in finished.events("health/warning") if each["reminded"]]


def test_a_model_that_repeats_one_call_is_warned_then_stopped_by_its_7th(cli):
    finished, provider = run(cli, lambda request: read("0.py"), output="text")
    assert (finished.returncode, len(provider.requests)) == (4, 7)
    assert ["same result 4 times" in str(each.blocks) for each in provider.requests] == [False] * 4 + [True] * 3
    assert "same result 4 times" in finished.stderr
    assert "same result 7 times" in finished.stderr
    provider.assert_prefix_stable()


@pytest.mark.parametrize(
    "cycle",
    [
        lambda: [read("0.py"), read("1.py")],
        lambda: [write("x = 1\n"), failing_test()],
        lambda: [write("x = 1\n"), write("x = 2\n")],
    ],
    ids=["A B", "same write, same failure", "edit cycle"],
)
def test_cycles_are_warned_then_stopped(cli, cycle):
    finished, _ = run(cli, [each for _ in range(8) for each in cycle()])
    assert (finished.returncode, finished.result["stop_reason"]) == (4, "stuck")
    assert reminded(finished)


def test_long_honest_work_is_left_alone(cli):
    reads = [read(f"{n}.py") for n in range(40)]
    edits = [call("edit", file_path="new.py", old_string=f"= {n}", new_string=f"= {n + 1}") for n in range(28)]
    check = call("bash", command="echo failed: $(cat new.py); exit 1")
    tested = [each for edit in edits[20:] for each in (edit, check)]
    finished, _ = run(cli, [*reads, write("x = 0\n"), *edits[:20], *tested, *["Done."] * 4])
    assert (cli.workspace / "new.py").read_text() == "x = 28\n"
    assert (finished.result["stop_reason"], reminded(finished)) == ("completed", [])


def test_paging_one_file_for_ever_is_warned_then_stopped(cli):
    cli.write("long.py", "".join(f"x = {n}\n" for n in range(120)))
    finished, _ = run(cli, [call("read", file_path="long.py", offset=1 + n * 17 % 70, limit=50) for n in range(40)])
    assert (finished.returncode, reminded(finished)) == (4, ["rereading"])


def test_the_same_failure_with_the_time_in_it_is_warned_then_stopped(cli):
    finished, _ = run(cli, lambda request: call("bash", command="echo $(date +%T.%N) refused; exit 1"))
    assert (finished.returncode, reminded(finished)) == (4, ["repeated_identical_tool", "no_progress"])


def test_waiting_is_no_loop_and_edits_without_effect_are_only_warned(cli):
    polls = [call("bash", command="sleep 0.01; ls model.bin") for _ in range(10)]
    tries = [each for n in range(6) for each in (write(f"x = {n}\n"), failing_test())]
    finished, _ = run(cli, [*polls, *tries, *["Done."] * 4])
    assert (finished.result["stop_reason"], reminded(finished)) == ("completed", ["edits_without_effect"])


def test_a_supervisor_redirects_the_model(cli):
    cli.settings(redirect={"enabled": True})
    advice = say("1. Look at 1.py instead.", usage=(300, 9))
    finished, provider = run(cli, [*(read("0.py") for _ in range(4)), advice, "Done."])
    assert finished.returncode == 0
    assert not provider.requests[4].tools
    assert "Look at 1.py instead." in str(provider.requests[5].blocks)
    (note,) = finished.events("redirect/triggered")
    assert (note["usage"]["input"], note["usage"]["output"]) == (300, 9)
    assert "instead" not in str(note)


@pytest.mark.parametrize(("value", "enabled"), [("1", False), ("true", False), ("0", True), ("", True)])
def test_the_off_switch_beats_even_the_options(tmp_path, value, enabled):
    environ = {"FC_AGENT_HOME": str(tmp_path), "FC_AGENT_DISABLE_REDIRECT": value}
    layers = [*environment_layers(environ), Layer("options", {"redirect.enabled": True})]
    policies = merge(layers, default_policies()).policies
    assert next(policy for policy in policies if policy.name == "redirect").enabled is enabled
