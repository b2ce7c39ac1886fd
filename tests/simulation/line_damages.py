"""Ways to break threads, signals and schedules, each with the complaint that it must draw."""

from msgspec.structs import replace

from retinue_compiler import firings
from retinue_core.catalog import firings as times
from retinue_proto import events as ev
from retinue_proto.base import Outcome
from retinue_scheduler.kernel import apply, decide, lines, state, transaction, turns, used_ids

CASES = []


def draws(complaint):
    def register(damage):
        CASES.append((damage, complaint))

    return register


def after(monkeypatch, owner, name, change):
    """`change` gets the result and the arguments, and gives the new result."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(original(*arguments), *arguments))


def alter_events(monkeypatch, kind, **fields):
    def emit(self, event, emit=transaction.Transaction.emit):
        emit(self, replace(event, **fields) if isinstance(event, kind) else event)

    monkeypatch.setattr(transaction.Transaction, "emit", emit)


def alter_orders(monkeypatch, change):
    after(monkeypatch, lines.Line, "orders", lambda orders, line: orders and replace(orders, **change(orders, line)))


def alter_line_after_each_move(monkeypatch, change):
    def apply_line(all_lines, ids, commit, apply_line=lines.apply_line):
        line = all_lines.setdefault(commit.key, lines.Line())
        apply_line(all_lines, ids, commit)
        change(all_lines, commit, line)

    monkeypatch.setattr(lines, "apply_line", apply_line)
    monkeypatch.setattr("retinue_scheduler.commit_log.apply_line", apply_line)


@draws("two turns ran at once")
def give_the_turn_to_the_latest(monkeypatch):
    alter_orders(
        monkeypatch, lambda _, line: {"session": line.places[-1].session} if line.places[-1].has_arrived else {}
    )


@draws("a turn came out of order")
def let_a_message_jump_the_queue(monkeypatch):
    def jump(_, commit, line):
        if isinstance(commit.event, ev.Posted) and commit.event.when_busy == "queue":
            line.places.insert(1, line.places.pop())
            for place in line.places:
                place.when_busy = "queue"

    alter_line_after_each_move(monkeypatch, jump)
    monkeypatch.setattr("simulation.senders.POLICIES", ["queue"])


@draws("work began before its turn")
def start_without_the_turn(monkeypatch):
    monkeypatch.setattr(state.Session, "awaits_turn", False)


@draws("a message was repeated")
def give_a_joined_message_a_turn_too(monkeypatch):
    monkeypatch.setattr("retinue_scheduler.kernel.tree.Depart", lambda line, turn, *_: lines.Depart(line, turn))


@draws("a message was lost|a turn came out of order")
def conclude_messages_that_were_never_read(monkeypatch):
    def leave(txn, root, leave=turns.tree._leave_line):
        txn.session.turn.joined = txn.session.turn.steers
        leave(txn, root)

    monkeypatch.setattr(turns.tree, "_leave_line", leave)


@draws("did not end as the turn that it joined")
def conclude_with_another_outcome(monkeypatch):
    monkeypatch.setattr(lines, "Conclude", lambda *ids, make=lines.Conclude: make(*ids[:2], Outcome("completed")))


@draws("left out a message that steers it")
def ask_the_model_without_the_message(monkeypatch):
    monkeypatch.setattr(turns, "unread_steers", lambda session, step: ())


@draws("a message steered out of order")
def read_the_latest_message_first(monkeypatch):
    after(monkeypatch, turns, "unread_steers", lambda steers, *_: steers[::-1])


@draws("not told which messages steer it")
def tell_of_no_message(monkeypatch):
    alter_orders(monkeypatch, lambda *_: {"steers": ()})


@draws("a turn was not interrupted")
def never_interrupt(monkeypatch):
    alter_orders(monkeypatch, lambda *_: {"is_interrupted": False})


@draws("that no message had found live")
def interrupt_every_turn_ahead(monkeypatch):
    alter_orders(monkeypatch, lambda _, line: {"is_interrupted": any(each.interrupts for each in line.places[1:])})


@draws("a message that it was to reject")
def queue_what_was_to_be_rejected(monkeypatch):
    def post(line, ids, post, decide=lines._post):
        return decide(lines.Line() if post.when_busy == "reject" else line, ids, post)

    monkeypatch.setattr(lines, "_post", post)


@draws("a message was let in after it was refused")
def forget_a_refused_message(monkeypatch):
    monkeypatch.setattr(
        lines,
        "_post",
        lambda line, ids, post, decide=lines._post: decide(
            line, ids, replace(post, nonce=f"{line.version}{post.nonce}")
        ),
    )


@draws("a thread was deleted after that was refused")
def forget_a_refused_deletion(monkeypatch):
    after(monkeypatch, lines, "_delete", lambda ruling, *_: (None, ruling[1]) if ruling[1] else ruling)


@draws("a line is stuck|an idle line was kept")
def keep_the_place_of_an_id_that_was_taken(monkeypatch):
    def open_(txn, command):
        verdict = decide._open(txn, command)
        txn.letters = [] if verdict.problem else txn.letters
        return verdict

    monkeypatch.setitem(decide._HANDLERS, decide.cmd.Start, open_)


@draws("an idle line was kept")
def keep_an_empty_line(monkeypatch):
    alter_line_after_each_move(monkeypatch, lambda all_lines, commit, line: all_lines.setdefault(commit.key, line))


@draws("a once call was repeated unasked")
def leave_no_doubts_to_the_next_turn(monkeypatch):
    alter_events(monkeypatch, ev.TurnEnded, doubts=())


@draws("a signal was repeated")
def forget_the_keys_of_signals(monkeypatch):
    monkeypatch.setattr(used_ids.UsedIds, "has_signal", lambda self, session, key: False)


@draws("came out of order|a signal was lost or repeated")
def hand_out_the_newest_signal(monkeypatch):
    monkeypatch.setattr(
        apply, "_keep", lambda session, new: session.signals.setdefault(new.name, []).insert(0, new.value)
    )


@draws("a signal passed an older receiver")
def serve_the_newest_receiver(monkeypatch):
    monkeypatch.setattr(decide.signals, "iter", reversed, raising=False)


@draws("a signal was kept from its receiver")
def overlook_an_early_signal(monkeypatch):
    monkeypatch.setattr(decide.signals, "listen", turns.tree.wait)


@draws("a signal was lost or repeated when its session closed")
def leave_no_signals_to_a_retry(monkeypatch):
    alter_events(monkeypatch, ev.SessionClosed, signals=())


@draws("not the latest firing")
def name_a_firing_by_the_time_of_sending(monkeypatch):
    monkeypatch.setattr(
        firings, "session_of", lambda name, _, of=firings.session_of: of(name, firings.broker_clock.now())
    )


@draws("not the latest firing|a firing was lost")
def fire_a_fixed_time_whenever_the_clock_shows_it(monkeypatch):
    monkeypatch.setattr(times._Cron, "_once_reached", times._Cron._whenever_matched)


@draws("a firing was lost")
def save_before_sending(monkeypatch):
    async def settle(self, name, schedule, state, now, settle=firings.Firings._settle):
        if firing := firings.due_firing(schedule, state, now):
            stored, revision = self._stores.all.stored
            self._stores.all.stored = (
                replace(stored, by_name=stored.by_name | {name: replace(state, settled=firing)}),
                revision + 1,
            )
        return await settle(self, name, schedule, state, now)

    monkeypatch.setattr(firings.Firings, "_settle", settle)


@draws("a firing was lost")
def make_nothing_up(monkeypatch):
    monkeypatch.setattr(
        firings, "due_firing", lambda each, *rest, due=firings.due_firing: due(replace(each, catch_up=0), *rest)
    )


@draws("a firing came that was not owed")
def make_up_however_late(monkeypatch):
    monkeypatch.setattr(firings, "ON_TIME", float("inf"))
