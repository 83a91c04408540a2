"""A model directory goes into a store whole, and comes out as loaders expect it."""

import json
import os
import shutil

import pytest
from invocations import names, on_terminal
from payloads import f32
from safetensors_files import read_safetensors, write_safetensors

WEIGHTS = {"layer.weight": ("F32", [2, 2], f32(1, 2, 3, 4)), "layer.bias": ("F32", [2], f32(5, 6))}
SIDE_FILES = {
    "1_Pooling/config.json": b"{}",
    "README.md": b"# A model\n",
    "config.json": b'{"dtype": "float32", "limit": Infinity}',
    "empty": b"",
    "model.py": b"raise SystemExit\n",
    "templates/größe/tool use.jinja": b"{{ x }}",
    "tokenizer.model": bytes(range(256)),
    "training_args.bin": b"\x80\x02",
}


def fill(folder, files):
    """A value is a file's bytes, or else its tensors."""
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, bytes):
            (folder / name).write_bytes(contents)
        else:
            write_safetensors(folder / name, contents)
    return folder


def tree(folder):
    return {
        str(path.relative_to(folder)): read_safetensors(path)[0] if path.suffix == ".safetensors" else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def paths(cli, store, *options):
    return [row["name"] for row in cli.json("files", store, *options)]


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "model", {**SIDE_FILES, "model.safetensors": WEIGHTS})


@pytest.fixture
def store(cli, new_store, folder):
    cli("import", new_store, folder)
    return new_store


@pytest.fixture
def export(cli, tmp_path):
    def run(store, *options, status=0):
        done = cli("export", store, tmp_path / "out", "--format", "directory", *options, status=status)
        assert not list(tmp_path.rglob(".tsrdb-*"))
        return done.stderr if status else tree(tmp_path / "out")

    return run


def test_side_files_are_listed_and_printed_but_are_no_tensors(cli, store, tmp_path):
    assert cli.json("files", store) == [{"name": name, "nbytes": len(data)} for name, data in SIDE_FILES.items()]
    assert {name: cli("files", store, name).stdout for name in SIDE_FILES} == SIDE_FILES
    assert "did you mean 'config.json'" in cli("files", store, "config.jsn", status=1).stderr
    assert b"\x1b" not in on_terminal(cli, "files", store, "tokenizer.model", stream="stdout")[1]
    assert names(cli, store) == sorted(WEIGHTS) and cli.json("info", store)["tensors"] == 2
    assert "does not keep side files" in cli("export", store, tmp_path / "one.safetensors").stderr
    assert read_safetensors(tmp_path / "one.safetensors")[0] == WEIGHTS


def test_they_can_be_changed_and_diff_sees_it(cli, store):
    cli("cp", store, store, "--to", "old")
    cli("files", store, "config.json", "--put", input=b"{}")
    cli("files", store, "empty", "--remove")
    cli("files", store, "../up", "--put", status=1)
    changes = cli.json("diff", store, "-c", "old", "--to", "main", "--exit-code", status=1)
    assert [(row["name"], row["change"], row["side_file"]) for row in changes] == [
        ("config.json", "changed", True),
        ("empty", "removed", True),
    ]


@pytest.mark.parametrize("conversion", [[], ["--dequantize"]])
def test_a_directory_comes_back_as_it_was_even_through_a_pack(cli, store, folder, export, tmp_path, conversion):
    cli("export", store, tmp_path / "m.tsrpack", *conversion)
    cli("import", tmp_path / "second.tsr", tmp_path / "m.tsrpack")
    assert export(tmp_path / "second.tsr") == tree(folder)
    assert read_safetensors(tmp_path / "out/model.safetensors")[1] == {"format": "pt"}


def test_what_is_not_kept_is_named(cli, new_store, folder, tmp_path):
    copies = ["pytorch_model.bin", "rust_model.ot", "onnx/model.onnx", "a/b/model.h5", "checkpoint-9/config.json"]
    fill(folder, dict.fromkeys([*copies, ".git/HEAD", ".env", "huge.txt", os.fsdecode(b"\xff")], b"x"))
    os.truncate(folder / "huge.txt", (256 << 20) + 1)
    (folder / "secret").symlink_to(fill(tmp_path, {"secret": b"x"}) / "secret")
    (folder / "nowhere").symlink_to("absent")
    (folder / "loop").symlink_to(".")
    (folder / "alias.md").symlink_to("README.md")
    os.mkfifo(folder / "fifo")
    cli("put", folder / "s.tsr", "x", "--dtype", "u8", "--shape", "0")
    remarks = cli("import", new_store, folder).stderr
    assert paths(cli, new_store) == sorted([*SIDE_FILES, "alias.md"])
    named = ["pytorch_model.bin", "rust_model.ot", "onnx", "a/b/model.h5", "checkpoint-9", ".git", ".env", "not UTF-8"]
    assert [name for name in [*named, "secret", "nowhere", "loop", "fifo", "s.tsr"] if name not in remarks] == []
    assert "huge.txt, as larger than the limit of 256 MiB" in remarks
    cli("import", new_store, folder, "--no-side-files", "--replace")
    assert paths(cli, new_store) == []


