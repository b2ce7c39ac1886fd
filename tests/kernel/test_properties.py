"""What holds for any sequence of commands."""

import random
from collections import Counter, defaultdict

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.chaos import Chaos
from kernel.harness import ID, Run, graph_from_scratch
from retinue_proto import codec, limits
from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE
from retinue_proto.doubts import PREPARE
from retinue_proto.tasks import SESSION
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.effects import Effects, all_effects
from retinue_scheduler.kernel.state import State


def for_any_run(examples):
    """A run is a seed and a length, so a failure shrinks to the shortest run that shows it."""
    configured = settings(max_examples=examples)
    return lambda test: configured(given(seed=st.integers(0, 2**32), length=st.integers(0, 300))(test))


def play(seed, length, after_each=lambda run, command: None):
    run = Run()
    chaos = Chaos(run, random.Random(seed))
    run.send(chaos.start())
    for _ in range(length):
        if not run.session:
            break
        command = chaos.command()
        run.send(command)
        after_each(run, command)
    return run


@for_any_run(80)
def test_folded_frames_equal_the_graph_computed_from_scratch(seed, length):
    def check(run, _):
        assert run.graph == graph_from_scratch(run.session)
        assert run.frames[-1]["value"] == (run.graph if len(run.graph["tasks"]) <= limits.FRAME_VALUE_TASKS else None)
        assert +run.statuses == Counter(node["state"]["status"] for node in run.graph["tasks"].values())

    run = play(seed, length, check)
    assert [frame["prev"] for frame in run.frames] == [0] + [frame["seq"] for frame in run.frames[:-1]]
    assert [commit.seq for commit in run.commits] == list(range(1, len(run.commits) + 1))


@for_any_run(80)
def test_a_new_owner_recovers_the_same_state_and_owes_the_same(seed, length):
    recovered, replayed = State(), []

    def check(run, _):
        for commit in run.commits[len(replayed) :]:
            replayed.append(commit)
            apply(recovered, codec.unpack(codec.pack(commit), ev.Commit))
        assert (recovered.find(ID), recovered.used_ids) == (run.session, run.state.used_ids)
        still_owed = {task: effects for task, effects in run.effects.items() if effects != Effects(ID, task)}
        assert still_owed == {effects.task: effects for effects in all_effects(recovered)}
        recovered.pack_idle_sessions()
        if recovered.packed:
            timers = {(task, effects.due) for task, effects in still_owed.items() if effects.due is not None}
            assert timers == {(effects.task, effects.due) for effects in all_effects(recovered)}
            assert not any(effects.offer_on or effects.holder for effects in still_owed.values())

    run = play(seed, length, check)
    assert codec.unpack(codec.pack(run.state), State) == run.state


@for_any_run(80)
def test_a_wait_until_the_first_is_on_live_tasks_alone_or_is_over(seed, length):
    def check(run, _):
        live = run.session.tasks if run.session else {}
        for task in live.values():
            if task.status == "waiting" and task.until_first:
                assert len({other in live for other in task.on}) <= 1
                assert task.awaited == len(live.keys() & task.on)

    play(seed, length, check)


@for_any_run(80)
def test_a_repeated_command_changes_nothing(seed, length):
    def repeat(run, command):
        before = msgspec.to_builtins((run.session, run.state.used_ids), order="deterministic"), len(run.commits)
        run.send(command)
        assert (
            msgspec.to_builtins((run.session, run.state.used_ids), order="deterministic"),
            len(run.commits),
        ) == before

    play(seed, length, repeat)


