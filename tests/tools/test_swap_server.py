"""The example server answers from one generation at a time while its weights are swapped."""

import json
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

SWAPS = 20


def commit_weights(cli, folder, generation):
    entry = {"dtype": "F32", "shape": []}
    header = json.dumps({"weight": entry | {"data_offsets": [0, 4]}, "bias": entry | {"data_offsets": [4, 8]}}).encode()
    weights = folder / "weights.safetensors"
    weights.write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2f", generation, generation))
    cli("import", folder / "s.tsr", weights)


def ask(address):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(60)
        client.connect(str(address))
        client.sendall(b"1000")
        answer, generation = client.makefile().read().split()
    assert float(answer) == 1001 * int(generation)
    return int(generation)


def ask_until_the_last_swap(address):
    deadline = time.monotonic() + 120
    while ask(address) < SWAPS:
        assert time.monotonic() < deadline


def wait_until_listening(server, address):
    while True:
        try:
            return ask(address)
        except (FileNotFoundError, ConnectionRefusedError):
            assert server.poll() is None
            time.sleep(0.01)


def test_no_answer_mixes_generations(cli, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swap")  # A socket's path must be short.
    commit_weights(cli, folder, 1)
    with subprocess.Popen([build / "tests/bin/swap_server", folder / "s.tsr", folder / "socket", "3"]) as server:
        try:
            assert wait_until_listening(server, folder / "socket") == 1
            with ThreadPoolExecutor() as pool:
                clients = [pool.submit(ask_until_the_last_swap, folder / "socket") for _ in range(2)]
                for generation in range(2, SWAPS + 1):
                    commit_weights(cli, folder, generation)
                    assert ask(folder / "socket") == generation
                for client in clients:
                    client.result()
        finally:
            server.terminate()
