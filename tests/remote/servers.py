"""Other people's servers, on loopback: MinIO, nginx and Python's own."""

import contextlib
import hashlib
import hmac
import http.client
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from urllib.parse import quote


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def ask(port, method, target, body=b"", headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request(method, target, body or None, headers or {})
        reply = connection.getresponse()
        return reply.status, dict(reply.getheaders()), reply.read()


def find_program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"there is no {name} on the PATH: tools/dev test --all installs it"
    return found


@contextlib.contextmanager
def running(argv, port, log, probe="/", **variables):
    """Runs a server while the block lasts, which starts once `probe` is answered with anything but 503."""

    def is_ready():
        assert process.poll() is None, f"{argv[0]} ended:\n{log.read_text()}"
        with contextlib.suppress(OSError):
            return ask(port, "GET", probe)[0] != 503

    environment = {"PATH": os.environ["PATH"], "HOME": str(log.parent), **variables}
    with log.open("w") as output:
        process = subprocess.Popen([str(arg) for arg in argv], env=environment, stdout=output, stderr=output)
    try:
        wait_until(is_ready, f"{argv[0]} answers")
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def python_server(root, home):
    """Serves `root`, ignoring Range. Gives the port."""
    port = free_port()
    argv = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", root, port]
    with running(argv, port, home / "http.server.log"):
        yield port


@contextlib.contextmanager
def nginx(root, home):
    """Serves `root`, honouring Range. Gives the port."""
    port = free_port()
    scratch = "".join(f"{kind}_temp_path {home};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (home / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root; pid {home}/nginx.pid; error_log stderr;
        events {{}}
        http {{ access_log off; {scratch} server {{ listen 127.0.0.1:{port}; root {root}; }} }}
    """)
    with running([find_program("nginx"), "-c", home / "nginx.conf"], port, home / "nginx.log"):
        yield port


class Minio:
    """A server with one bucket, and a client for it that shares nothing with the one under test."""

    key_id, secret, region, bucket = "KEYID7QX4TEST", "s3cr3t/of+the:tests", "eu-west-3", "models"

    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        self.variables = {
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": self.region,
            "AWS_ENDPOINT_URL": self.endpoint,
        }

    @classmethod
    @contextlib.contextmanager
    def start(cls, home):
        self = cls(free_port())
        argv = [find_program("minio"), "server", home / "data", "--address", f"127.0.0.1:{self.port}"]
        variables = {"MINIO_ROOT_USER": cls.key_id, "MINIO_ROOT_PASSWORD": cls.secret, "MINIO_SITE_REGION": cls.region}
        variables |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        argv += ["--certs-dir", home / "certs"]
        with running(argv, self.port, home / "minio.log", "/minio/health/cluster", **variables):
            self.request("PUT", f"/{cls.bucket}")
            yield self
        shutil.rmtree(home / "data")

    def request(self, method, path, query="", body=b"", service="s3", **headers):
        """Signs as AWS's "Create a signed request" says. `query` is already sorted and encoded."""
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers |= {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
        names, scope = ";".join(sorted(headers)), f"{now[:8]}/{self.region}/{service}/aws4_request"
        lines = [
            method,
            quote(path),
            query,
            *(f"{name}:{headers[name]}" for name in sorted(headers)),
            "",
            names,
            digest,
        ]
        statement = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n" + hashlib.sha256("\n".join(lines).encode()).hexdigest()
        key = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), statement]:
            key = hmac.digest(key, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        )
        status, _, reply = ask(self.port, method, quote(path) + (query and f"?{query}"), body, headers)
        assert status < 300, reply
        return reply

    def keys(self, prefix):
        page = self.request("GET", f"/{self.bucket}", f"list-type=2&prefix={quote(prefix, safe='')}").decode()
        assert "<IsTruncated>false" in page
        return [key.removeprefix(prefix) for key in re.findall("<Key>(.*?)</Key>", page)]

    def temporary_credentials(self):
        form = {"content-type": "application/x-www-form-urlencoded"}
        reply = self.request("POST", "/", body=b"Action=AssumeRole&Version=2011-06-15", service="sts", **form).decode()
        return {
            name: re.search(f"<{name}>(.*?)<", reply)[1] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
        }
