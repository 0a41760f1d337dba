import pytest

from harness.releases import RELEASES, unpack_release


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The environment settings under which `Service` and `run` use a release's code."""
    return unpack_release(request.param, tmp_path_factory.mktemp(request.param))
