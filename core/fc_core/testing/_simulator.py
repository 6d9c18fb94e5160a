"""Runs seeded schedules over a set of policies.

A schedule is one session: a storm of moves, then calm, in which it has to come to rest and take one more prompt.
Then it is replayed, and put to the user's own check.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

from attrs import asdict, evolve, field, frozen

from fc_core import events as e
from fc_core import inputs as i
from fc_core.config import MODES, Change, ModelRequest, ToolSpec
from fc_core.effects import CallProvider, Dispatch, Perform, Sleep
from fc_core.machine import Transition, step
from fc_core.messages import Text, ToolCall, UserMessage
from fc_core.outcomes import Aborted, Deferred, Done, Failed, FileTouch
from fc_core.payloads import Reply, Request
from fc_core.policies import Approve, default_policies
from fc_core.policies.gates.result import OfferResultTool, result_tool, results_in
from fc_core.policy import Policy
from fc_core.records import Record
from fc_core.state import Phase, State
from fc_core.testing import _branches, _world
from fc_core.testing._chaos import Chaos, Poke, Screened, Witness
from fc_core.testing._checker import Checker
from fc_core.testing._dice import Dice
from fc_core.testing._invariants import Violation, require
from fc_core.testing._scripted_host import Work
from fc_core.testing._watching import OUTCOMES_TO_REST, WatchedHost, given_in
from fc_core.usage import NO_USAGE

_TAIL = 12


@frozen
class Report:
    """What the schedules covered. Reports add up."""

    schedules: int = 0
    inputs: int = 0
    branches: Mapping[str, int] = dict.fromkeys(_branches.NAMES, 0)
    """How often each rare branch ran."""
    acted: Mapping[str, Counter[str]] = field(factory=dict)
    """For each policy, how often it gave each verdict, by class name. `Pass` and an idle `Rewrite` do not count.

    A partner of compaction also gets a `restated` each time that its text is carried over.
    """

    @property
    def missed(self) -> list[str]:
        return [name for name, count in self.branches.items() if not count]

    def __add__(self, other: "Report") -> "Report":
        branches = {name: count + other.branches[name] for name, count in self.branches.items()}
        acted = {
            name: self.acted.get(name, Counter()) + other.acted.get(name, Counter())
            for name in {**self.acted, **other.acted}
        }
        return Report(self.schedules + other.schedules, self.inputs + other.inputs, branches, acted)

    def __str__(self) -> str:
        rows = [f"{count:>9,}  {name}" for name, count in sorted(self.branches.items())]
        acts = [
            f"{verdicts.total():>9,}  {name}: "
            + (", ".join(f"{kind} {count:,}" for kind, count in verdicts.most_common()) or "never acted")
            for name, verdicts in self.acted.items()
        ]
        heading = f"{self.schedules:,} schedules, {self.inputs:,} inputs"
        return "\n".join([heading, "Policies:", *acts, "Rare branches:", *rows])


def simulate(
    policies: Sequence[Policy[Any]] | None = None,
    seeds: int | Iterable[int] = 200,
    *,
    config: Change = Change(),  # noqa: B008 (frozen)
    check: Callable[[Sequence[Record], State], object] | None = None,
    replies: _world.Replies | None = None,
    run_tool: Callable[[ToolCall, Dice], Reply] = _world.run_tool,
    tasks: Sequence[Request] = (),
    moves: int = 24,
    chaos: bool | None = None,
    endings: tuple[e.StopReason, ...] = ("completed",),
    may_raise: Collection[str] = (),
) -> Report:
    """Run one schedule a seed, and raise `Violation` at the first that breaks an invariant.

    `policies` defaults to the built-in ones. `config` fixes parts of the first configuration, such as the tools.
    `check(records, state)` is your own invariant: it gets each finished session, and raises to fail it. `replies`
    answers your own request types, and `tasks` adds maintenance tasks. `chaos` puts a policy in front that gives every
    verdict; it is on unless there is a `check`, which would take its doings for those of your policies. `endings` are
    the ways in which the last, undisturbed turn may end, and `may_raise` names the policies whose exceptions are meant.
    """
    policies = default_policies() if policies is None else policies
    chaos = check is None if chaos is None else chaos
    setup = Setup(
        policies=(*([Chaos()] if chaos else []), *policies, Witness()),
        config=config,
        check=check,
        replies=replies or {},
        run_tool=run_tool,
        tasks=(*_world.TASKS, *tasks),
        moves=moves,
        endings=endings,
        may_raise=(Chaos.name, *may_raise),
    )
    counts: Counter[str] = Counter()
    acted: dict[str, Counter[str]] = {policy.name: Counter() for policy in policies}
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        schedule = Schedule(setup, seed, counts)
        schedule.run()
        for name, verdict in schedule.acts():
            if name in acted:
                acted[name][verdict] += 1
        counts["schedules"] += 1
    return Report(counts["schedules"], counts["inputs"], {name: counts[name] for name in _branches.NAMES}, acted)


@frozen(kw_only=True)
class Setup:
    policies: Sequence[Policy[Any]]
    config: Change
    check: Callable[[Sequence[Record], State], object] | None
    replies: _world.Replies
    run_tool: Callable[[ToolCall, Dice], Reply]
    tasks: Sequence[Request]
    moves: int
    endings: Collection[str]
    may_raise: Collection[str]

    @property
    def is_users(self) -> bool:
        """A user gave tools or a check. Those expect no typed result and no snapshot, so they meet none."""
        return self.config.tools is not None or self.check is not None


class Schedule(WatchedHost):
    """A scripted host whose script is rolled, and whose every transition is checked."""

    def __init__(self, setup: Setup, seed: int, branches: Counter[str]) -> None:
        self._setup, self._seed, self._branches = setup, seed, branches
        self._dice = dice = Dice(seed)
        self._checker = Checker(setup.policies)
        self._story: list[Transition | str] = []
        self._screened: set[str] = set()
        self._synced = 0
        self._first_config = evolve(
            Change(
                route=dice.pick(_world.ROUTES),
                system="Help.",
                tools=_world.TOOLS,
                mode=dice.pick((*MODES, "danger", "danger", "danger")),
                max_parallel=dice.pick((1, 2, 2, 10)),
                session_id=f"seed-{seed}",
                workspace="/w",
            ),
            **given_in(setup.config),
        )
        super().__init__(setup.policies, self._first_config, setup.may_raise)
        if seed % _SNAPSHOT_EVERY == 1 and not setup.is_users:
            self.feed(i.Configure(Change(), history=(UserMessage("The project holds a.py.", source="snapshot"),)))
        self._synced = len(self.records)  # Creating a session is a transaction.

    def run(self) -> None:
        try:
            self._storm()
            self._calm()
            self.check_purity()
        except Violation as violation:
            raise Violation(violation.invariant, self._told(violation.detail)) from violation.__cause__
        except Exception as error:
            raise Violation("no exception", self._told(repr(error))) from error
        if self._setup.check:
            self._run_check(self._setup.check)

    def _run_check(self, check: Callable[[Sequence[Record], State], object]) -> None:
        try:
            said = check(self.records, self.state)
        except Exception as error:
            raise Violation("check", self._told(f"{type(error).__name__}: {error}")) from error
        except BaseException as outcome:  # As from `pytest.fail`.
            outcome.add_note(self._told("In the simulator."))
            raise
        if said is False:
            raise Violation("check", self._told("the check returned False"))

    def feed(self, given: i.Input) -> Transition:
        before = self.state
        self._story.append(f"{given.type} raises")
        self._story[-1] = transition = super().feed(given)
        self._checker.observe(transition.record, transition.effects)
        for event in transition.events:
            self._inspect(event)
        self.check_exceptions(transition.events)
        owed = {effect.id: effect for effect in self.state.open_effects}
        require(owed == self.running, "fold", "the state's open effects are not those that the host was given")
        self._branches.update(_branches.taken(before, transition))
        self._branches["inputs"] += 1
        if transition.needs_sync:
            self._synced = len(self.records)
        return transition

    def _inspect(self, event: e.Event) -> None:
        match event:
            case Screened():
                self._screened.add(event.call_id)
            case e.ToolStarted():
                require(event.id in self._screened, "permission", f"not every policy saw call {event.id}")
            case _:
                pass

    def _storm(self) -> None:
        dice = self._dice
        # Each seed leaves out some kinds of move and stresses others: an even mix seldom gets deep into a turn.
        moves = [(weight * dice.pick((0, 1, 1, 3)), move) for weight, move in _DISTURBANCES]
        idle = [(60, Schedule.move_send), (8, Schedule.move_maintain), *moves]
        working, waiting = [(120, Schedule._complete), *moves], [(30, Schedule._complete), *moves]
        for _ in range(self._setup.moves * (8 if dice.chance(0.02) else 1)):
            if self.state.disposed and not self.running:
                self.move_crash()
            # The other phases are brief or rare, so they are disturbed more.
            is_working = self.state.phase in (Phase.REQUESTING, Phase.ACTING) and not self.state.is_waiting
            busy = working if is_working else waiting
            dice.weighted(busy if self.running else idle)(self)

    def _calm(self) -> None:
        self._dice.calm = True
        self._story.append("the faults stop")
        if self.state.policy(Chaos):
            self.configure(policies={Chaos.name: None})
        self._rest()
        if self.state.disposed:
            self.move_crash()
            self._rest()
        turn = self.state.turn.number
        self.send("One more thing.")
        self._rest()
        require(self.state.turn.number > turn and not self.state.inbox, "progress", "the last prompt is not taken")
        ending = self.result.stop_reason
        require(ending in self._setup.endings, "progress", f"with no faults, the last turn ends as {ending}")
        self._checker.compare(self.state)

    def _rest(self) -> None:
        for _ in range(OUTCOMES_TO_REST):
            if not self.running:
                break
            self._complete()
        require(self.state.is_idle, "progress", f"not idle within {OUTCOMES_TO_REST} outcomes")

    # Moves

    def _submit(self, given: i.Input) -> None:
        if not self._dice.fault(0.01):
            self.feed(given)
            return
        # The transition is decided and thrown away. An effect whose outcome was not stored reports again later.
        step(self.state, given)
        self._story.append(f"the append fails for {given.type}")
        self._branches[_branches.FAILED_APPEND] += 1
        self.feed(i.Cancel("host", keep_inbox=True, error=Failed("storage", "The disk is full.")))

    def _complete(self) -> None:
        dice = self._dice
        work = dice.pick(list(self.running.values()))
        spends = isinstance(work, CallProvider) or (not isinstance(work, Sleep) and dice.chance(0.15))
        self.now += work.seconds if isinstance(work, Sleep) else 0.25
        self._submit(i.Outcome(work.id, self._reply_to(work), _world.usage(dice) if spends else NO_USAGE))

    def _reply_to(self, work: Work) -> Reply:
        dice = self._dice
        if work.id in self.aborted and dice.chance(0.7):
            if isinstance(work, CallProvider) and dice.chance(0.7):
                return _world.half_said(work.request.header, dice)
            return Aborted(started=dice.chance(0.8))
        match work:
            case CallProvider(request=request) if dice.calm:
                return _world.says(request.header, [Text("Done.")])
            case CallProvider(request=request) if _result_tools(request) and dice.chance(0.4):
                return _world.says(request.header, [_world.any_call(dice, _result_tools(request))], "tool_calls")
            case CallProvider(request=request):
                return dice.weighted(_world.MODEL)(request.header, dice)
            case Sleep():
                return Done()
            # A user's own request is rare in a schedule, and its failure is the reply that its policy forgets.
            case _ if dice.fault(0.2 if type(getattr(work, "request", None)) in self._setup.replies else 0.04):
                return Failed("internal", "The host could not do it.")
            case Dispatch():
                return self._setup.run_tool(work.call, dice)
            case Perform(request=OfferResultTool()):
                schema, others = results_in(self.state).schema, [t for t in self.state.config.tools if not t.concludes]
                self.feed(i.Configure(Change(tools=(*others, *([] if schema is None else [result_tool(schema)])))))
                return Done()
            case Perform(request=Approve() | Poke()) if dice.fault(0.3):
                return Deferred()
            case Perform(request=request):
                return _world.reply_to(request, self._setup.replies, dice)

    def move_send(self) -> None:
        dice, message = self._dice, _world.message(self._dice)
        steer, inject = i.Send(message, "next_step"), i.Send(message, "next_step", wake=False)
        if self._seed % _TYPED_EVERY == _TYPED_EVERY - 1 and not self._setup.is_users and dice.chance(0.7):
            message = evolve(message, output_schema=dice.pick(_SCHEMAS))
        self._submit(dice.pick((i.Send(message), i.Send(message), steer, inject)))

    def move_edit(self) -> None:
        id = self._dice.pick([item.id for item in self.state.inbox + self.state.turn.claimed] or ["m0"])
        self._submit(i.EditQueued(id, self._dice.pick((None, _world.message(self._dice)))))

    def move_cancel(self) -> None:
        self._submit(i.Cancel(self._dice.pick(get_args(i.Cause)), keep_inbox=self._dice.chance(0.5)))

    def move_crash(self) -> None:
        dice = self._dice
        self._checker.compare(self.state)
        if len(self.records) > self._synced and dice.fault(0.5):
            kept = self._synced + dice.below(len(self.records) - self._synced)
            self._story.append(f"a power cut loses the records from {self.records[kept].seq} on")
            self._branches[_branches.LOST_TAIL] += 1
            self._checker.truncate(kept)
            del self.records[kept:]
        self.state = self._checker.state
        self.running.clear()
        self.aborted.clear()
        self.feed(i.Recover(self._change() if dice.fault(0.3) else Change(), keep_inbox=dice.chance(0.8)))

    def move_report_progress(self) -> None:
        dice = self._dice
        nested = _world.any_call(dice, self.state.config.tools) if dice.chance(0.5) else None
        source, files = dice.pick([*(self.running or [0]), None]), (FileTouch("job.py", "old", "new"),)
        self._submit(i.Progress(source, _world.usage(dice), call=nested, files=files))

    def move_stray_outcome(self) -> None:
        past = [record.input for record in self.records if isinstance(record.input, i.Outcome)]
        outcome = self._dice.pick([*past[-3:], i.Outcome(self.state.seq + 1, Done(), _world.usage(self._dice))])
        self._submit(outcome)

    def move_maintain(self) -> None:
        self._submit(i.Maintain(self._dice.pick(self._setup.tasks)))

    def move_reconfigure(self) -> None:
        self._submit(i.Configure(self._change()))

    def move_replace_running_tools(self) -> None:
        """Aimed, because a change at a random moment seldom meets the call that it matters to."""
        names = {work.call.name for work in self.running.values() if isinstance(work, Dispatch)}
        if not names:
            self.move_reconfigure()
            return
        tools = self.state.config.tools
        flipped = (evolve(tool, read_only=not tool.read_only) if tool.name in names else tool for tool in tools)
        self._submit(i.Configure(Change(tools=tuple(flipped))))

    def _change(self) -> Change:
        return self._dice.pick(_world.CHANGES)(self._first_config, self._dice)

    def move_jump_clock(self) -> None:
        self.now += self._dice.pick((-3_600.0, 400.0, 86_400.0))

    def _told(self, detail: str) -> str:
        lines = [each if isinstance(each, str) else _line(each) for each in self._story[-_TAIL:]]
        heading = f"Seed {self._seed}; run it alone with seeds=[{self._seed}]. The schedule ends:"
        return "\n  ".join([f"{detail}\n{heading}", *lines])


def _result_tools(request: ModelRequest) -> list[ToolSpec]:
    return [tool for tool in request.header.tools if tool.concludes]


_TYPED_EVERY = 7
"""One seed in this many has prompts that want a typed result."""
_SNAPSHOT_EVERY = 3
"""One seed in this many begins with a project snapshot, as a real session does."""
_SCHEMAS: Sequence[dict[str, Any]] = (
    {"type": "integer"},
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
)
_DISTURBANCES: Sequence[tuple[int, Callable[[Schedule], None]]] = (
    (9, Schedule.move_send),
    (2, Schedule.move_edit),
    (5, Schedule.move_cancel),
    (4, Schedule.move_crash),
    (3, Schedule.move_report_progress),
    (2, Schedule.move_stray_outcome),
    (1, Schedule.move_maintain),
    (3, Schedule.move_reconfigure),
    (6, Schedule.move_replace_running_tools),
    (1, Schedule.move_jump_clock),
)


def _line(transition: Transition) -> str:
    given, record = transition.input, transition.record
    values = given_in(given.change) if isinstance(given, i.Configure) else asdict(given, recurse=False)
    said = " ".join(f"{name}={value!r}" for name, value in values.items() if name not in ("at", "usage"))
    events = " ".join(event.type for event in record.events) or "ignored"
    effects = f" => {'; '.join(record.effects)}" if record.effects else ""
    return f"{record.seq:>4} {given.type} {said:.110}\n         {events}{effects} [{transition.state.phase.value}]"
