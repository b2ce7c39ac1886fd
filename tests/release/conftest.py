import pytest

from release.fleet import released_source


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return released_source(tmp_path_factory.mktemp("released"))
