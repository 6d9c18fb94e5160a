from itertools import count

from support.provider import Provider, call, say


def test_three_subagents_share_one_budget(cli):
    numbers = count()

    def model(request):
        if "You are a subagent" not in request.text:
            return say("", *[call("agent", prompt="Look.", mode="explore") for _ in range(3)], usage=(1000, 0))
        return say("", call("glob", pattern=f"*{next(numbers)}"), usage=(1000, 0))

    with Provider(model) as provider:
        done = cli.run(provider, "--max-turn-tokens", "10000", "Go.")
    assert (done.returncode, done.result["stop_reason"], len(cli.sessions)) == (3, "budget", 4)
    # Each may have had one request in flight when the budget ran out.
    assert 10_000 <= done.result["usage"]["input"] <= 1000 * len(provider.requests) <= 13_000


def test_the_step_cap_returns_the_summary(cli):
    with Provider([call("glob", pattern="*"), "Half done."]) as provider:
        done = cli.run(provider, "--max-steps", "2", "Go.", output="text")
    assert (done.returncode, done.stdout) == (3, "Half done.\n")
    assert "cut short" in done.stderr


def test_the_cost_cap_needs_a_price(cli):
    with Provider([say("", call("glob", pattern="*"), usage=(200_000, 0))]) as provider:
        refused = cli.run(provider, "--max-cost", "1", "Go.")
        cli.settings(models={"test": {"price": {"input": 10, "output": 10}}})
        capped = cli.run(provider, "--max-cost", "1", "Go.")
    assert (refused.returncode, "price of test is unknown" in refused.stderr) == (2, True)
    assert (capped.returncode, capped.result["cost_usd"], len(provider.requests)) == (3, 2.0, 1)
