"""Shard indexes, model directories and files that are not what their names say."""

import gzip
import json
import lzma
import struct

import pytest
from safetensors_files import write_safetensors

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 548105171\n"


def weights(path, **tensors):
    """Each tensor is a string, so that its payload says which file it came from."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_safetensors(path, {name: ("U8", [len(text)], text.encode()) for name, text in tensors.items()})


def index(path, metadata=None, **weight_map):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"metadata": {"total_size": 1, **(metadata or {})}, "weight_map": weight_map}, indent=2))
    return path


def gguf(path, text):
    table = struct.pack("<4sIQQQ1sIQIQ", b"GGUF", 3, 1, 0, 1, b"w", 1, len(text), 24, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table.ljust(64, b"\0") + text.encode())


@pytest.fixture
def imported(cli, new_store):
    """Imports, and gives every tensor's text and the remarks."""

    def run(*args, **options):
        remarks = cli("import", new_store, "--replace", *args, **options).stderr
        names = [row["name"] for row in cli.json("ls", new_store)]
        return {name: cli("cat", new_store, name).stdout.decode() for name in names}, remarks

    return run


@pytest.fixture
def refused(cli, new_store):
    def run(*args):
        message = cli("import", new_store, *args, status=1).stderr
        assert not new_store.exists()
        return message

    return run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a model").mkdir()
    return tmp_path / "a model"


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "pytorch_model.bin", "model.onnx", "blob"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\xef\xbb\xbf\n  <!doctype html><html><body>404</body></html>", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML page"),
        (b'{"error": "Invalid username or password."}', "Invalid username"),
        (b"Entry not found", "Entry not found"),
        (gzip.compress(b"weights", mtime=0), "with gzip"),
        (lzma.compress(b"weights"), "with xz"),
        (bytes(4096), "starts with zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_weights_is_named_for_what_it_is(refused, folder, name, content, cause):
    (folder / name).write_bytes(content)
    assert cause in refused(folder / name)


def test_content_decides_the_format_and_a_forced_one_is_checked(imported, refused, folder):
    path = weights(folder / "model.GGUF", w="x")
    assert "is safetensors, not gguf" in refused(path, "--format", "gguf")
    assert imported(path)[0] == {"w": "x"}


@pytest.mark.parametrize("size", [0x7B, 0x280, 0x3C, 0x4B50, 0x88B1F, 0xFEFF])
def test_a_header_size_that_looks_like_another_magic_is_still_safetensors(imported, folder, size):
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    (folder / "blob").write_bytes(struct.pack("<Q", size) + header.ljust(size) + b"x")
    assert imported(folder / "blob")[0] == {"w": "x"}


def test_a_pipe_is_read_like_a_file(imported, folder):
    assert imported("/dev/stdin", input=weights(folder / "m", w="piped").read_bytes())[0] == {"w": "piped"}


def test_the_later_of_two_inputs_wins_a_name_and_that_is_said(imported, folder):
    tensors, remarks = imported(weights(folder / "a", w="first", x="x"), weights(folder / "b", w="second"))
    assert tensors == {"w": "second", "x": "x"}
    assert f"'w' of {folder / 'b'} replaces the one of {folder / 'a'}" in remarks


def test_a_name_too_long_for_a_store_fails_unless_skipped(imported, refused, folder):
    path = weights(folder / "m", **{"n" * 511: "long", "n" * 510: "fits"})
    assert "longer than 510 bytes; --skip-unsupported" in refused(path)
    tensors, remarks = imported(path, "--skip-unsupported")
    assert list(tensors.values()) == ["fits"]
    assert "left out" in remarks


# ---- Shard indexes


def test_an_index_decides_between_shards_that_hold_one_name(imported, folder):
    weights(folder / "1", a="listed", b="stray")
    weights(folder / "sub" / "2", a="stray", b="listed", unlisted="kept")
    tensors, _ = imported(index(folder / "i.json", a="1", b="./sub/2"))
    assert tensors == {"a": "listed", "b": "listed", "unlisted": "kept"}


def test_an_index_saved_on_windows_is_read_with_its_metadata(cli, imported, new_store, folder):
    weights(folder / "1", a="x")
    path = index(folder / "i.json", {"author": "me"}, a="1")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert imported(path)[0] == {"a": "x"}
    assert cli("meta", new_store, "--get", "author").stdout == b"me\n"


def test_shards_named_beside_their_index_are_read_once(imported, folder):
    files = [weights(folder / "1", a="x"), weights(folder / "2", b="y"), index(folder / "i.json", a="1", b="2")]
    for order in (files, files[::-1]):
        tensors, remarks = imported(*order)
        assert tensors == {"a": "x", "b": "y"}
        assert "replaces" not in remarks


def test_every_missing_shard_is_named(refused, folder):
    weights(folder / "two", b="y")
    assert "2 of 3 shards are missing: one, three" in refused(index(folder / "i.json", a="one", b="two", c="three"))


def test_a_listed_tensor_that_no_shard_holds_is_refused_unless_left_out(imported, refused, folder):
    weights(folder / "1", a="x")
    path = index(folder / "model.safetensors.index.json", a="1", b="1")
    assert "lists tensor 'b' in 1, but no shard holds that; --skip-unsupported" in refused(path)
    assert "lists tensor 'b'" in refused(path, "--glob", "[ab]")
    assert "shards is missing: 2" in refused(index(folder / "i.json", a="1", b="2"), "--skip-unsupported")
    for arguments in ([path, "--skip-unsupported"], [folder, "--skip-unsupported"], [path, "--glob", "a"]):
        tensors, remarks = imported(*arguments)
        assert tensors == {"a": "x"}
        assert "lists 1 tensor that no shard holds: b" in remarks


@pytest.mark.parametrize(
    "present",
    [
        ["model.fp16.safetensors"],
        ["model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors"],
        ["consolidated.safetensors"],
        ["pytorch_model.bin"],
    ],
)
def test_an_index_without_any_of_its_shards_yields_to_a_model_that_is_there(cli, imported, refused, folder, present):
    index(folder / "model.safetensors.index.json", a="first", b="second")
    index(folder / "model.safetensors.index.bf16.json", a="absent")
    weights(folder / "adapter_model.safetensors", lora="no model")
    assert "2 of 2 shards are missing" in refused(folder)

    for name in present:
        weights(folder / name, **{name: "there"})
    if len(present) > 1:
        index(folder / "model.safetensors.index.fp16.json", **{name: name for name in present})
    tensors, remarks = imported(folder)
    assert tensors == dict.fromkeys(present, "there")
    assert "model.safetensors.index.json: none of the shards that it names is there" in remarks

    weights(folder / "first", a="a download that was cut short")
    assert "1 of 2 shards is missing" in cli("import", folder.with_name("s"), folder, status=1).stderr


def test_an_index_never_reaches_outside_its_directory(refused, folder, tmp_path):
    outside = weights(tmp_path / "a model too" / "other", a="x")
    (folder / "link").symlink_to(outside)
    (folder / "linked folder").symlink_to(outside.parent)
    for name in (str(outside), "../a model too/other", "x/../../a model too/other", "link", "linked folder/other"):
        assert "outside the model's directory" in refused(index(folder / "i.json", a=name))


def test_the_links_of_a_hugging_face_cache_are_followed(imported, tmp_path):
    repository = tmp_path / "models--acme--tiny"
    snapshot = repository / "snapshots" / "c0ffee"
    index(snapshot / "model.safetensors.index.json", a="model-00001-of-00001.safetensors")
    weights(repository / "blobs" / "ab12", a="cached")
    (snapshot / "model-00001-of-00001.safetensors").symlink_to("../../blobs/ab12")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("c0ffee")
    assert imported(snapshot)[0] == imported(repository)[0] == {"a": "cached"}

    (repository / "blobs" / "ab12").unlink()
    (repository / "blobs" / "ab12").symlink_to(weights(tmp_path / "blobs" / "cd" / "cd34", a="shared"))
    assert imported(snapshot)[0] == {"a": "shared"}


# ---- Directories


@pytest.mark.parametrize(
    "rival",
    [
        "pytorch_model.bin",
        "model.fp16.safetensors",
        "consolidated.safetensors",
        "adapter_model.safetensors",
        "model.onnx",
        "onnx/model.onnx",
        "original/consolidated.00.pth",
    ],
)
def test_a_directory_gives_its_main_safetensors_and_says_what_it_left(imported, folder, rival):
    weights(folder / "model-00001-of-00002.safetensors", a="main")
    weights(folder / "model-00002-of-00002.safetensors", b="main")
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    index(folder / "model.safetensors.index.json", **shards)
    weights(folder / rival, a="a larger rival", c="rival")
    tensors, remarks = imported(folder)
    assert tensors == {"a": "main", "b": "main"}
    assert "took model.safetensors.index.json" in remarks
    assert f"left out {rival.split('/')[0]}" in remarks


def test_training_state_and_hidden_files_are_not_the_model(imported, folder):
    for name in ("training_args.bin", "optimizer.pt", "rng_state_0.pth", "._a.safetensors", "vocabulary.bin"):
        (folder / name).write_bytes(b"junk")
    weights(folder / "final.pt", a="model")
    assert imported(folder)[0] == {"a": "model"}


@pytest.mark.parametrize("name", ["open_clip_pytorch_model.bin", "checkpoint.pth.tar"])
def test_weights_with_a_vague_suffix_are_not_hidden_by_a_lesser_file(imported, folder, name):
    weights(folder / name, a="model")
    gguf(folder / "small.gguf", "lesser")
    tensors, remarks = imported(folder)
    assert tensors == {"a": "model"}
    assert f"took {name}; left out small.gguf" in remarks


def test_weights_with_an_unusual_suffix_come_last_but_are_named(imported, folder):
    weights(folder / "model.safetensors.bak", a="backup")
    gguf(folder / "small.gguf", "model")
    tensors, remarks = imported(folder)
    assert tensors == {"w": "model"}
    assert "left out model.safetensors.bak" in remarks


def test_a_variant_serves_when_it_is_all_there_is(imported, folder):
    weights(folder / "model.fp16-00001-of-00001.safetensors", a="half")
    index(folder / "model.safetensors.index.fp16.json", a="model.fp16-00001-of-00001.safetensors")
    assert imported(folder)[0] == {"a": "half"}


def test_a_whole_file_beats_a_stale_index_unless_it_is_one_of_the_shards(imported, folder):
    weights(folder / "model.safetensors", a="whole")
    weights(folder / "vision.safetensors", b="extra")
    index(folder / "model.safetensors.index.json", a="model-00001-of-00002.safetensors")
    assert imported(folder)[0] == {"a": "whole"}
    index(folder / "model.safetensors.index.json", a="model.safetensors", b="vision.safetensors")
    assert imported(folder)[0] == {"a": "whole", "b": "extra"}


def test_shards_without_an_index_must_all_be_there(imported, refused, folder):
    weights(folder / "model-00001-of-00003.safetensors", a="1")
    weights(folder / "model-00003-of-00003.safetensors", c="3")
    assert "shard 2 of 3 is missing" in refused(folder)
    weights(folder / "model-00002-of-00003.safetensors", b="2")
    assert imported(folder)[0] == {"a": "1", "b": "2", "c": "3"}


def test_one_shard_alone_is_taken_with_a_remark(imported, folder):
    tensors, remarks = imported(weights(folder / "model-00001-of-00003.safetensors", a="1"))
    assert tensors == {"a": "1"}
    assert "only one shard" in remarks


def test_files_with_no_name_in_common_are_parts_and_others_are_copies(imported, folder):
    weights(folder / "encoder.safetensors", e="full size")
    weights(folder / "encoder_small.safetensors", e="half")
    weights(folder / "decoder.safetensors", d="d")
    tensors, remarks = imported(folder)
    assert tensors == {"e": "full size", "d": "d"}
    assert "left out encoder_small.safetensors" in remarks


def test_the_slices_of_model_parallel_ranks_are_not_mistaken_for_copies(refused, folder):
    weights(folder / "consolidated.00.pth", w="left")
    weights(folder / "consolidated.01.pth", w="right")
    assert "--prefix" in refused(folder)


def test_of_several_gguf_quantizations_the_largest_is_taken(imported, folder):
    gguf(folder / "tiny.Q4_0.gguf", "q4")
    gguf(folder / "tiny.Q8_0.gguf", "q8 q8")
    weights(folder / "model.safetensors", w="safetensors")
    tensors, remarks = imported(folder, "--format", "gguf")
    assert tensors == {"w": "q8 q8"}
    assert "took tiny.Q8_0.gguf; left out tiny.Q4_0.gguf" in remarks


def test_a_diffusers_pipeline_comes_in_under_its_components_names(imported, folder):
    (folder / "model_index.json").write_text('{"unet": [], "text_encoder": [], "scheduler": []}')
    (folder / "scheduler").mkdir()
    weights(folder / "unet" / "diffusion_pytorch_model.safetensors", w="unet")
    weights(folder / "unet" / "diffusion_pytorch_model.fp16.safetensors", w="half")
    weights(folder / "text_encoder" / "model.safetensors", w="text")
    weights(folder / "vae_old" / "diffusion_pytorch_model.safetensors", w="old")
    weights(folder / "all-in-one.safetensors", w="again")
    tensors, remarks = imported(folder)
    assert tensors == {"unet.w": "unet", "text_encoder.w": "text"}
    assert "left out vae_old, all-in-one.safetensors" in remarks


def test_weights_only_in_subfolders_are_taken_if_there_is_one_choice(imported, refused, folder):
    assert "holds no weights" in refused(folder)
    gguf(folder / "Q4_0" / "tiny.gguf", "q4")
    gguf(folder / "Q8_0" / "tiny.gguf", "q8")
    assert "Q4_0, Q8_0" in refused(folder)
    (folder / "Q4_0" / "tiny.gguf").unlink()
    assert imported(folder)[0] == {"w": "q8"}


def test_a_directory_whose_names_say_nothing_is_judged_by_content(imported, folder):
    weights(folder / "weights.dat", w="found")
    (folder / "README").write_text("Nothing to see.")
    assert imported(folder)[0] == {"w": "found"}
