"""Run missions. `runner` is the handler: it folds what has ended into `state`, and has `tasks` describe what is due.

`stages` has what is stored. `agenda` says which nodes are ready, and `notebook` which results may become notes.
"""
