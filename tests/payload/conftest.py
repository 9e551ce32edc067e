import pytest

from payload.support import Suite


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)
