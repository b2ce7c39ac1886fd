"""Mistakes in `people` and `expose`."""

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project

APP = "import retinue\napp = retinue.App()\n@app.agent\nasync def echo(ctx, brief): pass\n"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("people: {shop: {role: caler}}", "caller"),
        ("people: {shop: {role: caller, agents: [ecko]}}", "Did you mean 'echo'"),
        ("people: {shop: {agents: [echo]}}", "write `role: caller`"),
        ("people: {shop: {role: approver, context: {a: 1}}}", "Only a caller has this"),
        ("people: {owner: {role: caller, agents: echo}}", "always an operator"),
        ("people: {shop: {role: caller, agents: echo, rate: fast}}", "as in 300/m"),
        (f"people: {{shop: {{role: caller, agents: echo, context: {{a: {'b' * 20_000}}}}}}}", "context"),
        ("people: {shop: {role: caller, agents: echo}}\nrules: [{action: ask, to: shop}]", "decides no approval"),
        ("people: {shop: {role: caller, agents: echo}}\ngroups: {all: [shop]}", "decides no approval"),
        ("expose: [ecko]", "Did you mean 'echo'"),
    ],
    ids=lambda text: text[:60],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, advice):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "retinue.yaml").write_text(text)
    with pytest.raises(InvalidDefinitions) as refusal:
        load_project(tmp_path)
    [mistake] = refusal.value.mistakes
    assert advice in str(mistake) and mistake.line
