"""Files as people save them, and files that are too much."""

import codecs
import json

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project

FILES = {
    "retinue.yaml": "models:\n  default: {provider: openai, model: m}\n"
    "sources:\n- {source_id: 方針, revision: r1, path: p.md}\n",
    "p.md": "Zoë's policy 🙂\nनियम\n",
    "agents/审查.yaml": "prompt: |\n  Привет 🙂\n  مرحبا\ncolleagues.answer: off\n",
    "missions/m.json": json.dumps(
        {
            "goalTemplate": "Go 🙂",
            "plannerConfig": {
                "plan": {"steps": [{"id": "a", "action": "delegate", "phase": "gather", "agent": "审查"}]}
            },
        },
        indent="\t",
    ),
}
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_read_the_same_however_they_were_saved(load, form):
    clean = load(FILES)
    assert clean.catalog.agents["审查"].prompt == "Привет 🙂\nمرحبا\n"
    assert clean.catalog.missions["m"].goal == "Go 🙂"
    assert clean.sources[0].text == FILES["p.md"]
    assert load({name: SAVED_AS[form](text) for name, text in FILES.items()}) == clean


@pytest.mark.parametrize("spelling", ["1.10", "007", "2024_01_05", "2024-01-05", "12e4567", "true", "0x1F"])
def test_a_field_that_wants_text_gets_it_as_written(load, spelling):
    assert load({"agents/a.yaml": f"version: {spelling}"}).catalog.agents["a"].version == spelling


def test_aliases_and_merges_work(load):
    settings = """
        models:
          default: &base {provider: openai, model: small, max_tokens: 5}
          big: {<<: *base, model: large}
        ---
    """
    big = load({"retinue.yaml": settings, "agents/a.yaml": "prompt: Hi"}).catalog.models["big"]
    assert (big.model, big.max_tokens) == ("large", 5)


def doubling(template, first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {template.replace('?', f'*a{n}')}\n" for n in range(40))


UNREADABLE = {
    "duplicate key": ("prompt: a\ndescription: b\nprompt: c", "a.yaml:3: prompt: This key is already set, on line 1"),
    "tab": ("limits:\n\tmax_requests: 3", "a.yaml:2: This line has a tab"),
    "no-break space": ("description:\xa0a\nprompt: b", "no-break space"),
    "no-break space in braces": ("limits: {timeout:\xa01h}", "no-break space"),
    "code fence": ("```yaml\nprompt: a\n```", "a.yaml:1: It has a Markdown code fence"),
    "comment": ('// Mine\n{"prompt": "a"}', "Remove the comment"),
    "comment above several lines": ('// Mine\n{\n  "prompt": "a"\n}', "a.yaml:1: Neither JSON nor YAML has //"),
    "comment after a value": ('{\n"prompt": "a", // Mine\n"model": "b"}', "Remove the comment"),
    "line separator": ("prompt: |\n  a\u2028b\n", "invisible line separator"),
    "dotted schema": ("output_schema.properties: {a.b: {}}", "A schema cannot be dotted"),
    "long number": ("%YAML 1.1\n---\nlimits.max_requests: " + "1:" * 200 + "1", "Write a whole number"),
    "open bracket": ("prompt: a\ntools: [a\nmodel: b", "from line 2"),
    "bare placeholder": ("prompt: {{name}}", 'quote it: "{{name}}"'),
    "tag": ("prompt: !!python/name:os.getcwd ''", "a.yaml:1: prompt: YAML tags are not read"),
    "tagged list": ("tools: !mine [a]", "a.yaml:1: tools: YAML tags are not read"),
    "two documents": ("prompt: a\n---\nprompt: b", "a.yaml:3: A second document"),
    "control character": ("prompt: a\nmodel: \x07", "a.yaml:2: It holds the control character U+0007"),
    "half a pair": ('prompt: "\\ud83d"', "surrogate"),
    "latin-1": ("prompt: café".encode("latin-1"), "Save it as UTF-8"),
    "empty": ("", "holds one mapping"),
    "list": ("- a", "holds one mapping"),
    "alias bomb": (doubling("[?, ?]", "[x]"), "more than 50,000 values"),
    "merge bomb": (doubling("{<<: [?, ?]}", "{}"), "more than 50,000 values"),
    "text bomb": (doubling("[?, ?]", "x" * 5000), "more than 1 MiB of text"),
    "alias to itself": ("a: &a [*a]", "levels deep"),
    "merge of itself": ("a: &a {<<: *a}", "levels deep"),
    "deep": ("a: " + "[" * 100_000, "levels deep"),
    "deep by dots": ("a." * 400 + "a: 1", "too deeply"),
    "huge": ("prompt: " + "x" * 2**20, "larger than 1 MiB"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_a_file_that_cannot_be_read_is_one_mistake(mistakes, case):
    content, words = UNREADABLE[case]
    [mistake] = mistakes({"agents/a.yaml": content})
    assert mistake.startswith("agents/a.yaml")
    assert words in mistake


def test_a_file_may_name_its_schema(load):
    assert (
        load({"agents/a.json": '{"$schema": "agent.schema.json", "prompt": "Hi"}'}).catalog.agents["a"].prompt == "Hi"
    )


def test_only_so_many_unknown_keys_are_reported(mistakes):
    assert len(mistakes({"agents/a.yaml": "".join(f"k{n}: 1\n" for n in range(300))})) == 100


def test_a_directory_that_is_missing_or_defines_nothing_is_refused(tmp_path):
    with pytest.raises(InvalidDefinitions, match="no such directory"):
        load_project(tmp_path / "nowhere")
    with pytest.raises(InvalidDefinitions, match="defines no agent") as caught:
        load_project(tmp_path)
    assert caught.value.code == "invalid"


def test_a_file_that_is_not_read_gets_a_warning_unless_an_editor_left_it(load):
    project = load(
        {"agents/a.YML": "prompt: Hi", "agents/b.yaml.txt": "", "agents/._a.yaml": b"\0", "agents/a.yml~": ""}
    )
    assert list(project.catalog.agents) == ["a"]
    assert [warning.file for warning in project.warnings] == ["agents/b.yaml.txt"]
