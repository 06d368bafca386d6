import json
import os
import uuid
from contextlib import ExitStack

import pytest

from interop.protocols.site import Site


def site_named(name):
    return Site(**json.loads(os.environ[f"{name.upper()}_SITE"]))


@pytest.fixture(params=["arneb", "rabbitmq"])
def site(request):
    return site_named(request.param)


@pytest.fixture
def arneb():
    return site_named("arneb")


@pytest.fixture
def rabbitmq():
    return site_named("rabbitmq")


@pytest.fixture
def name():
    """For a queue, a topic or a client, which no other test has."""
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack
