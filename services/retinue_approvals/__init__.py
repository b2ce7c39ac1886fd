"""Whatever waits for a person: who may decide, the inbox and its notices."""
