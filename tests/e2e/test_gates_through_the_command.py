from support.provider import Provider, call


def write(name, content="x"):
    return call("write", file_path=name, content=content)


def test_a_check_that_keeps_failing_exits_with_6_and_says_why(cli):
    cli.settings(verify={"enabled": False})
    with Provider([write("a"), "Done.", "That was broken before."]) as provider:
        done = cli.run(provider, "--mode", "auto", "--verify", r"printf 'bad\033[2J'; exit 3", "Go.", output="text")
    assert (done.returncode, done.stdout) == (6, "That was broken before.\n")
    assert all(part in done.stderr for part in ("unverified", "exited with code 3", r"bad\x1b[2J"))


def test_a_blank_check_is_refused(cli):
    with Provider() as provider:
        done = cli.run(provider, "--verify", " ", "Go.")
    assert done.returncode == 2
    assert "must be a shell command" in done.stderr


def test_all_three_gates_in_one_turn(cli):
    plan, ticked = (call("todowrite", todos=[{"content": "c", "status": each}]) for each in ("pending", "completed"))
    script = [
        *(plan, write("a"), write("b"), "Done."),
        *(ticked, "Done."),
        *(write("c", "stub"), "Done."),
        *(call("read", file_path="c"), "c is a stub.\nVERDICT: FAIL"),
        *(write("c", "real"), "Done at last."),
        "VERDICT: PASS",
    ]
    with Provider(script) as provider:
        done = cli.run(provider, "--mode", "auto", "--verify", "test -f c", "Write a, b and c.")
    assert (done.returncode, done.result["text"]) == (0, "Done at last.")
    assert [each["policy"] for each in done.events("turn/continued")] == ["todo_gate", "verify", "verifier"]
    assert [each["status"] for each in done.events("verify/checked")] == ["failed", "passed", "passed"]
    assert done.stderr.index("verdict: FAIL") < done.stderr.index("verdict: PASS")


def test_a_fault_stands_if_the_second_verdict_is_unclear(cli):
    script = [write("a"), write("b"), write("c", "stub"), "Done.", "c is a stub.\nVERDICT: FAIL", "It is fine.", "Hmm."]
    with Provider(script) as provider:
        done = cli.run(provider, "--mode", "auto", "Write a, b and c.")
    assert (done.returncode, done.result["stop_reason"]) == (6, "unverified")
    assert "c is a stub." in done.result["detail"]
