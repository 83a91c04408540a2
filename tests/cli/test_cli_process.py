"""Terminals, pipes, signals and full disks."""

import fcntl
import os
import pty
import re
import resource
import signal
import subprocess
import termios
import time

import pytest
from invocations import names, on_terminal, put
from payloads import noise
from safetensors_files import write_safetensors
from store_files import files_of

MIB = 1 << 20
ODD_NAME = 'a\x1b[31m\n\t"\\\x7f\x9b\u202eé'
SHOWN_NAME = 'a\\x1b[31m\\n\\t"\\\\x7f\\u009b\\u202eé'


def test_control_characters_are_escaped_everywhere(cli, store, model):
    put(cli, store, ODD_NAME, b"x")
    cli("meta", store, "--set", f"{ODD_NAME}={ODD_NAME}")
    cli("cp", store, store, "--to", ODD_NAME)
    assert ODD_NAME in names(cli, store)
    assert cli.json("meta", store)[ODD_NAME]["value"] == ODD_NAME
    lines = [("ls", store), ("show", store, ODD_NAME), ("meta", store), ("collections", store), ("diff", model, store)]
    texts = [cli(*args).stdout.decode() for args in lines]
    texts += [cli("cat", store, ODD_NAME + "x", status=1).stderr, cli(ODD_NAME, status=2).stderr]
    texts += [on_terminal(cli, "meta", store, "--get", ODD_NAME, stream="stdout")[1].decode()]
    assert all(SHOWN_NAME in text for text in texts)
    texts += [cli(*args, "--json").stdout.decode() for args in lines]
    assert not re.search("[\x1b\t\x7f\x9b\u202e]", "".join(texts))


def test_text_that_is_not_utf8_still_gives_valid_json(cli, store):
    text = b"\xff\xc0\x80\xed\xa0\x80z\xe2\x82"
    cli("meta", store, "--set", "key=" + os.fsdecode(text))
    assert cli.json("meta", store, "--get", "key")["value"] == "\ufffd" * 6 + "z" + "\ufffd" * 2
    assert cli("meta", store, "--get", "key").stdout == text + b"\n"
    assert b"\\xff\\xc0\\x80" in cli("meta", store).stdout


def test_cat_sends_bytes_to_a_terminal_only_by_force(cli, new_store):
    put(cli, new_store, "t", b"hello")
    done, shown = on_terminal(cli, "cat", new_store, "t", stream="stdout")
    assert (done.returncode, shown) == (1, b"")
    assert b"tsrdb show" in done.stderr
    assert on_terminal(cli, "cat", new_store, "t", "--force", stream="stdout")[1] == b"hello"


@pytest.fixture
def big_model(tmp_path):
    return write_safetensors(tmp_path / "big.safetensors", {"big": ("U8", [8 * MIB], noise(8 * MIB, 1))})


def test_progress_is_drawn_only_on_a_terminal_and_then_erased(cli, new_store, big_model):
    done, shown = on_terminal(cli, "import", new_store, big_model, stream="stderr")
    assert (done.returncode, done.stdout) == (0, b"")
    assert re.search(rb"\rimporting \[[# ]+\] +\d+% .* of 8.0 MiB, [\d.]+ \w+/s\x1b\[K\r\x1b\[Kimported", shown)
    assert on_terminal(cli, "import", new_store, big_model, "-q", stream="stderr")[1] == b""
    assert re.fullmatch(r"imported [ -~]*\n", cli("import", new_store, big_model).stderr)


@pytest.mark.parametrize("args", [("cat", "step"), ("ls",), ("ls", "--json"), ("show", "step"), ("info",)])
def test_a_full_stdout_fails_and_a_closed_pipe_is_quiet(cli, store, args):
    argv = [cli.path, args[0], store, *args[1:]]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1
    assert b"No space left" in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_closed_descriptors_do_not_become_the_store_s(cli, new_store, model):
    cli("import", new_store, model, model, preexec_fn=lambda: os.closerange(0, 3))
    cli("verify", new_store)
    assert "standard output" in cli("ls", new_store, status=1, preexec_fn=lambda: os.close(1)).stderr


def test_a_failed_write_leaves_no_half_file(cli, store, big_model, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    before = files_of(store)
    assert "File too large" in cli("import", store, big_model, status=1, preexec_fn=limit).stderr
    assert files_of(store) == before
    cli("import", store, big_model)
    before = set(tmp_path.iterdir())
    assert "File too large" in cli("export", store, tmp_path / "out.safetensors", status=1, preexec_fn=limit).stderr
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("sent", [MIB, 9 * MIB])
def test_a_signal_while_put_waits_leaves_the_store_as_it_was(cli, store, number, sent):
    before = files_of(store)
    argv = [cli.path, "put", store, "step", "--dtype", "u8", "--shape", str(16 * MIB)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as process:
        process.stdin.write(noise(sent, 1))  # More than a pipe holds, so the command is reading by now.
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(60) == -number
    assert files_of(store) == before


def interrupt_midway(cli, *args):
    """Stops the terminal's output, as Ctrl-S does, so that the command waits in its first progress bar for Ctrl-C."""
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TCXONC, termios.TCOOFF)
    with subprocess.Popen([cli.path, *args], stderr=device, env={**os.environ, "TERM": "xterm"}) as process:
        while process.poll() is None and not catches_sigint(process.pid):
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        fcntl.ioctl(device, termios.TCXONC, termios.TCOON)
    os.close(screen)
    os.close(device)
    assert process.returncode == -signal.SIGINT


def catches_sigint(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"SigCgt:\s*(\w+)", status.read())[1], 16) >> (signal.SIGINT - 1) & 1


def test_ctrl_c_leaves_no_trace_of_an_import_or_an_export(cli, store, big_model, tmp_path):
    before = files_of(store)
    interrupt_midway(cli, "import", store, big_model)
    assert files_of(store) == before
    cli("import", store, big_model)
    before = set(tmp_path.iterdir())
    interrupt_midway(cli, "export", store, tmp_path / "out.safetensors")
    assert set(tmp_path.iterdir()) == before
