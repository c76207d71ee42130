import pytest

from tests.frontends.device import ReferenceDevice
from tilewright.frontends.triton.session import launching_on


@pytest.fixture
def device():
    with launching_on(device := ReferenceDevice()):
        yield device
