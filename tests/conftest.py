"""Fixtures for every pytest suite. TSRDB_BUILD names the build under test; the default is build/ in the checkout."""

import json
import os
import re
import signal
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from remote.servers import Minio

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TSRDB_BUILD") or REPOSITORY / "build").resolve()

# These need llama.cpp and vLLM, so they run only when named, as by tools/dev llama and tools/dev vllm.
collect_ignore = ["llama", "vllm_plugin"]


class Command:
    """Runs the tsrdb command. Arguments may be paths or numbers."""

    path = BUILD / "bin" / "tsrdb"

    def __call__(self, *args, status=0, input=b"", **options):
        """Returns the finished process, with stdout as bytes and stderr as text. status=None accepts any status."""
        argv = [str(arg) for arg in (self.path, *args)]
        done = subprocess.run(argv, input=input, capture_output=True, check=False, **{"timeout": 300, **options})
        done.stderr = done.stderr.decode(errors="replace")
        assert status in (None, done.returncode), f"{argv[1:]} gave {done.returncode}, not {status}:\n{done.stderr}"
        return done

    def json(self, *args, **options):
        """The parsed output of the command run with --json."""
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def cli():
    """cli("cat", store, "bias").stdout, cli("rm", store, "absent", status=1).stderr, cli.json("ls", store)"""
    assert Command.path.exists(), f"{Command.path} is not built: run tools/dev test, or set TSRDB_BUILD"
    return Command()


@pytest.fixture(scope="session")
def readme_block():
    """readme_block("c") is the README's first code block in that language."""

    def find(language):
        block = re.search(rf"^```{language}\n(.*?)^```", (REPOSITORY / "README.md").read_text(), re.DOTALL | re.M)
        assert block, f"README.md has no {language} block"
        return block[1]

    return find


@pytest.fixture
def without_aws(monkeypatch, tmp_path):
    """Takes the developer's credentials, proxies and authorities away, and points S3 at a port that cannot be open."""
    for name in list(os.environ):
        if re.match(r"AWS_|SSL_CERT_|CURL_CA_|\w+_proxy$", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:0")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio.start(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio, without_aws, monkeypatch):
    """The URL of an unused prefix in a real MinIO, for which the environment is set."""
    for name, value in minio.variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{minio.bucket}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Self-signed, each with its key: `right` and `rival` for 127.0.0.1, and `misnamed` for another host."""
    folder, made = tmp_path_factory.mktemp("tls"), {}
    for name, host in [("right", "IP:127.0.0.1"), ("rival", "IP:127.0.0.1"), ("misnamed", "DNS:other.invalid")]:
        made[name] = os.fspath(folder / f"{name}.pem")
        argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        argv += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={host}", "-keyout", "-"]
        Path(made[name]).write_bytes(subprocess.run(argv, capture_output=True, check=True).stdout)
    return SimpleNamespace(**made)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heeded():
    """A shell's background job starts with SIGINT ignored, and so would every process that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
