"""What makes a task's work last. It knows no engine, no provider and no broker.

For the layers above:
job             the one interface to the task's record and to the scheduler
children        describes the tasks that a job starts
outcomes        turns what the user's code returned or raised into an outcome
backoff         waits on a timer before another try
replay          runs a coroutine again from its record; `named_replay` does so for one with branches
turn            what a thread's turn takes over from earlier turns
narrator        tells the session's stream what the attempt does
files           gives the user's code the bytes of files; `shown_files` says what a model is shown of them

For the host alone:
attempt         the protocol with the scheduler, from a claim to a wait or an outcome
relays          an attempt that also claims the child that it waits for, or its parent
journal         the record of a task, and the cache of those that wait
paces           the models that have lately answered 429
task_log        passes on what a task logs
reuse           takes over the work of earlier sessions
runtime         what attempts share, and what they need of the world outside
"""
