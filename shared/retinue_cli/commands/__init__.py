"""The commands. `--help` imports each module that declares one, so slow imports wait until a command runs."""
