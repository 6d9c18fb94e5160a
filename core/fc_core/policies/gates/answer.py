"""A turn completes only on a real answer, and the whole of that answer reaches whoever asked.

Two things go wrong at the end of a turn. The last reply may be no answer: it is empty, or it is a tool call that was
never run. Or the answer came earlier, a gate forced another step, and the last reply only says "see above".
"""

import re

from attrs import evolve, field, frozen
from attrs.validators import ge

from fc_core.checkpoints import Stopping, TurnEnd
from fc_core.config import Config
from fc_core.events import Answered, Claimed, Continued, Event, TurnStarted
from fc_core.jsonvalue import parse_json
from fc_core.outcomes import Failed
from fc_core.payloads import Note, Wording
from fc_core.policies.roles import role_of
from fc_core.policy import Policy, added_setting, set_by_host
from fc_core.state import State
from fc_core.verdicts import Continue, End, Pass

_EMPTY = "was empty"
_LOST_CALL = "announced a tool call, but none arrived"
_TEXT_CALL = "was a tool call written as text, which did not run"
_ADVICE = {
    _EMPTY: "Nobody sees your reasoning. Go on with the work, or give your answer.",
    _LOST_CALL: "Make the call again, or give your answer.",
    _TEXT_CALL: "Make it as a real tool call. If it is only an example, put it in a code fence.",
}

_CALL_MARKUP = (
    r"(?:<(?:[\w-]+:)?(?:tool_calls?|tool_use|function_calls?)>|<function=|<(?:[\w-]+:)?invoke name=|\[TOOL_CALLS\]"
    r"|<[|\uff5c](?:tool.calls?|python_tag|DSML)[^>\n]{0,30}>)"
)
_OPENS_WITH_CALL = rf"{_CALL_MARKUP}(?:.*[>}}\]]\Z|\s*(?:[<{{\[]|\Z|[\w.-]+\s*[:<{{\[]))"
_NAMED_CALL = (
    r"<(?P<tag>\w+)>\s*<\w+>.*</(?P=tag)>"
    r"|\[?(?P<function>\w+)\(\w+=.*\)\]?"
    r"|(?:<\|\w+\|>|\w|\s)*?to=functions\.(?P<recipient>\w++).*[>}]"
)
"""Forms that are a call only if the name in them is a tool's."""
_JSON_AFTER_PROSE = r'(?m)(?:^|(?<=[^"][.:!] ))(?:\[\s*)?\{\s*"'
"""It starts a line, or follows the end of a sentence."""
_THOUGHTS = r"(?s)\A(?:<(think|thinking|thought)>.*?</\1>\s*)+"
_NOTHING = r"(?:[\s\u200b-\u200f\u2060\ufeff]|<[|\uff5c][\w\u2581]+[|\uff5c]>|</s>|</think>|<end_of_turn>)*"
_POINTS_BACK = (
    r"(?i)\b(?:(?:see|as|is|are|given|provided|described|reported|report|summary|answer|findings|details|the) above"
    r"|(?:my|the) (?:previous|earlier|last|prior) (?:message|reply|answer|response|report|summary))\b"
)
_CHECKS = ("syntax", "verify", "verifier")
"""They have found a fault in the work, so the reply that they interrupt may claim what is false."""
_GATES_ON_WORK = ("todo_gate", "job_gate", *_CHECKS)
"""They object to the work and not to the words, so the reply that they interrupt is not withdrawn."""
_REPORT_CHARS = 80
"""Anything shorter is a remark, such as "Done."."""


@frozen
class Delivered(Note):
    """The turn's answer, where that is more than the last thing that the model said."""

    type = "answer/delivered"
    text: str

    def for_people(self) -> Wording:
        return Wording("answer", detail=self.text)


@frozen
class Said:
    """A reply that may turn out to have been the answer."""

    text: str
    stands: bool
    """It was meant as a report, and nobody has asked for other words."""
    is_doubted: bool = False
    """A check has failed since."""

    def followed_by(self, last: str) -> Delivered:
        if self.is_doubted:
            return Delivered(f"[Written before a check failed:]\n{self.text}\n\n[Written after:]\n{last}")
        return Delivered(f"{self.text}\n\n{last}")


@frozen
class Replies:
    asked_again: int = 0
    """Since the last reply that was an answer or made a call."""
    interrupted: tuple[Said, ...] = ()
    """Answers after which a gate forced another step."""
    beside_calls: Said | None = None
    """What came with the latest calls."""