@for_any_run(150)
def test_a_gated_or_cut_off_call_runs_only_after_a_person_lets_it(seed, length):
    created, needs, phases, marked, final = {}, {}, {}, set(), set()
    for event in play(seed, length).events(ev.Event):
        match event:
            case ev.TaskCreated():
                created[event.task] = event
                if event.spec.gated:
                    needs[event.task] = "approve"
            case ev.StepRecorded() if event.phase:
                phases[event.task] = event.phase
            case ev.TaskReleased(cause="silent") if created[event.task].spec.once and phases.get(event.task) != PREPARE:
                needs[event.task] = "retry"
            case ev.RequestClosed(closure="decided") if not event.decision.passed_on:
                call = created[event.task].parent
                # The kernel's own requests take their call's name.
                if (
                    needs.get(call) == event.decision.choice
                    and created[event.task].spec.name == created[call].spec.name
                ):
                    del needs[call]
            case ev.AbortMarked():
                marked.add(event.task)
            case ev.TaskClaimed():
                assert event.task not in needs or (event.task in marked and created[event.task].spec.abort_handler)
            case ev.OutcomeReached():
                assert event.task not in final
                final.add(event.task)


@for_any_run(120)
def test_no_budget_is_overshot(seed, length):
    def check(run, _):
        if session := run.session:
            in_flight = defaultdict(lambda: NO_USAGE)
            for task in session.tasks.values():
                for job in session.lineage(task.job) if task.reserved else ():
                    in_flight[job.id] += task.reserved
            for job in session.jobs.values():
                assert job.reserved.total_tokens == in_flight[job.id].total_tokens
                used = {f"max_{name}": n for name, n in msgspec.structs.asdict(job.spent + job.reserved).items()}
                used["own_requests"] = job.own_requests
                assert all(used[limit] <= cap + 1e-9 for limit, cap in job.caps.items() if limit != "timeout"), job

    play(seed, length, check)


@for_any_run(150)
def test_nothing_starts_or_spends_under_a_job_between_asking_for_time_and_getting_it(seed, length):
    covering, overdue, marked = {SESSION: {SESSION}}, set(), set()
    for event in play(seed, length).events(ev.Event):
        match event:
            case ev.TaskCreated():
                covering[event.task] = covering[event.parent] | {event.task}
            case ev.AbortMarked():
                marked.add(event.task)
            case ev.BudgetAsked(limit="timeout"):
                overdue.add(event.job)
            case ev.BudgetDecided() if "timeout" in event.more:
                overdue.discard(event.job)
            case ev.TaskClaimed() | ev.Reserved():
                assert event.task in marked or not covering[event.task] & overdue


@for_any_run(150)
def test_no_delegation_limit_is_passed(seed, length):
    kinds, job_of, allowed, depth_left, children_left = {}, {SESSION: None}, {}, {}, {}

    def admit(job, name):
        children_left[job] -= 1
        assert name in allowed[job] and depth_left[job] > 0 and children_left[job] >= 0

    for event in play(seed, length).events(ev.TaskCreated | ev.HandedOff):
        if isinstance(event, ev.HandedOff):
            admit(event.task, event.handoff.agent)
            allowed[event.task] = event.handoff.delegation.allow
            continue
        spec, job = event.spec, job_of[event.parent]
        kinds[event.task], job_of[event.task] = spec.kind, event.task if spec.delegation else job
        if job and spec.kind in ("agent", "best_of") and kinds[event.parent] != "best_of":
            admit(job, spec.name)
        if own := spec.delegation:
            depth_left[event.task] = min(own.max_depth, depth_left[job] - 1) if job else own.max_depth
            allowed[event.task], children_left[event.task] = own.allow, own.max_children or limits.SESSION_TASKS


@for_any_run(150)
def test_every_session_closes_once_all_that_is_owed_is_done(seed, length):
    run = play(seed, length)
    while run.session:
        commits = len(run.commits)
        for task in list(run.effects):
            effects = run.effects[task]
            if effects.holder:
                run.release(task) if effects.aborting else run.finish(task)
            elif effects.offer_on:
                assert not (effects.blocked and effects.aborting), "an abort would wait for new code"
                run.claim(task)
        for name in list(run.session.listeners) if run.session else ():
            run.signal(name, key=f"last-{len(run.commits)}")
        if len(run.commits) == commits:
            run.pass_time(max(run.now, min(effects.due for effects in run.effects.values() if effects.due is not None)))
        assert len(run.commits) > commits, "stuck"
    assert run.graph == {"tasks": {}} and run.view.is_closed and run.ending.outcome
    assert not run.open_requests
    assert len(run.events(ev.SessionClosed)) == 1
