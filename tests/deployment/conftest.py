from pathlib import Path

import pytest

from deployment.brokers import Broker
from deployment.composed import Composed
from retinue_cli.broker.search import find_broker
from retinue_core.config.settings import Settings

PROJECT = Path(__file__).parents[1] / "system" / "project"


@pytest.fixture(scope="session")
def binary():
    return find_broker(fetch=Settings.load().fetch_broker)


@pytest.fixture(scope="session")
def composed(binary, tmp_path_factory):
    """What compose.yaml describes, as plain processes."""
    with Composed(binary, PROJECT, tmp_path_factory.mktemp("composed")) as running:
        yield running


@pytest.fixture
def start_broker(binary, tmp_path):
    started = []

    def start(config):
        started.append(Broker(binary, tmp_path / f"broker{len(started)}", config))
        return started[-1].start()

    yield start
    for broker in started:
        broker.stop()
