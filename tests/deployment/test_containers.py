"""compose.yaml, and the Prometheus that it runs. A test whose program is not on PATH is skipped."""

import contextlib
import json
import re
import shutil
import subprocess
from urllib.parse import quote

import pytest
from ruamel.yaml import YAML

import retinue
from deployment.brokers import CLEAN_ENVIRONMENT, free_port
from deployment.composed import COMPOSE, ROOT, SERVICES, get
from support.waiting import until

PROMETHEUS = ROOT / "deploy" / "prometheus"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def promtool(*args, **options):
    done = subprocess.run(["promtool", *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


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
    served = "".join(get(port, "/metrics") for port in composed.ports.values())
    read = set(re.findall(r"retinue_[a-z_]+", (PROMETHEUS / "alerts.yml").read_text()))
    assert {name for name in read if f"# TYPE {name.removesuffix('_bucket')} " not in served} == set()


@needs("prometheus")
async def test_prometheus_scrapes_every_service(composed, tmp_path):
    config = YAML(typ="safe").load(PROMETHEUS / "prometheus.yml")
    [job] = config["scrape_configs"]
    # Compose's DNS is not here, so the addresses that it would give are listed.
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{composed.ports[name]}"], "labels": {"__meta_dns_name": name}}
        for name in job.pop("dns_sd_configs")[0]["names"]
    ]
    config |= {"global": {"scrape_interval": "500ms"}, "rule_files": [str(PROMETHEUS / "alerts.yml")]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def are_all_scraped():
        with contextlib.suppress(OSError):
            found = json.loads(get(port, f"/api/v1/query?query={quote('up == 1 and process_start_time_seconds')}"))
            return {series["metric"]["service"] for series in found["data"]["result"]} == set(SERVICES)

    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path) as prometheus:
        try:
            await until(are_all_scraped)
        finally:
            prometheus.kill()
