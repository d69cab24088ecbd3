import pytest

from tests.peers.certificate import make_credentials
from tests.peers.namespace import Namespace, why_unavailable


@pytest.fixture
def namespace():
    """The test itself runs inside it, so its own sockets are private too."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Namespace() as private, private.entered():
        yield private


@pytest.fixture
def credentials(tmp_path):
    return make_credentials(tmp_path)
