"""A brief's body as people paste it."""

import pytest

from retinue_core.catalog.briefs import read_brief
from retinue_proto.base import RetinueError

BRIEF = '{"task": "Check it", "constraints": ["Change nothing"]}'


@pytest.mark.parametrize("body", [f"```json\n{BRIEF}\n```\n", f"```\r\n{BRIEF}\r\n```", f"// Mine\n{BRIEF}"])
def test_a_wrapped_brief_is_refused_and_not_taken_for_text(body):
    with pytest.raises(RetinueError, match="Send the JSON object alone"):
        read_brief(body.encode())


@pytest.mark.parametrize("body", [f"```json\n{BRIEF}\n```\nIs this valid?", '```json\n{"total": 3}\n```'])
def test_a_task_may_quote_json(body):
    assert read_brief(body.encode()).input.task == body
