"""Three brokers and two of each service on loopback, as processes that die with the run.

A service reaches each broker, and a broker each other one, only through a link of its own.
"""

import asyncio
import contextlib
import http.client
import json
import os
import secrets
import subprocess
import sys
import urllib.error
import urllib.request
from http import HTTPStatus
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from chaos.network import Link
from retinue.testing.proxy import Proxy
from retinue_cli.broker.config import HOST, broker_config
from retinue_cli.supervisor.claims import claim_port
from retinue_cli.supervisor.tether import tethered_group
from retinue_core.config.local import SERVICE_USER
from retinue_core.config.settings import Settings, variable
from retinue_proto.subjects import DEFAULT_NAMESPACE

BROKER = "nats"
SERVICES = ("compiler", "scheduler", "worker", "projection", "approvals")
PROJECT = Path(__file__).parent / "project"
STORE_BYTES = 2**34
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Member:
    def __init__(self, kind, folder, group, command, env, http_port):
        self.kind, self.name, self.folder = kind, folder.name, folder
        self._group, self._command, self._env, self._http_port = group, command, env, http_port
        self._log, self._log_start = folder.parent / f"{self.name}.log", 0
        self.process = None
        self.is_under_fault = False
        folder.mkdir(exist_ok=True)

    def start(self):
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                cwd=self.folder,
                process_group=self._group,
            )

    def last_words(self):
        """What its latest process has logged."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    async def is_ready(self):
        status, page = await self._get("healthz" if self.kind == BROKER else "readyz")
        # A 2.10 broker can go on missing a consumer that was deleted while it was away, and serves all the same.
        return status == HTTPStatus.OK or (self.kind == BROKER and "consumer not found" in page)

    async def partitions(self):
        lines = (await self._get("metrics"))[1].splitlines()
        owned = "\n".join(line for line in lines if line.startswith("retinue_partitions_owned"))
        return sum(sample.value for family in text_string_to_metric_families(owned) for sample in family.samples)

    async def _get(self, path):
        """The status and the page. With no answer, the status is 0."""

        def get():
            try:
                page = _DIRECT.open(f"http://{HOST}:{self._http_port}/{path}", timeout=2)
            except urllib.error.HTTPError as refusal:
                page = refusal
            with page:
                return page.status, page.read().decode()

        try:
            return await asyncio.to_thread(get)
        except (OSError, http.client.HTTPException):
            return 0, ""


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, binary):
        super().__init__()
        self.binary = binary
        self.folder, self.ledger = folder, folder / "ledger.jsonl"
        self.zones = folder / "zones"
        self.members, self.links = [], []

    def __enter__(self):
        self.ledger.touch()
        self.callback(self._reap)
        self._group = self.enter_context(tethered_group())
        ports, password = [self._port() for _ in range(3)], secrets.token_urlsafe()
        self.urls = [f"nats://{HOST}:{port}" for port in ports]
        self.settings = Settings(nats_url=",".join(self.urls), nats_user=SERVICE_USER, nats_password=password)
        self._add_brokers(ports)
        for service in SERVICES:
            for number in (1, 2):
                self._add_service(service, self.folder / f"{service}-{number}", ports)
        return self

    def of_kind(self, kind):
        return [member for member in self.members if member.kind == kind]

    def links_of(self, member):
        return [link for link in self.links if member.name in (link.caller, link.callee)]

    def _link(self, caller, broker_number, port):
        """The address at which `caller` reaches that port of a broker."""
        self.links.append(link := Link(caller, f"{BROKER}-{broker_number}", Proxy(port, self._port())))
        return f"{HOST}:{link.proxy.port}"

    def _port(self):
        """It stays claimed while its process is down, so nothing else can come to listen there."""
        return self.enter_context(claim_port(HOST, 0, ""))

    def _add_brokers(self, ports):
        routes = [self._port() for _ in ports]
        for number, (port, route) in enumerate(zip(ports, routes, strict=True), 1):
            folder, http_port = self.folder / f"{BROKER}-{number}", self._port()
            command = [self.binary.path, "--config", "nats.conf"]
            self.members.append(Member(BROKER, folder, self._group, command, None, http_port))
            alone = broker_config(
                name=folder.name,
                port=port,
                namespace=DEFAULT_NAMESPACE,
                password=self.settings.nats_password,
                fsync=self.binary.can_fsync,
                store_bytes=STORE_BYTES,
            )
            peers = [self._link(folder.name, n, other) for n, other in enumerate(routes, 1) if n != number]
            cluster = {
                "name": "chaos",
                "listen": f"{HOST}:{route}",
                "routes": [f"nats-route://{peer}" for peer in peers],
                # Nobody may learn an address that goes round the links. Nothing listens on the one advertised.
                "no_advertise": True,
                "advertise": f"{HOST}:{self._port()}",
            }
            joined = f'http: "{HOST}:{http_port}"\ncluster: {json.dumps(cluster, indent=2)}\n'
            (folder / "nats.conf").write_bytes(alone + joined.encode())

    def _add_service(self, service, folder, broker_ports):
        port = self._port()
        urls = [f"nats://{self._link(folder.name, number, each)}" for number, each in enumerate(broker_ports, 1)]
        settings = {field: getattr(self.settings, field) for field in ("nats_user", "nats_password")}
        settings |= {"nats_url": ",".join(urls), "instance": folder.name}
        settings |= {"data": folder, "project": PROJECT, "metrics_port": port}
        env = os.environ | {variable(field): str(value) for field, value in settings.items()}
        env |= {"LEDGER": str(self.ledger), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONTZPATH": str(self.zones)}
        command = [sys.executable, "-P", "-m", "retinue_cli", "serve", service]
        self.members.append(Member(service, folder, self._group, command, env, port))

    def _reap(self):
        for member in self.members:
            if member.process:
                member.process.wait()
