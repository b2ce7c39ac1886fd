"""What the manual's prose points at exists, and what exists is in the manual."""

import json
import re
from urllib.parse import urlsplit

import pytest

from docs.command_lines import RETINUE
from docs.manual import PAGES, ROOT
from retinue_core.config.settings import Settings, variable

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=str)
SETTINGS = {variable(field) for field in Settings.__struct_fields__}


def variables(text):
    # Each of the broker's variables has a twin for the console.
    return set(re.findall(r"\bRETINUE_[A-Z_]*[A-Z]\b", text.replace("RETINUE_CONSOLE_NATS_", "RETINUE_NATS_")))


@each_page
def test_links_and_anchors_resolve(page):
    for link in page.links:
        url = urlsplit(link)
        if not url.scheme:
            target = (page.path.parent / url.path).resolve() if url.path else page.path
            assert target.exists(), link
            assert not url.fragment or url.fragment in PAGES[str(target.relative_to(ROOT))].anchors, link


def test_the_readme_links_to_every_page():
    assert PAGES.keys() - {"README.md"} <= set(PAGES["README.md"].links)


@each_page
def test_commands_in_the_text_exist_with_their_options(page):
    for span in page.spans:
        if named := re.match(r"retinue ([a-z]+)", span):
            options = {option for parameter in RETINUE.commands[named[1]].params for option in parameter.opts}
            assert set(re.findall(r" (--[a-z-]+)", span)) <= options | {"--help"}, span


def test_the_page_of_commands_has_every_command():
    assert RETINUE.commands.keys() <= {span.split()[0] for span in PAGES["docs/commands.md"].spans}


def test_the_tables_of_verbs_have_every_verb_with_the_fields_of_its_request():
    documented = {}
    for name in ("subjects", "sessions", "threads", "streams", "signals", "schedules"):
        for verbs, fields in re.findall(
            r"^\| (`[a-z.`, ]+`) \|(?: `[\w`, ]+` \|)? `\{(.*?)\}`", PAGES[f"docs/{name}.md"].text, re.M
        ):
            documented |= {verb: set(re.findall(r"[\w?]+", fields)) for verb in re.findall(r"[a-z.]+", verbs)}
    components = json.loads((ROOT / "proto/retinue_proto/schemas/asyncapi.json").read_text())["components"]
    requests = {name.removesuffix(".request"): m for name, m in components["messages"].items() if ".request" in name}
    assert requests.keys() == {verb for verb in documented if not verb.startswith("retinue.")}
    for verb, message in requests.items():
        schema = components["schemas"][re.search(r"schemas/(\w+)", json.dumps(message["payload"]))[1]]
        assert documented[verb] == {f if f in schema["required"] else f"{f}?" for f in schema["properties"]}, verb


def test_the_manual_names_every_setting_and_no_other():
    named = variables(" ".join(page.text for page in PAGES.values()))
    assert named - SETTINGS <= variables((ROOT / "compose.yaml").read_text())
    assert named >= SETTINGS


def test_the_page_of_metrics_has_every_metric_and_no_other():
    source = " ".join(path.read_text() for folder in ("services", "shared") for path in ROOT.glob(f"{folder}/**/*.py"))
    defined = re.findall(
        r'(?:Counter|Gauge|GaugeMetricFamily|Histogram|Timings|Total)\(\s*"(retinue_\w+?)(?:_total)?"', source
    )
    assert set(re.findall(r"`(retinue_\w+?)(?:_total)?[`{]", PAGES["docs/metrics.md"].text)) == set(defined)
