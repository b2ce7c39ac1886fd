import pytest

from definitions.conftest import MODELS
from retinue_proto import codec
from retinue_proto.catalog import Catalog, Schedule

FILES = {
    "agents/reviewer.yaml": "{prompt: Review, delegation_max_bytes: 200}",
    "missions/digest.yaml": "{goalTemplate: Sum up, inputSchema: {properties: {days: {type: integer}}}}",
}
REVIEW = "agent: reviewer, input: Review"


def project(*entries):
    return FILES | {"retinue.yaml": MODELS + "schedules:\n" + "".join(f"  {entry}\n" for entry in entries)}


def test_schedules_are_loaded(load):
    loaded = load(
        project(
            'nightly: {cron: "0  2 * * *", zone: Europe/Oslo, agent: reviewer, input: Review the day, catch_up: 0}',
            "often: {every: 90s, mission: digest, overlap: queue, context: {a: [1]}, labels: {v: 1.10}, priority: low}",
            'weekly: {cron: "@Weekly", agent: reviewer, input: {task: T, data: 1}}',
            'seconds: {cron: "*/5 * * * * *", agent: reviewer, input: 1.10}',
        )
    )
    assert loaded.warnings == []
    assert loaded.catalog.schedules == {
        "nightly": Schedule("0 2 * * *", "Europe/Oslo", agent="reviewer", input=b'"Review the day"', catch_up=0),
        "often": Schedule(
            every=90, mission="digest", overlap="queue", context={"a": [1]}, labels={"v": "1.10"}, priority="low"
        ),
        "weekly": Schedule("0 0 * * 0", agent="reviewer", input=b'{"task":"T","data":1}'),
        "seconds": Schedule("*/5 * * * * *", agent="reviewer", input=b'"1.10"'),
    }
    assert codec.unpack(codec.pack(loaded.catalog), Catalog) == loaded.catalog


def test_a_sixth_field_that_may_be_a_slip_is_warned_of(load):
    [warning] = load(project(f'a: {{cron: "0 2 * * * *", {REVIEW}}}')).warnings
    assert "the minute is 2 and the hour *" in warning.message


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ("every: 1h, agent: reviwer, input: T", ".agent", "Did you mean 'reviewer'?"),
        ("every: 1h, mission: digets", ".mission", "Did you mean 'digest'?"),
        ("every: 1h", "", "either `agent` or `mission`"),
        (f"every: 1h, mission: digest, {REVIEW}", "", "either `agent` or `mission`"),
        (REVIEW, "", "one timing"),
        (f"every: 1h, cron: '@daily', {REVIEW}", "", "one timing"),
        (f"every: 1h, zone: UTC, {REVIEW}", ".zone", "Remove this"),
        (f"every: 500ms, {REVIEW}", ".every", "from 1s"),
        (f"every: 90, {REVIEW}", ".every", "needs a unit"),
        (f"every: 1h, catch_up: false, {REVIEW}", ".catch_up", "needs a unit"),
        (f"cron: '@daily', zone: oslo, {REVIEW}", ".zone", "Did you mean 'Europe/Oslo'?"),
        (f"cron: '@daily', zone: GMT+1, {REVIEW}", ".zone", "Write an IANA name"),
        (f"cron: '@daily', zone: localtime, {REVIEW}", ".zone", "no time zone"),
        (f"cron: '@daily', timezone: UTC, {REVIEW}", ".timezone", "`zone`"),
        (f"cron: '@reboot', {REVIEW}", ".cron", "five fields"),
        (f"cron: '0 2 * *', {REVIEW}", ".cron", "five fields"),
        (f"cron: '0 24 * * *', {REVIEW}", ".cron", "The hour field cannot be '24'. Write 0 to 23"),
        (f"cron: '0 0 30 2 *', {REVIEW}", ".cron", "a day that one of the months has"),
        (f"cron: '0 0 */20 * 1#2', {REVIEW}", ".cron", "never fire"),
        (f"cron: '*/90 * * * *', {REVIEW}", ".cron", "set `every`"),
        (f"cron: '0 2 ? * 2 *', {REVIEW}", ".cron", "no `?`"),
        (f"cron: 'CRON_TZ=UTC 0 2 * * *', {REVIEW}", ".cron", "Move it to `zone`"),
        ("every: 1h, agent: reviewer", ".input", "needs a brief"),
        ("every: 1h, agent: reviewer, input: ' '", ".input", "not blank"),
        ("every: 1h, agent: reviewer, input: {tsak: T}", ".input", "Did you mean 'task'?"),
        (f"every: 1h, agent: reviewer, input: {'x' * 201}", ".input", "delegation_max_bytes is 200"),
        ("every: 1h, mission: digest, input: {days: many}", ".input", "inputSchema: days"),
        (f"every: 1h, labels: {{schedule: x}}, {REVIEW}", ".labels.schedule", "the schedule's name"),
        (f"every: 1h, labels: {dict.fromkeys('abcdefghijklmnop', 'x')}, {REVIEW}", ".labels", "Keep these to 15"),
        (f"every: 1h, context: {{a: {'x' * 16384}}}, {REVIEW}", ".context", "the limit is 16384"),
        (f"every: 1h, context: {{a: {2**64}}}, {REVIEW}", ".context", "Write it as text"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_its_place_and_fix(mistakes, fields, field, words):
    [mistake] = mistakes(project(f"a: {{{fields}}}"))
    assert mistake.startswith(f"retinue.yaml:3: schedules.a{field}: ")
    assert words in mistake


@pytest.mark.parametrize("name", ["a.b", "a b", "n" * 101])
def test_a_name_must_be_able_to_start_a_session_id(mistakes, name):
    [mistake] = mistakes(project(f"{name}: {{every: 1h, {REVIEW}}}"))
    assert mistake.startswith(f"retinue.yaml:3: schedules.{name}: This name")


@pytest.mark.parametrize("cron", ["* * * * *", "*/5 * * * *", "@daily"])
@pytest.mark.parametrize("entry", ["a: {cron: %s, mission: digest}", "a:\n    cron: %s\n    mission: digest"])
def test_an_unquoted_expression_is_explained(mistakes, entry, cron):
    [mistake] = mistakes(project(entry % cron))
    assert "Put it in quotes" in mistake
