import pytest

from tests.support.toy import Toy


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)
