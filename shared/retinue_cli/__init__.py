"""The command line, and the local broker and supervisor behind `retinue up`."""
