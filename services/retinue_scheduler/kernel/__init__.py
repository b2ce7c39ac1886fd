"""Every state change is decided here, with no I/O, clock or randomness.

decide      a command and the time give a commit, a verdict and its effects
apply       folds a commit into the state; recovery calls nothing else
tree        ownership, joins and aborts
attempts    what workers do: claim, step, release
spawning    new tasks, and the delegation limits that admit them
ledger      budgets
doubts      calls that may have taken effect, and so do not run again unasked
people      requests, their ladders and decisions
signals     what is sent to a session, and the tasks that wait for it
lines       the home of a thread or a schedule; `turns` is a session's side of it
limiters    the home of a shared limit; `permits` is a task's side of it
effects     what the service must do for a task, derived from state alone
"""
