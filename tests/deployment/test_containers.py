"""compose.yaml, and the Prometheus and the dashboard that it runs. A test that lacks its program is skipped."""

import asyncio
import contextlib
import json
import re
import shutil
import subprocess
from urllib.parse import quote

import pytest
from ruamel.yaml import YAML

import retinue
from deployment.brokers import CLEAN_ENVIRONMENT
from deployment.composed import COMPOSE, ROOT, SERVICES, get
from retinue.testing import ScriptedFailure, ScriptedModelServer, System
from support.ports import reserve_port
from support.waiting import until

PROMETHEUS, GRAFANA = ROOT / "deploy" / "prometheus", ROOT / "deploy" / "grafana"
PANELS = [p for p in json.loads((GRAFANA / "dashboards" / "retinue.json").read_text())["panels"] if p["type"] != "row"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def promtool(*args, **options):
    done = subprocess.run(["promtool", *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def not_served(composed, queries):
    served = "".join(get(port, "/metrics") for port in composed.ports.values())
    read = set(re.findall(r"retinue_[a-z_]+", queries))
    return {name for name in read if f"# TYPE {name.removesuffix('_bucket')} " not in served}


@contextlib.contextmanager
def prometheus(folder, config):
    """Gives a function from a query to its series."""

    def query(expression):
        with contextlib.suppress(OSError):
            return json.loads(get(port, f"/api/v1/query?query={quote(expression)}"))["data"]["result"]
        return []

    (folder / "prometheus.yml").write_text(json.dumps(config | {"global": {"scrape_interval": "500ms"}}))
    command, port = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"], reserve_port()
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


async def test_the_same_commands_run_as_plain_processes_and_pass_their_health_checks(composed):
    assert [name for name, service in COMPOSE.items() if "healthcheck" not in service] == ["deploy"]
    async with retinue.Client(composed.url) as client:
        assert (await client.run("echo", "Hello")).result["task"] == "Hello"
    assert [composed.health_check(name).returncode for name in SERVICES] == [0] * 6
    assert composed.health_check("worker", RETINUE_METRICS_PORT=str(composed.monitor_port)).returncode == 1
    assert json.loads(get(composed.monitor_port, "/healthz"))["status"] == "ok"
    assert json.loads(get(composed.console_port, "/readyz"))["ready"]


@needs("docker-compose")
def test_compose_accepts_the_file_but_only_with_a_password():
    def config(**env):
        command = ["docker-compose", "--env-file", "/dev/null", "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env=CLEAN_ENVIRONMENT | env, capture_output=True, text=True)

    assert "RETINUE_SERVICE_PASSWORD is missing" in config(RETINUE_SERVICE_PASSWORD="").stderr
    services = json.loads(config(RETINUE_SERVICE_PASSWORD="1a").stdout)["services"]
    assert services["nats"]["environment"]["RETINUE_SERVICE_PASSWORD"] == '"1a"'
    assert "RETINUE_NATS_PASSWORD" not in services["console"]["environment"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@needs("promtool")
def test_promtool_accepts_the_configuration_the_rules_and_every_services_metrics(composed):
    promtool("check", "config", PROMETHEUS / "prometheus.yml")
    promtool("test", "rules", PROMETHEUS / "alerts_test.yml")
    for port in composed.ports.values():
        promtool("check", "metrics", input=get(port, "/metrics"))


def test_every_metric_that_an_alert_reads_is_served(composed):
    assert not_served(composed, (PROMETHEUS / "alerts.yml").read_text()) == set()


@needs("prometheus")
async def test_prometheus_scrapes_every_service(composed, tmp_path):
    config = YAML(typ="safe").load(PROMETHEUS / "prometheus.yml")
    [job] = config["scrape_configs"]
    # Compose's DNS is not here, so the addresses that it would give are listed.
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{composed.ports[name]}"], "labels": {"__meta_dns_name": name}}
        for name in job.pop("dns_sd_configs")[0]["names"]
    ]
    with prometheus(tmp_path, config | {"rule_files": [str(PROMETHEUS / "alerts.yml")]}) as query:
        scraped = "up == 1 and process_start_time_seconds"
        await until(lambda: {series["metric"]["service"] for series in query(scraped)} == set(SERVICES))


def test_the_dashboard_reads_only_metrics_that_are_served_from_the_provisioned_source(composed):
    [source] = YAML(typ="safe").load(GRAFANA / "datasources" / "prometheus.yml")["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
    assert not_served(composed, " ".join(QUERIES)) == set()
    assert all((ROOT / volume.partition(":")[0]).is_dir() for volume in COMPOSE["grafana"]["volumes"])


@needs("prometheus")
@pytest.mark.slow
async def test_every_query_of_the_dashboard_has_data_from_a_working_system(tmp_path):
    model = {"provider": "openai-compatible", "model": "m", "base_url": "http://127.0.0.1:9/v1"}
    (tmp_path / "retinue.yaml").write_text(
        json.dumps({"models": {"default": model | {"price": {"input": 1, "output": 1}}}})
    )
    (tmp_path / "app.py").write_text('import retinue\napp = retinue.App()\napp.model_agent("clerk", "Work.")')
    # With no fallback to zero, which would hide a query that finds nothing.
    ranges = {"$__rate_interval": "10s", "$__range": "1m", " or vector(0)": ""}
    empty = {re.sub("|".join(map(re.escape, ranges)), lambda found: ranges[found[0]], each) for each in QUERIES}
    with (
        ScriptedModelServer(lambda request: ScriptedFailure(400) if "fail" in request.user_text else "Done") as models,
        System(tmp_path, model_server=models, console=True) as system,
    ):
        job = {"job_name": "retinue", "http_sd_configs": [{"url": f"{system.runtime.http_url}/targets"}]}
        with prometheus(tmp_path, {"scrape_configs": [job]}) as query:
            async with system.client() as client:

                async def all_have_data():
                    await asyncio.gather(client.run("clerk", "Work"), client.run("clerk", "fail"))
                    empty.difference_update([e for e in empty if any(s["value"][1] != "NaN" for s in query(e))])
                    return not empty

                with contextlib.suppress(TimeoutError, AssertionError):
                    await until(all_have_data)
    assert empty == set()
