"""The order of judgement: deny rules, the mode's prohibitions, ask rules, allow rules, the mode's default."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from fc_core.config import READ_ONLY_MODES, Config
from fc_core.messages import ToolCall
from fc_core.policies.permissions import rules as _rules
from fc_core.policies.permissions.access import Access, Vouched
from fc_core.policies.permissions.paths import Places
from fc_core.policies.permissions.rules import PathRules, Rule
from fc_core.policies.roles import role_of

_SECRET = re.compile(
    r"""/(?: \.env (?: \. (?! (?:[^/]*\.)? (?:example|sample|template|dist) \Z ) [^/]* )?
           | \.envrc | \.netrc | \.pgpass | \.pypirc | \.git-credentials | \.aws/credentials
           | id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)? | \.ssh/(?![^/]*\.pub\Z)[^/]+
           | [^/]*+ (?<= \.(?:key|p12|pfx|ppk|jks) )
           | (?= [^/]*+ (?<= \.pem ) ) (?! [^/]*(?:cert|chain|pub)[^/]*\Z (?<!key\.pem) ) [^/]*+
         )\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_PROTECTED = re.compile(r"/(?:\.git|\.fc-agent|\.mcp\.json)(?:/|\Z)", re.IGNORECASE)
_AFTER_A_DENY = "Do not try another way to do the same. Go on without it, or tell the user what you need."


def is_secret(path: str) -> bool:
    last_two_names = path.rfind("/", 0, path.rfind("/"))  # A search asks about every file.
    return _SECRET.search(path, last_two_names) is not None


class Judgement(NamedTuple):
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    rules: tuple[str, ...] = ()
    """With `ask`: the narrowest allow rules that would save asking again. Empty if none could."""


