"""`/permissions`: the rules in force, and taking back those that an answer added."""

import trio

from fc_agent.base.errors import AgentError
from fc_agent.runtime.agent import maintain
from fc_agent.runtime.context import PluginContext
from fc_agent.settings.sources import forget, remembered_rules
from fc_core.policies.permissions import ChangeRemembered, judge_in, remembered_in


async def permissions_command(context: PluginContext, arguments: str) -> str:
    await context.reload_settings()
    saved = await trio.to_thread.run_sync(remembered_rules, context.homes, context.workspace)
    answered = dict.fromkeys(remembered_in(context.state), "session") | dict.fromkeys(saved, "project")
    verb, _, which = arguments.partition(" ")
    if not verb:
        return _listing(context, answered)
    if verb != "remove" or not which.strip():
        raise AgentError("Use /permissions to list the rules, or /permissions remove with numbers, a rule or `all`.")
    if context.agent.status != "idle":
        raise AgentError("A turn is running. Wait for it, or cancel it with Esc.")
    rules = _chosen(which.strip(), list(answered))
    await maintain(context.agent, ChangeRemembered(remove=rules))
    if any(rule in saved for rule in rules):
        await trio.to_thread.run_sync(forget, context.homes, context.workspace, rules)
        await context.reload_settings()
    still = [rule.text for rule in judge_in(context.state).allow if rule.text in rules]
    return f"Removed: {', '.join(rules)}" + (f"\nYour settings still allow: {', '.join(still)}" if still else "")


def _chosen(which: str, rules: list[str]) -> tuple[str, ...]:
    numbered = {str(number): rule for number, rule in enumerate(rules, 1)}
    if which in rules:
        return (which,)
    if which == "all" and rules:
        return tuple(rules)
    if (numbers := which.replace(",", " ").split()) and all(each in numbered for each in numbers):
        return tuple(numbered[each] for each in numbers)
    raise AgentError(
        f"No answer of yours added {which}. /permissions numbers those that can be removed here; "
        "take any other out of the settings file or option that holds it."
    )


def _listing(context: PluginContext, answered: dict[str, str]) -> str:
    judge = judge_in(context.state)
    lines = [f"  {number}. {rule}  (this {scope})" for number, (rule, scope) in enumerate(answered.items(), 1)]
    if lines:
        lines = ["Allowed by your answers. Take one back with /permissions remove NUMBER:", *lines]
    allowed = [rule for rule in judge.allow if rule.text not in answered]
    lists = (("deny", judge.deny), ("ask", judge.ask), ("allow", allowed))
    if given := [f"  {kind:<5}  {rule.text}" for kind, rules in lists for rule in rules]:
        lines += ["From settings and options:", *dict.fromkeys(given)]
    return "\n".join(lines) or f"There are no rules, so {judge.config.mode} mode alone decides."
