"""Ways of running the command that several tests share."""

import os
import pty
import subprocess


def put(cli, store, name, payload, *options, dtype="u8", shape=None, **keywords):
    shape = len(payload) if shape is None else shape
    return cli("put", store, "--dtype", dtype, "--shape", shape, *options, "--", name, input=payload, **keywords)


def names(cli, store, *args):
    return [row["name"] for row in cli.json("ls", store, *args)]


def collections(cli, store):
    return [row["name"] for row in cli.json("collections", store)]


def on_terminal(cli, *args, stream):
    """Runs the command with stdout or stderr on a terminal. Returns the process and what the terminal was sent."""
    screen, device = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: device}
    process = subprocess.Popen([cli.path, *map(str, args)], env={**os.environ, "TERM": "xterm"}, **streams)
    os.close(device)
    shown = b""
    try:
        while piece := os.read(screen, 65536):
            shown += piece
    except OSError:  # How Linux says that the other end has closed.
        pass
    os.close(screen)
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(args, process.returncode, stdout, stderr), shown
