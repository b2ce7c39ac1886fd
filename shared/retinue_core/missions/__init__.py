"""The pure parts of missions: the compiler, and what a runner needs to decide each node.

Compiling: `compiler` reads `config`, `steps` and `anchors` into `drafts`, orders them (`placement`) and finishes them
(`linking`). `planning` does the same for steps that a model wrote. These import pydantic.

Running: `templates`, `flow`, `prompts`, `plan_prompts`, `discovery` and `guardrails`. These do not.
"""
