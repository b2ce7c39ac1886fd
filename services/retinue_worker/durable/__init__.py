"""What makes a task's work last. It knows no engine, no provider and no broker.

For the layers above:
job             the one interface that they may use
children        describes the tasks that a job starts
outcomes        turns what the user's code returned or raised into an outcome
backoff         waits on a timer before another try
replay          runs a coroutine again from its record; `named_replay` does so for one with branches

For the host alone:
attempt         the protocol with the scheduler, from a claim to a wait or an outcome
journal         the record of a task, and the cache of those that wait
task_log        passes on what a task logs
reuse           takes over the work of earlier sessions
runtime         what attempts share, and what they need of the world outside
"""
