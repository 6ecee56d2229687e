import pytest

from tests.support.sites import Plant
from tests.support.world import made_up_world


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.setattr("edgefl.strategies.ridge.strategy._SHORTEST_WAIT", 0)
    with made_up_world() as world:
        yield Plant(tmp_path, world)