@frozen(kw_only=True)
class RealAnswer(Policy[Replies]):
    name = "answer"
    folds = (TurnStarted, Claimed, Answered, Continued)
    enabled: bool = True
    max_rounds: int = field(default=2, validator=ge(0))
    strict: bool = added_setting(True, before=False)
    """A `<thinking>` block is no answer, and neither is prose that ends in a JSON call."""
    is_for_parent: bool = set_by_host(False)
    """A parent agent reads the answer and has seen nothing else of the turn, so more of what was said is kept."""

    def initial(self) -> Replies:
        return Replies()

    def fold(self, own: Replies, event: Event, state: State) -> Replies:
        match event:
            case TurnStarted():
                return Replies()
            case Claimed() if any(item.message.source == "user" for item in state.turn.claimed):
                return Replies(own.asked_again)  # What was said before answers another request.
            case Answered(message=message) if message.calls:
                only_todos = all(role_of(state.config, call.name) == "todos" for call in message.calls)
                said = Said(text, only_todos or self.is_for_parent) if (text := message.text.strip()) else None
                # A gate that is answered with calls wanted more work, whichever gate it is.
                interrupted = tuple(evolve(each, stands=True) for each in own.interrupted)
                return Replies(0, interrupted, said or (own.beside_calls if only_todos else None))
            case Continued(policy=self.name):
                return evolve(own, asked_again=own.asked_again + 1)
            case Continued() if (answer := state.turn.answer) and not self._flaw_in(answer, state.config):
                said = Said(answer.message.text.strip(), event.policy in _GATES_ON_WORK)
                earlier = (*own.interrupted, *filter(None, [own.beside_calls]), said)
                if event.policy in _CHECKS:
                    earlier = tuple(evolve(each, is_doubted=True) for each in earlier)
                return Replies(0, earlier)
            case _:
                return own

    def stopping(self, own: Replies, at: Stopping) -> Pass | Continue | End:
        answer = at.state.turn.answer
        if not (self.enabled and answer and (flaw := self._flaw_in(answer, at.state.config))):
            return Pass()
        if own.asked_again < self.max_rounds:
            return Continue(f"Your last reply {flaw}. {_ADVICE[flaw]}")
        tries = f" It was asked {own.asked_again + 1} times." if own.asked_again else ""
        return End("error", error=Failed("empty_response", f"The model gave no answer: its reply {flaw}.{tries}"))

    def turn_end(self, own: Replies, at: TurnEnd) -> Pass | Delivered:
        last = at.state.turn.text.strip()
        earlier = [each for each in (*own.interrupted, own.beside_calls) if each and each.text not in last]
        if not (self.enabled and earlier):
            return Pass()
        report = max(earlier, key=lambda each: (each.stands, len(each.text)))
        least = len(last) + 1 if self.is_for_parent else max(_REPORT_CHARS, 2 * len(last))
        if re.search(_POINTS_BACK, last) and len(last) < max(len(report.text), 2 * _REPORT_CHARS):
            return report.followed_by(last)
        return report.followed_by(last) if report.stands and len(report.text) >= least else Pass()

    def _flaw_in(self, answer: Answered, config: Config) -> str:
        """Why a reply without calls is no answer, or ""."""
        if answer.message.calls:  # It gave a typed result.
            return ""
        text = answer.message.text.strip()
        if self.strict and text.startswith("<"):
            text = re.sub(_THOUGHTS, "", text)
        if re.fullmatch(_NOTHING, text):
            return _EMPTY
        if config.tools and (_is_call(text, config) or (self.strict and _ends_in_json_call(text, config))):
            return _TEXT_CALL
        return _LOST_CALL if answer.finish == "tool_calls" else ""


def _is_call(text: str, config: Config) -> bool:
    """The reply is a call in some model's markup, or ends in one. An example in a fence or a sentence is neither."""
    if text[0] in "<[" and re.match(_OPENS_WITH_CALL, text, re.DOTALL):
        return True
    if (named := re.fullmatch(_NAMED_CALL, text, re.DOTALL)) and config.tool(named[named.lastgroup or 0]):
        return True
    if text.startswith("*** Begin Patch") and any(tool.role == "patch" for tool in config.tools + config.inner_tools):
        return True
    if text[-1] == ">" and (found := re.search(f"(?m)^{_CALL_MARKUP}", text)):
        before, rest = text[: found.start()], text[found.start() :]
        return not before.count("```") % 2 and any(tool.name in rest for tool in config.tools)
    return text[0] in "{[" and _is_json_call(text, config)


def _ends_in_json_call(text: str, config: Config) -> bool:
    starts = [found.start() for found in re.finditer(_JSON_AFTER_PROSE, text)] if text[-1] in "}]" else []
    return bool(starts) and not text.count("```", 0, starts[-1]) % 2 and _is_json_call(text[starts[-1] :], config)


def _is_json_call(text: str, config: Config) -> bool:
    value = parse_json(text).value_or(None)
    call = value[0] if isinstance(value, list) and value else value
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not call.keys() & {"arguments", "parameters", "input", "args"}:
        return False
    # With a description it is a tool's definition.
    return "description" not in call and config.tool(str(call.get("name") or call.get("tool"))) is not None
