import pytest

from release.pins import PINS


@pytest.mark.xdist_group("agents_sdk")  # Where the SDK is imported anyway.
@pytest.mark.parametrize("file", PINS, ids=lambda file: file.stem)
def test_nothing_that_was_released_is_gone_and_nothing_is_added_by_accident(file):
    pinned, current = set(file.read_text().splitlines()), set(PINS[file]())
    assert not pinned - current, "A release promised these. Put them back."
    assert not current - pinned, "If these are meant to last, run `make pins`."
