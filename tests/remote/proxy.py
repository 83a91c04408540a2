"""A server that misbehaves on demand, in front of a real one or on its own."""

import contextlib
import re
import select
import socket
import ssl
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from remote.servers import ask


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) == size:
            self.server.dispatch(self)

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def log_message(self, *arguments):
        pass

    def fetch(self):
        """The status, headers and body that the real server answers with."""
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        return ask(self.server.upstream, self.command, self.path, self.body, headers)

    def reply(self, status, headers=None, body=b"", sent=None):
        """Announces all of `body`, but sends only its first `sent` bytes. A header whose value is None is left out."""
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None and name not in ("Connection", "Transfer-Encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])


# ---- What may be done with a request


def forward(request):
    request.reply(*request.fetch())


def drop(request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.close_connection = True


def stall(request):
    """Says nothing until the client hangs up."""
    select.select([request.connection], [], [], 120)
    request.close_connection = True


def cut(request):
    status, headers, body = request.fetch()
    request.reply(status, headers, body, sent=len(body) // 2)
    request.close_connection = True


def stall_midway(request):
    cut(request)
    stall(request)


def corrupt(request):
    status, headers, body = request.fetch()
    request.reply(status, headers, flip_bit(body))


def corrupt_upload(request):
    request.body = flip_bit(request.body)
    forward(request)


def lose_reply(request):
    request.fetch()
    drop(request)


def answer(status, body=b"", **headers):
    return lambda request: request.reply(status, {name.replace("_", "-"): headers[name] for name in headers}, body)


def s3_error(status, code, more="", **headers):
    return answer(status, f'<?xml version="1.0"?><Error><Code>{code}</Code>{more}</Error>'.encode(), **headers)


def flip_bit(data):
    middle = len(data) // 2
    return data and data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]


class Gate:
    """Holds requests until it is opened, and then does `action` with them."""

    def __init__(self, action=forward):
        self.action, self.reached, self.opened = action, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        self.opened.wait(120)
        self.action(request)

    def wait(self):
        assert self.reached.wait(120), "no request reached the gate"


@dataclass
class Rule:
    pattern: str
    action: object
    times: float
    skip: int
    hits: int = 0


@dataclass
class Seen:
    line: str  # As "GET /path?query".
    headers: object
    size: int
    connection: object


class Proxy(ThreadingHTTPServer):
    """Forwards to the port `upstream`, except where a rule says otherwise. `tls` is a certificate with its key."""

    request_queue_size = 128

    def __init__(self, upstream=None, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.upstream, self.rules, self.seen, self.lock = upstream, [], [], threading.Lock()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, *arguments):
        with contextlib.suppress(OSError):  # Clients hang up.
            super().finish_request(*arguments)

    def on(self, pattern, action, times=float("inf"), skip=0):
        """Has `action` take requests whose line matches, after the first `skip`. The earliest rule has first pick."""
        self.rules.append(Rule(pattern, action, times, skip))
        return self.rules[-1]

    def dispatch(self, request):
        line, action = f"{request.command} {request.path}", forward
        with self.lock:
            self.seen.append(Seen(line, request.headers, len(request.body), request.client_address))
            for rule in self.rules:
                if rule.hits < rule.times and re.search(rule.pattern, line):
                    if rule.skip == 0:
                        rule.hits += 1
                        action = rule.action
                        break
                    rule.skip -= 1
        action(request)

    def requests(self, pattern=""):
        return [seen for seen in self.seen if re.search(pattern, seen.line)]