class Judge(NamedTuple):
    config: Config
    places: Places
    allow: tuple[Rule, ...]
    ask: tuple[Rule, ...]
    deny: tuple[Rule, ...]
    only: tuple[Rule, ...] = ()

    def judge(self, call: ToolCall, access: Access, vouched: Vouched | None = None) -> Judgement:
        danger = self.config.mode == "danger"
        if rule := self._hit(self.deny, call, access):
            return Judgement("deny", f"The rule {rule.text} denies this call. {_AFTER_A_DENY}")
        if prohibition := self._prohibition(call, access) or self._beyond_limits(call, access):
            return Judgement("deny", prohibition)
        if rule := self._hit(self.ask, call, access):
            return Judgement("ask", f"the rule {rule.text} asks for it")
        if vouched and vouched.decision == "ask":
            return Judgement("ask", vouched.reason or "a hook asks for it")
        if access.leaves_sandbox and self.config.mode == "auto":
            return Judgement("ask", "it would run outside the sandbox")
        if rule := self._near_miss(self.deny + self.ask, access):
            return Judgement("ask", f"the rule {rule.text} may apply to what the command turns out to do")
        if danger or vouched or not (needs := dict(self._needs(call, access))):
            return Judgement("allow")
        return Judgement("ask", next(iter(needs.values())), () if "" in needs else tuple(needs))

    def may_concern(self, rule: Rule, call: ToolCall, access: Access) -> bool:
        return bool(self._hit((rule,), call, access) or self._near_miss((rule,), access))

    def would_allow(self, rule: Rule, call: ToolCall, access: Access) -> bool:
        """Whether the call would run unasked if this were one more allow rule."""
        return self._replace(allow=(*self.allow, rule)).judge(call, access).decision == "allow"

    def bars_reading(self, path: str) -> bool:
        """Whether a rule keeps a search from opening this file."""
        return self.restricting(self.deny + self.ask, "read").matching(path) is not None

    def withholder(self) -> Callable[[str], bool]:
        """`bars_reading` or `keeps_secret`, for asking about many files."""
        barred = self.restricting(self.deny + self.ask, "read")
        return lambda path: barred.matching(path) is not None or self.keeps_secret(path)

    def restricting(self, rules: tuple[Rule, ...], family: str) -> PathRules:
        return _rules.path_rules(rules, family, self.places, True)

    def keeps_secret(self, path: str) -> bool:
        return self.config.mode != "danger" and is_secret(path) and not self.names("read", path)

    def _hit(self, rules: tuple[Rule, ...], call: ToolCall, access: Access) -> Rule | None:
        for family, paths in (("read", access.reads + access.read_as), ("edit", access.writes + access.written_as)):
            if paths and (rule := next(filter(None, map(self.restricting(rules, family).matching, paths)), None)):
                return rule
        return next((rule for rule in rules if self._restricts(rule, call, access)), None)

    def _restricts(self, rule: Rule, call: ToolCall, access: Access) -> bool:
        if (rule.pattern is None and rule.names(call.name)) or rule.matches_argument(call):
            return True
        match rule.family:
            case "bash" if access.command is not None:
                return any(_rules.matches_command(rule, form) for form in (access.command.strip(), *access.forms))
            case "webfetch":
                return any(_rules.matches_host(rule, host) for host in access.hosts)
            case _:
                return False

    def _prohibition(self, call: ToolCall, access: Access) -> str:
        mode, role = self.config.mode, role_of(self.config, call.name)
        if mode not in READ_ONLY_MODES:
            return ""
        if access.command is not None and (role == "command" or self.config.is_read_only(call)):
            if access.confined_in == mode:
                if written := [*access.writes, *filter(self._outlasts_sandbox, access.written_as)]:
                    return f"Nothing may be changed in {mode} mode, and this writes {written[0]}. Use /tmp for scratch."
            elif access.parts != () or access.doubt or access.writes:
                return (
                    f"Nothing may be changed in {mode} mode. Only plainly read-only commands run, such as ls, cat, "
                    "grep and git log, with literal arguments and no redirection to a file. Use those, or say in your "
                    "answer what should be run."
                )
        elif access.writes or not (self.config.is_read_only(call) or role == "job"):
            return f"Nothing may be changed in {mode} mode. Say in your answer what should change."
        if mode == "explore" and (away := [*filter(self._is_outside, access.reads), *access.hosts]):
            return f"{away[0]} is outside the workspace, which explore mode does not leave. Do without it."
        return ""

    def _beyond_limits(self, call: ToolCall, access: Access) -> str:
        limits = tuple(rule for rule in self.only if rule.names(call.name))
        if not limits or any(rule.matches_argument(call) for rule in limits):
            return ""
        within = self._replace(allow=limits)
        if access.command is not None:
            # A redirection could write what no pattern speaks of.
            fits = not (access.doubt or access.writes or access.parts is None) and not within.uncovered_parts(access)
        elif access.hosts:
            fits = all(any(_rules.matches_host(rule, host) for rule in limits) for host in access.hosts)
        else:
            tool, paths = ("edit", access.writes) if access.writes else ("read", access.reads)
            fits = bool(paths) and all(map(_rules.path_rules(limits, tool, self.places, False).matching, paths))
        listed = ", ".join(rule.text for rule in limits)
        return "" if fits else f"This agent may use {call.name} only as in {listed}. {_AFTER_A_DENY}"

    def uncovered_parts(self, access: Access) -> list[str]:
        """The commands of a line that no allow rule matches."""
        rules = [rule for rule in self.allow if rule.tool == "bash"]
        return [part for part in access.parts or () if not any(_rules.matches_command(rule, part) for rule in rules)]

    def _needs(self, call: ToolCall, access: Access) -> Iterator[tuple[str, str]]:
        """For all that neither a rule nor the mode allows: a rule that would, or "", and why it asks."""
        yield from self._delicate(access)
        whole = any(rule.pattern is None and rule.names(call.name) for rule in self.allow)
        yield from self._command_needs(access)
        if whole and access.command is None:
            return
        for tool, paths in (("Read", access.reads), ("Edit", access.writes)):
            for path in paths:
                outside = self._is_outside(path)
                if (outside or (tool == "Edit" and self.config.mode == "build")) and not self._covered(tool, path):
                    why = f"{path} is outside the workspace" if outside else "it changes a file"
                    yield _rules.path_rule(tool, path), why
        for host in access.hosts:
            if not any(rule.tool == "webfetch" and _rules.matches_host(rule, host) for rule in self.allow):
                yield f"WebFetch(domain:{host})", f"it reaches {host}"
        spec = self.config.tool(call.name)
        if spec is not None and spec.needs_approval and not whole:
            yield call.name, "the tool asks for approval"

    def _command_needs(self, access: Access) -> Iterator[tuple[str, str]]:
        if access.command is None or (access.sandboxed and self.config.mode == "auto"):
            return
        if access.confined_in == self.config.mode:
            return
        if access.doubt or access.parts is None:
            yield "", f"it runs a command that {access.doubt}" if access.doubt else "it runs a command"
        for part in self.uncovered_parts(access):
            yield _rules.command_rule(part), "it runs a command"

    def _delicate(self, access: Access) -> Iterator[tuple[str, str]]:
        """No wildcard allows these: whoever wrote `Edit(**)` was not thinking of git's hooks."""
        for path in access.reads + access.read_as:
            if self.keeps_secret(path):
                yield _rules.path_rule("Read", path), f"{path} may hold secrets"
        for path in access.writes + access.written_as:
            inner = path[len(self.places.workspace) - 1 :] if _is_in(path, self.places.workspace) else path
            protected = _PROTECTED.search(inner) or path in access.protected
            if (protected or is_secret(path)) and not self.names("edit", path):
                why = "can make programs run" if protected else "may hold secrets"
                yield _rules.path_rule("Edit", path), f"{path} {why}"

    def names(self, family: str, path: str) -> bool:
        """Whether an allow rule spells out this very file."""
        return _rules.named_paths(self.allow, family, self.places)(path)

    def _covered(self, tool: str, path: str) -> bool:
        return _rules.path_rules(self.allow, tool.lower(), self.places, False).matching(path) is not None

    def _is_outside(self, path: str) -> bool:
        return not any(_is_in(path, folder) for folder in (self.places.workspace, *self.places.added))

    def _outlasts_sandbox(self, path: str) -> bool:
        return not (_is_in(path, "/tmp") and self._is_outside(path))

    def _near_miss(self, rules: tuple[Rule, ...], access: Access) -> Rule | None:
        """A rule that the command could turn out to match."""
        if access.command is None:
            return None
        is_unclear, is_confined = bool(access.doubt) or access.parts is None, access.confined_in == self.config.mode
        for rule in rules:
            if rule.family in ("read", "edit"):
                is_enforced = is_confined and (rule.pattern is not None or rule in self.deny)
                if not is_enforced and (is_unclear or rule.family in access.unknown_paths):
                    return rule
            elif rule.family == "bash":
                if is_unclear and (
                    not (is_confined and access.programs_known) or _rules.is_mentioned(rule, access.command)
                ):
                    return rule
                if any(_rules.might_match_command(rule, form) for form in access.forms):
                    return rule
        return None


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
