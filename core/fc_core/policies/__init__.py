"""The built-in policies, and the requests that they ask a host to perform."""

from collections.abc import Sequence
from typing import Any

from fc_core.policies.adaptation import Adaptation
from fc_core.policies.arguments import Coercion, Validation
from fc_core.policies.calendar import Calendar
from fc_core.policies.context.cache_watch import CacheWatch
from fc_core.policies.context.compaction import Compacted, Compaction
from fc_core.policies.context.compaction.partner import CompactionPartner
from fc_core.policies.context.instructions import FileInstructions
from fc_core.policies.context.pruning import Pruning
from fc_core.policies.context.read_dedup import ReadDedup
from fc_core.policies.context.restating import Restating
from fc_core.policies.gates.answer import RealAnswer
from fc_core.policies.gates.jobs import JobGate
from fc_core.policies.gates.receipt import Receipts
from fc_core.policies.gates.result import ResultGate
from fc_core.policies.gates.syntax import Syntax
from fc_core.policies.gates.todos import Todos
from fc_core.policies.gates.verifier import Verifier
from fc_core.policies.gates.verify import Checked, RunCheck, Verify
from fc_core.policies.hooks import Hooks
from fc_core.policies.limits import Limits
from fc_core.policies.listeners import Listeners
from fc_core.policies.loops.health import Health
from fc_core.policies.loops.redirection import Redirection
from fc_core.policies.memory import Memory
from fc_core.policies.mode_notice import ModeNotice
from fc_core.policies.permissions import Approval, Approve, Permissions
from fc_core.policies.permissions.access import Access, Inspect
from fc_core.policies.pooling import Pooling
from fc_core.policies.recovery import Recovery
from fc_core.policies.requests import AskUser, CallModel, RunSubagent, SubagentEnded, UserSaid
from fc_core.policy import Policy

__all__ = [
    "Access",
    "Approval",
    "Approve",
    "AskUser",
    "CallModel",
    "Checked",
    "Compacted",
    "Compaction",
    "CompactionPartner",
    "Health",
    "Inspect",
    "Limits",
    "Permissions",
    "Pruning",
    "Recovery",
    "Redirection",
    "RunCheck",
    "RunSubagent",
    "SubagentEnded",
    "Todos",
    "UserSaid",
    "Verifier",
    "Verify",
    "default_policies",
]

# Policies are immutable, so all sessions share these.
_EARLY: tuple[Policy[Any], ...] = (CacheWatch(), Coercion(), Hooks(), Listeners())
_LATE: tuple[Policy[Any], ...] = (
    Validation(),
    Permissions(),
    Limits(),
    Health(),
    Redirection(),
    Pruning(),
    ReadDedup(),
    Compaction(),
    Adaptation(),
    Recovery(),
    ModeNotice(),
    Memory(),
    ResultGate(),
    Calendar(),
    RealAnswer(),
    JobGate(),
    Todos(),
    Syntax(),
    Verify(),
    Verifier(),
    Receipts(),
    Restating(),
    FileInstructions(),
    Pooling(),
)


def default_policies(extra: Sequence[Policy[Any]] = ()) -> tuple[Policy[Any], ...]:
    """The built-in policies in their order. One in `extra` replaces the built-in of its name.

    The others go before validation and permissions, so that no arguments they revise escape either.
    """
    built_in = {policy.name for policy in _EARLY + _LATE}
    replacing = {policy.name: policy for policy in extra if policy.name in built_in}
    added = [policy for policy in extra if policy.name not in built_in]
    return tuple(replacing.get(policy.name, policy) for policy in (*_EARLY, *added, *_LATE))
