import pytest

from tests.benchmark.fake import small_split


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    return small_split(tmp_path_factory.mktemp("small"))
