"""Servers on loopback, and a slow link to put in front of one."""

import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

from .programs import command_line, execute

HOST = "127.0.0.1"
BUCKET, REGION, ACCESS_KEY, SECRET_KEY = "bench", "us-east-1", "bench", "benchsecret"


def address(port: int) -> str:
    return f"http://{HOST}:{port}"


def curl(*args: object) -> None:
    """Signs every request for the MinIO below. nginx ignores that."""
    signing = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{ACCESS_KEY}:{SECRET_KEY}"]
    execute(command_line("curl", "-qfsS", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", *args))


def use_s3_at(port: int) -> None:
    """For the programs that this process starts, in place of the user's own account and proxy."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=ACCESS_KEY, AWS_SECRET_ACCESS_KEY=SECRET_KEY, AWS_REGION=REGION)
    os.environ.update(AWS_ENDPOINT_URL=address(port), AWS_CONFIG_FILE=os.devnull)


@contextmanager
def running(argv: Sequence[str], environment: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(argv, env={**os.environ, **(environment or {})}, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _when_ready(*request: object) -> None:
    curl("--noproxy", HOST, "--retry", 60, "--retry-delay", 1, "--retry-all-errors", *request)


@contextmanager
def minio(directory: Path) -> Iterator[int]:
    """Gives the port of an S3 server with one bucket."""
    port = _free_port()
    settings = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    options = ["--quiet", "--address", f"{HOST}:{port}", "--certs-dir", directory / "certs"]
    with running(command_line("minio", "server", directory / "data", *options), settings):
        _when_ready("-X", "PUT", f"{address(port)}/{BUCKET}")
        yield port


@contextmanager
def nginx(root: Path) -> Iterator[int]:
    """Gives the port of a static server of `root`, in which it keeps its own files too."""
    port = _free_port()
    temporaries = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (root / "nginx.conf").write_text(
        "user root; daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}"
        f"http {{ {temporaries} access_log off; sendfile on; server {{ listen {HOST}:{port}; root .; }} }}"
    )
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with running(command_line(program, "-p", root, "-c", "nginx.conf", "-e", "stderr")):
        _when_ready(f"{address(port)}/nginx.conf")
        yield port


class Pace:
    """A rate that threads share. Time left unused is not saved up, beyond what a sleep may overshoot."""

    SLACK = 0.002

    def __init__(self, bytes_a_second: float) -> None:
        self._rate, self._due, self._lock = bytes_a_second, 0.0, threading.Lock()

    def delay(self, count: int, now: float) -> float:
        """The seconds until `count` more bytes have passed."""
        with self._lock:
            self._due = max(self._due, now - self.SLACK) + count / self._rate
            return max(self._due - now, 0)


def _relay(source: socket.socket, sink: socket.socket, pace: Pace) -> None:
    buffer = memoryview(bytearray(1 << 18))
    with suppress(OSError):  # Either end may hang up.
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while count := source.recv_into(buffer):
            time.sleep(pace.delay(count, time.monotonic()))
            sink.sendall(buffer[:count])
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def link(port: int, bytes_a_second: float) -> Iterator[int]:
    """Gives a port that leads to `port`. All connections together get that rate in each direction."""
    up, down = Pace(bytes_a_second), Pace(bytes_a_second)

    class Connection(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((HOST, port)) as server:
                replies = threading.Thread(target=_relay, args=(server, self.request, down))
                replies.start()
                _relay(self.request, server, up)
                replies.join()

    class Listener(ThreadingTCPServer):
        request_queue_size = 128  # A connection that finds the queue full waits a second.

    with Listener((HOST, 0), Connection) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,)).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()
