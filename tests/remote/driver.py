"""The functions of lib/remote/transport/transport.h, through transport_driver.c."""

import json
import subprocess
from types import SimpleNamespace

import pytest


class Failure(Exception):
    """Reads "STATUS: MESSAGE"."""


def fails(status, words=""):
    return pytest.raises(Failure, match=f"^{status}: .*{words}")


class Transport:
    def __init__(self, program, file, url, timeout=60, attempts=1):
        self.file = file
        argv = [program, url, str(int(timeout * 1000)), str(attempts)]
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def read_result(self):
        self.last = SimpleNamespace(**json.loads(self.process.stdout.readline()))
        if self.last.status != "ok":
            raise Failure(f"{self.last.status}: {self.last.message}")
        return self.last

    def call(self, verb, key, data=b"", **arguments):
        self.file.write_bytes(data)
        print(json.dumps({"verb": verb, "key": key, "file": str(self.file), **arguments}), file=self.process.stdin)
        self.process.stdin.flush()
        return self.read_result()

    def get(self, key, limit=1 << 30):
        self.call("get", key, limit=limit)
        return self.file.read_bytes()

    def get_range(self, key, begin=0, end=-1, useful_end=0):
        self.call("get_range", key, begin=begin, end=end, useful_end=useful_end)
        return self.file.read_bytes()[0 if self.last.from_start else begin :]

    def tag(self, key):
        self.get(key)
        return self.last.tag

    def size(self, key):
        return self.call("size", key).size

    def put(self, key, data):
        self.call("put", key, data)

    def replace(self, key, data, tag):
        self.call("put", key, data, tag=tag)

    def remove(self, key):
        self.call("remove", key)

    def list(self, folder):
        return sorted(map(tuple, self.call("list", folder).objects))
