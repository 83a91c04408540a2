"""The command line itself, and the three places that describe it."""

import re
import shutil
import subprocess

import pytest
from invocations import names, put
from payloads import f32
from safetensors_files import write_safetensors

COMMON = {"--quiet", "--help"}


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


@pytest.fixture(scope="module")
def helps(cli):
    """Each command's help, in the order of the overview."""
    listing = cli("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    return {name: cli("help", name).stdout.decode() for name in re.findall(r"^  (\w+)", listing, re.M)}


@pytest.fixture(scope="module")
def surface(helps):
    """Each command's synopsis without options, and the options that it takes."""
    return {
        re.match(r"Usage: (tsrdb \w+(?: \[?[A-Z_]+[].]*)+?) (?:-|\[OPTIONS)", text)[1]: set(
            re.findall(r"^  (?:-\w,|   ) (--[a-z-]+)", text, re.M)
        )
        - COMMON
        for text in helps.values()
    }


def test_the_manual_names_the_same_commands_and_options_as_help(repository, surface):
    text = (repository / "docs/cli.md").read_text()
    sections = re.findall(r"^### `(.*?)`\n(.*?)(?=^##|^```)", text, re.M | re.S)
    assert {synopsis: options_in(body) for synopsis, body in sections} == surface
    assert options_in(text) == set().union(*surface.values(), COMMON, {"--version", "--name"})


def test_the_man_page_names_the_same_commands_and_options_as_help(repository, surface):
    text = (repository / "tools/cli/tsrdb.1").read_text().replace("\\-", "-")
    sections = re.findall(r"^\.SS (.*?)\n(.*?)(?=^\.S[SH])", text, re.M | re.S)
    assert {synopsis: options_in(body) for synopsis, body in sections} == surface
    assert options_in("\n".join(re.findall(r"^\.TP\n(.*)", text, re.M))) == set().union(*surface.values(), COMMON)


def test_every_example_in_help_runs(cli, helps, tmp_path):
    matrix = ("F32", [2, 32], f32(*range(64)))
    tensors = dict.fromkeys(["wte.weight", "wpe.weight", "h.0.attn.bias", "h.1.attn.bias"], matrix)
    start = tmp_path / "start"
    (start / "gpt2").mkdir(parents=True)
    for name in ["model.safetensors", "checkpoint.pt", "gpt2/model.safetensors"]:
        model = write_safetensors(start / name, tensors)
    for path, collection in [("model", "main"), ("model", "backup"), ("model", "int8"), ("run", "step-100")]:
        cli("import", start / f"{path}.tsr", model, "-c", collection)
    cli("import", start / "serving.tsr", model)
    for command, text in helps.items():
        folder = shutil.copytree(start, tmp_path / command)
        examples = text.split("Examples:\n")[1]
        assert "tsrdb" in examples
        script = f'tsrdb() {{ "$0" "$@"; }}\n{examples}'
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script, cli.path], cwd=folder, capture_output=True)
        assert done.returncode == 0, (examples, done.stderr)


def test_help_needs_no_arguments_and_fits_a_terminal(cli, helps):
    for name, text in helps.items():
        assert cli(name, "--help").stdout.decode() == text
        assert max(map(len, text.splitlines())) <= 80, name


def test_version_is_the_header_s(cli, repository):
    version = re.search(r'TSR_VERSION "(.*)"', (repository / "include/tsrdb.h").read_text())[1]
    assert cli("--version").stdout.decode() == f"tsrdb {version}\n"


def test_options_may_stand_anywhere_in_any_spelling(cli, new_store):
    cli("put", "--dtype=u8", new_store, "-cother", "a", "--shape", "1", input=b"x", env={"POSIXLY_CORRECT": "1"})
    assert cli("cat", "--collection=other", new_store, "a", "--slice", "-1").stdout == b"x"


def test_a_name_may_look_like_an_option_after_two_dashes(cli, new_store):
    put(cli, new_store, "--help", b"x")
    assert names(cli, new_store) == ["--help"]
    assert cli("cat", new_store, "--", "--help").stdout == b"x"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "missing COMMAND"),
        ("imprt S F", "did you mean 'import'"),
        ("list S", "did you mean 'ls'"),
        ("help verfy", "did you mean 'verify'"),
        ("ls", "missing STORE"),
        ("import S", "missing FILE"),
        ("ls S a b", "unexpected argument 'b'"),
        ("ls S --jsno", "did you mean '--json'"),
        ("ls S --json=yes", "takes no value"),
        ("ls S --replace", "ls has no option '--replace'"),
        ("ls S -c", "needs a value"),
        ("drop S -c a -c b", "given twice"),
        ("drop S", "missing --collection"),
        ("prune S * --keep-last -1", "from 0 up"),
        ("prune S * --keep-last 99999999999999999999", "whole number"),
        ("put S a --dtype f32", "missing --shape"),
        ("put S a --dtype float32 --shape 1", "did you mean 'f32'"),
        ("put S a --dtype bfloat16 --shape 1", "did you mean 'bf16'"),
        ("put S a --dtype F8_E4M3 --shape 1", "did you mean 'f8_e4m3fn'"),
        ("put S a --dtype u8 --shape 2,-3", "not '2,-3'"),
        ("put S a --dtype u8 --shape 2,,3", "not '2,,3'"),
        ("put S a --dtype u8 --shape 0 --collection=", "1 to 510 bytes"),
        ("import S F --cast i8", "f64, f32, f16 or bf16"),
        ("import S F --format safetensor", "did you mean 'safetensors'"),
        ("export S - --format safetensors", "not standard output"),
        ("export S F --shard-size 5X", "such as 500MB"),
        ("quantize S --to q --scheme int8-symetric", "did you mean 'int8-symmetric'"),
        ("quantize S --to q --scheme int8-affine --group 0", "from 1 up"),
        ("meta S --set key", "KEY=VALUE"),
        ("meta S --set key=128 --type i8", "not a value of type i8"),
        ("meta S --set key=-1 --type u64", "not a value of type u64"),
        ("meta S --set key=1e99 --type f32", "not a value of type f32"),
        ("meta S --set key={ --type json", "not JSON"),
    ],
)
def test_wrong_usage_exits_with_2_says_why_and_creates_nothing(cli, tmp_path, line, complaint):
    done = cli(*line.split(), status=2, cwd=tmp_path)
    assert complaint in done.stderr
    assert done.stdout == b""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["cat", "layer.wieght"], "did you mean 'layer.weight'"),
        (["show", "bias"], "did you mean 'layer.bias'"),
        (["rm", "Step"], "did you mean 'step'"),
        (["mv", "model.layer.bias", "b"], "did you mean 'layer.bias'"),
        (["ls", "-c", "mian"], "did you mean 'main'"),
        (["drop", "-c", "maim"], "did you mean 'main'"),
        (["verify", "-c", "elsewhere"], "the store has 'main'"),
        (["meta", "--get", "fromat"], "did you mean 'format'"),
    ],
)
def test_a_nearly_right_name_gets_a_suggestion(cli, store, args, hint):
    assert hint in cli(args[0], store, *args[1:], status=1).stderr


def test_a_far_name_gets_no_suggestion(cli, store):
    assert "did you mean" not in cli("cat", store, "embeddings", status=1).stderr
