import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from remote import servers
from remote.driver import Transport
from remote.proxy import Proxy


@pytest.fixture(autouse=True)
def isolated(without_aws):
    """No test here sees the developer's own credentials."""


@pytest.fixture
def stack():
    with contextlib.ExitStack() as entered:
        yield entered


@pytest.fixture
def connect(build, tmp_path, stack):
    """connect(url, timeout=SECONDS, attempts=N) opens a transport, in the environment as it then is."""

    def open_transport(url, **options):
        transport = Transport(build / "tests/bin/transport_driver", tmp_path / "passage", url, **options)
        stack.callback(transport.close)
        transport.read_result()
        return transport

    return open_transport


@pytest.fixture
def new_proxy(stack):
    return lambda upstream=None, tls=None: stack.enter_context(Proxy(upstream, tls))


@pytest.fixture
def proxy(s3, minio, new_proxy, monkeypatch):
    """Stands between the `s3` URL and MinIO."""
    between = new_proxy(minio.port)
    monkeypatch.setenv("AWS_ENDPOINT_URL", between.url)
    return between


@pytest.fixture(scope="session")
def web_servers(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("web"), tmp_path_factory.mktemp("web-servers")
    with servers.nginx(root, home) as nginx, servers.python_server(root, home) as python:
        yield root, {"nginx": nginx, "python": python}


@pytest.fixture
def site(web_servers):
    """An empty `folder`, which each of the `ports` serves as `path`."""
    root, ports = web_servers
    folder = Path(tempfile.mkdtemp(dir=root))
    path = f"/{folder.name}"
    return SimpleNamespace(
        folder=folder, path=path, ports=ports, url=lambda server: f"http://127.0.0.1:{ports[server]}{path}"
    )
