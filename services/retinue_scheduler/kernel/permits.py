"""A task's side of the shared limits. What it needs follows from its state, and `reconcile` makes its permits match.

It asks for one permit at a time, always in the same order, so that no two tasks each hold what the other waits for.
"""

from collections.abc import Iterable

from retinue_proto import events as ev
from retinue_proto.capacity import Limit, Refusal, Waiter
from retinue_proto.commands import Acquire, GiveBack, Permit, SlowDown, Verdict
from retinue_proto.tasks import Reservation
from retinue_scheduler.kernel.state import Session, Task
from retinue_scheduler.kernel.transaction import Transaction


def reconcile(txn: Transaction, task: Task) -> None:
    session, wanted = txn.session, dict[str, Limit]()
    for limit in _needed(session, task):
        wanted[limit.key] = limit
        if not task.has_permit(limit):
            break
    give_back(txn, task, [key for key in task.permits if key not in wanted])
    for key, limit in wanted.items():
        if key not in task.permits:
            txn.emit(ev.PermitAsked(task.id, limit, session.tickets + 1))
            waiter = Waiter(session.id, task.id, session.tickets, limit.most, limit.seconds, session.priority)
            txn.letters.append(Acquire(key, waiter))


def give_back(txn: Transaction, task: Task, keys: Iterable[str], was_used: bool = False) -> None:
    for key in list(keys):
        txn.letters.append(GiveBack(key, txn.session.id, task.permits[key].ticket, was_used))
        txn.emit(ev.PermitReturned(task.id, key))


def use(txn: Transaction, task: Task, capacity: tuple[Limit, ...]) -> None:
    """The work that these permits were for starts now."""
    give_back(txn, task, (limit.key for limit in capacity if limit.seconds and task.has_permit(limit)), was_used=True)


def take(txn: Transaction, command: Permit) -> Verdict:
    task = txn.session.tasks.get(command.task)
    permit = task.permits.get(command.key) if task else None
    if permit is None or permit.ticket != command.ticket:
        # It may be the duplicate of one that was used, and this letter may overtake the one that said so.
        txn.letters.append(GiveBack(command.key, command.session, command.ticket, was_used=True))
    elif not permit.is_granted:
        txn.emit(ev.PermitGranted(command.task, command.key))
        txn.touch(command.task)
    return Verdict()


def plan_request(txn: Transaction, task: Task, request: Reservation) -> bool:
    """Whether the task has every permit that this model request needs."""
    if not (request.capacity or task.request_capacity):
        return True
    capacity = txn.session.own_limits(request.capacity)
    if (capacity, request.fallback) != (task.request_capacity, task.fallback):
        txn.emit(ev.RequestPlanned(task.id, capacity, request.fallback))
    txn.touch(task.id)
    return all(map(task.has_permit, capacity))


def note_refusal(txn: Transaction, task: Task, refusal: Refusal) -> ev.RateLimited:
    """Call it before the request is settled, and emit the event after."""
    key, earlier = refusal.pace.key, task.rate_limited
    until = None if refusal.retry_after is None else txn.now + refusal.retry_after
    txn.letters.append(SlowDown(key, until, any(limit.key == key for limit in task.request_capacity)))
    return ev.RateLimited(task.id, key, earlier.since if earlier and earlier.key == key else txn.now)


def _needed(session: Session, task: Task) -> tuple[Limit, ...]:
    may_start = task.is_runnable and not task.abort_requested and not session.holds_back(task)
    own = task.capacity if may_start else ()
    if task.holder or task.has_started_job:
        own = _held(task.capacity)
    if task.reserved:
        return own + _held(task.request_capacity)
    return own + task.request_capacity if may_start or (task.holder and not task.abort_requested) else own


def _held(capacity: tuple[Limit, ...]) -> tuple[Limit, ...]:
    """Those that count work while it runs, and not as it starts."""
    return tuple(limit for limit in capacity if not limit.seconds)
