"""One handler for each kind of task. Each runs one attempt, until its task waits or ends."""
