"""Where the agent closes with the turn, the model is asked once about the jobs that would die with it."""

from attrs import evolve, frozen

from fc_core.checkpoints import Stopping
from fc_core.events import Continued, Event, ToolFinished, TurnStarted
from fc_core.payloads import Reply, Request
from fc_core.policies.gates import is_steered
from fc_core.policies.roles import details_of, tool_for
from fc_core.policy import Policy
from fc_core.state import State
from fc_core.verdicts import Ask, Continue, Pass

_STILL_RUNNING = (
    "These jobs are still running:\n{}\n"
    "This run ends with your answer and they are killed then, so you cannot report later. With the {} tool, wait for "
    "each whose result matters and kill the others. Then give your whole answer."
)


@frozen
class ListJobs(Request):
    """Reply with `JobsAtRisk`."""

    type = "jobs/list"
    read_only = True


@frozen
class JobsAtRisk(Reply):
    type = "jobs/at_risk"
    jobs: tuple[str, ...] = ()
    """A line for each running job that closing the agent would kill."""


@frozen
class Watched:
    running: frozenset[str] = frozenset()
    """As far as the results of calls say. Only the host knows which have ended since."""
    has_asked: bool = False


@frozen(kw_only=True)
class JobGate(Policy[Watched]):
    name = "job_gate"
    folds = (TurnStarted, ToolFinished, Continued)
    enabled: bool = True
    headless: bool = False
    """The agent closes when the turn ends."""
    keep_commands: bool = False
    """The host leaves background commands running when the agent closes."""

    def initial(self) -> Watched:
        return Watched()

    def fold(self, own: Watched, event: Event, state: State) -> Watched:
        match event:
            case TurnStarted():
                return Watched(own.running)
            case ToolFinished() if job := (details := details_of(state.config, event)).get("job"):
                change = own.running.union if details.get("running") else own.running.difference
                return evolve(own, running=change([str(job)]))
            case Continued(policy=self.name):
                return evolve(own, has_asked=True)
            case _:
                return own

    def stopping(self, own: Watched, at: Stopping) -> Pass | Ask | Continue:
        if not (self.enabled and self.headless and own.running) or own.has_asked or is_steered(at.state):
            return Pass()
        if at.reply is None:
            return Ask(ListJobs())
        jobs = at.reply.jobs if isinstance(at.reply, JobsAtRisk) else sorted(own.running)
        tool = tool_for(at.state.config, "job")
        return Continue(_STILL_RUNNING.format("\n".join(jobs), tool)) if jobs and tool else Pass()