def test_a_hub_cache_gives_the_files_behind_its_links(cli, new_store, folder, export, tmp_path):
    repository = fill(tmp_path / "hub/models--owner--name", {"refs/main": b"abc123", "blobs/unused": b""})
    for number, name in enumerate(tree(folder)):
        link = repository / "snapshots/abc123" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(shutil.copy(folder / name, repository / f"blobs/{number}"), link.parent))
    cli("import", new_store, repository)
    assert export(new_store) == tree(folder)


MODULES = json.dumps([{"path": "0_Transformer"}, {"path": "1_Dense"}]).encode()
OTHERS = {"other.weight": ("F32", [1], f32(7)), "codebook": ("F32", [2], f32(8, 9))}
LAYOUTS = {
    "adapter": {"adapter_config.json": b"{}", "adapter_model.safetensors": WEIGHTS},
    "base and adapters": {
        **dict.fromkeys(["config.json", "adapter_config.json", "other/adapter_config.json"], b"{}"),
        **dict.fromkeys(["model.safetensors", "adapter_model.safetensors", "other/adapter_model.safetensors"], WEIGHTS),
    },
    "modules": {
        "modules.json": MODULES,
        **dict.fromkeys(["0_Transformer/config.json", "1_Dense/config.json"], b"{}"),
        **dict.fromkeys(["0_Transformer/model.safetensors", "1_Dense/model.safetensors"], WEIGHTS),
    },
    "one subfolder": {"README.md": b"", "final/config.json": b"{}", "final/model.safetensors": WEIGHTS},
    "open_clip": {"open_clip_config.json": b"{}", "open_clip_model.safetensors": WEIGHTS},
    "small head": {"model.safetensors": {"w": ("U8", [4096], bytes(4096))}, "value_head.safetensors": WEIGHTS},
    "large head": {"model.safetensors": WEIGHTS, "head.safetensors": OTHERS, "vocoder/model.safetensors": OTHERS},
    "further model in shards": {
        "model.safetensors": WEIGHTS,
        "codec/config.json": b"{}",
        "codec/model.safetensors.index.json": json.dumps(
            {"weight_map": dict.fromkeys(OTHERS, "model-00001-of-00001.safetensors")}
        ).encode(),
        "codec/model-00001-of-00001.safetensors": OTHERS,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_go_back_where_they_were(cli, new_store, export, tmp_path, layout):
    assert "left out" not in cli("import", new_store, fill(tmp_path / "in", LAYOUTS[layout])).stderr
    assert export(new_store) == LAYOUTS[layout]


def test_weights_that_have_the_models_tensors_are_copies_under_any_name(cli, new_store, folder):
    nested = {f"ema.{name}": tensor for name, tensor in WEIGHTS.items()}
    fill(folder, {"ema.safetensors": nested, "best/config.json": b"{}", "best/model.safetensors": WEIGHTS})
    fill(folder, {"original/config.json": b"{}", "original/model.safetensors": OTHERS})
    assert "left out ema.safetensors, best, original" in cli("import", new_store, folder, "--prefix", "a.").stderr
    assert [path for path in paths(cli, new_store) if path.endswith(".safetensors")] == []


def test_each_graph_of_an_onnx_model_is_kept_but_not_its_variants(cli, store, export, tmp_path):
    folder = tmp_path / "graphs"
    folder.mkdir()
    for name in ("decoder_model", "decoder_model_int8", "encoder_model", "encoder_model_int8"):
        cli("export", store, folder / f"{name}.onnx")
    fill(folder, {"encoder_model.onnx_data": b"x", "encoder_model_int8.onnx_data": b"x"})
    assert "took decoder_model.onnx;" in cli("import", store, folder, "--replace").stderr
    written = export(store)
    assert sorted(name for name in written if "_model" in name) == ["encoder_model.onnx", "encoder_model.onnx_data"]
    assert written["encoder_model.onnx"] == (folder / "encoder_model.onnx").read_bytes()


def test_an_adapter_that_is_imported_over_its_base_gets_its_own_file(cli, store, folder, export, tmp_path):
    tensors = {f"base_model.model.{name}": tensor for name, tensor in WEIGHTS.items()}
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": tensors}
    cli("import", store, fill(tmp_path / "adapter", adapter))
    assert export(store) == {**tree(folder), **adapter}


def test_the_limit_on_their_number_spares_those_at_the_top(cli, new_store, folder):
    fill(folder, {f"samples/{number}": b"" for number in range(10_000)})
    assert "beyond the limits of 10000 side files" in cli("import", new_store, folder).stderr
    kept = paths(cli, new_store)
    assert len(kept) == 10_000 and {name for name in SIDE_FILES if "/" not in name} < set(kept)


def test_a_prefix_has_a_folder_of_its_own(cli, new_store, folder, export, tmp_path):
    cli("import", new_store, folder, "--prefix", "first.")
    other = {"config.json": b'{"_class_name": "VAE"}', "diffusion_pytorch_model.safetensors": WEIGHTS}
    cli("import", new_store, fill(tmp_path / "vae", other), "--prefix", "vae.")
    both = {f"first/{name}": data for name, data in tree(folder).items()} | {f"vae/{n}": d for n, d in other.items()}
    assert export(new_store) == both
    shutil.rmtree(tmp_path / "out")
    assert export(new_store, "--strip-prefix", "vae.") == other


@pytest.mark.parametrize("suffix", ["safetensors", "gguf", "npz", "onnx", "zt", "tsrpack"])
def test_every_format_strips_a_prefix(cli, store, tmp_path, suffix):
    file = tmp_path / f"part.{suffix}"
    cli("put", store, "layers", "--dtype", "u8", "--shape", "0")
    assert "starts with 'absent.'" in cli("export", store, file, "--strip-prefix", "absent.", status=1).stderr
    cli("export", store, file, "--strip-prefix", "layer.")
    assert names(cli, file) == ["bias", "weight"] and cli("cat", file, "bias").stdout == f32(5, 6)


def test_quantized_tensors_are_refused_unless_dequantized(cli, store, export, tmp_path):
    cli("quantize", store, "--scheme", "int8-symmetric", "--to", "int8")
    refusal = export(store, "-c", "int8", status=1)
    assert "integers for weights; --dequantize" in refusal and not (tmp_path / "out").exists()
    assert "integers for weights" in cli("export", store, tmp_path / "one.safetensors", "-c", "int8").stderr
    written = export(store, "-c", "int8", "--dequantize", "--cast", "bf16")
    assert {dtype for dtype, _, _ in written.pop("model.safetensors").values()} == {"BF16"}
    assert written == {**SIDE_FILES, "config.json": b'{"dtype": "bfloat16", "limit": Infinity}'}


def test_force_leaves_no_other_adapter_for_loaders_to_apply(store, folder, export, tmp_path):
    before = export(store)
    (tmp_path / "out" / "adapter_config.json").write_bytes(b"{}")
    assert "adapter_config.json is in the way" in export(store, "--force", status=1)
    assert tree(tmp_path / "out") == {**before, "adapter_config.json": b"{}"}


def test_only_force_writes_among_other_files_and_it_leaves_no_old_weights(store, folder, export, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    sharded = export(store, "--shard-size", "8")
    assert {"model.safetensors.index.json", "model-00002-of-00002.safetensors"} < sharded.keys()
    assert "--force" in export(store, status=1) and tree(out) == sharded
    fill(out, {"notes.txt": b"mine", "config.json": b"old"})
    assert export(store, "--force") == {**tree(folder), "notes.txt": b"mine"}
    assert export(store, "--force", "--shard-size", "8") == {**sharded, "notes.txt": b"mine"}


def test_no_link_leads_an_export_out_of_its_directory(cli, store, export, tmp_path):
    elsewhere, out = fill(tmp_path / "elsewhere", {"config.json": b"mine"}), tmp_path / "out"
    out.mkdir()
    (out / "config.json").symlink_to(elsewhere / "config.json")
    (out / "1_Pooling").symlink_to(elsewhere)
    assert "1_Pooling is in the way" in export(store, "--force", status=1) and len(os.listdir(out)) == 2
    (out / "1_Pooling").unlink()
    export(store, "--force")
    assert tree(elsewhere) == {"config.json": b"mine"}
    assert "is a tsrdb store" in cli("export", store, store, "--format", "directory", "--force", status=1).stderr


@pytest.mark.parametrize("name", ["model.safetensors", "model.safetensors.index.json", "config.json/inner"])
def test_a_side_file_in_the_way_is_refused(cli, store, export, tmp_path, name):
    cli("files", store, name, "--put")
    assert name in export(store, status=1) and not (tmp_path / "out").exists()


def test_damage_leaves_no_directory(cli, store, tmp_path):
    (data,) = store.glob("*.data")
    data.chmod(0o644)
    data.write_bytes(data.read_bytes().replace(b"# A model", b"# A modem"))
    assert "side file 'README.md'" in cli("export", store, f"{tmp_path}/new/out/", status=3).stderr
    assert cli("files", store, "README.md", status=3).stdout == b"" and not (tmp_path / "new").exists()
