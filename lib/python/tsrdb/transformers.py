"""Hugging Face models: into a store, built on tensors that are borrowed from it, and out again."""

import functools
import json
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from shutil import rmtree
from typing import Any

import torch
import transformers

from tsrdb import _model_classes, _offers, _paths, _stored_model, _torch
from tsrdb._errors import NotFoundError
from tsrdb._files import FloatName, export_file, import_files
from tsrdb._progress import Progress
from tsrdb._snapshot import StrPath
from tsrdb._state import save
from tsrdb._store import collections
from tsrdb._stored_model import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, StoredModel
from tsrdb._verification import Verify

__all__ = [
    "export_pretrained",
    "import_pretrained",
    "load_pretrained",
    "load_processor",
    "load_tokenizer",
    "pretrained_files",
    "save_pretrained",
]

# ---- Into a store ----

# What a repository on the Hub holds that is weights, in any format, or a training run's logs.
_BULK = [
    *(f"*.{kind}" for kind in ("safetensors", "bin", "index*.json", "pt", "pth", "ckpt", "h5", "msgpack", "ot")),
    *("*.onnx*", "*.gguf", "*.tflite", "onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*"),
]
_WEIGHTS = (
    ["model*.safetensors*", "adapter_model.safetensors"],
    ["pytorch_model*.bin*", "adapter_model.bin"],
)


def _download(name: str, revision: str | None) -> Path:
    """Fetches one copy of the weights, and all that is not weights."""
    from huggingface_hub import snapshot_download

    directory = Path(snapshot_download(name, revision=revision, ignore_patterns=_BULK))
    for patterns in _WEIGHTS:
        modules = f"[0-9]_*/{patterns[0]}"  # A SentenceTransformer's further layers.
        snapshot_download(name, revision=directory.name, allow_patterns=[*patterns, modules])  # The same commit.
        if any(directory.glob(patterns[0])):
            break
    return directory


def import_pretrained(
    path: StrPath,
    model: StrPath,
    collection: str = "main",
    *,
    revision: str | None = None,
    cast: FloatName | None = None,
    progress: Progress = False,
) -> int:
    """Replaces a collection with a model or an adapter from a directory or the Hub, side files included."""
    path, model = _paths.local(path), _paths.local(model)
    directory = Path(model).absolute() if os.path.isdir(model) else _download(model, revision)
    if not (directory / CONFIG).exists() and not (directory / ADAPTER_CONFIG).exists():
        raise NotFoundError(f"{model} has no {CONFIG}; tsrdb.import_files() takes any directory")
    # Release 0.1, and programs written for it, look for the configuration in the metadata.
    files = (directory / name for name in (CONFIG, GENERATION_CONFIG))
    metadata = {file.name: file.read_text(encoding="utf-8") for file in files if file.exists()}
    return import_files(path, directory, collection, replace=True, cast=cast, metadata=metadata, progress=progress)


def _has_adapter(model: Any) -> bool:
    return bool(getattr(model, "peft_config", None))


def _unwrapped(model: Any) -> Any:
    """Out of torch.compile() and DistributedDataParallel, which would put their prefixes on every name."""
    while True:
        if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            model = model.module
        elif hasattr(model, "_orig_mod"):
            model = model._orig_mod
        else:
            return model


def _write_description(model: Any, directory: str) -> None:
    """What model.save_pretrained() would write, but for the weights."""
    config = deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    setattr(config, _model_classes.dtype_keyword(), model.dtype)
    if model._auto_class is not None:  # Its code came with it.
        transformers.dynamic_module_utils.custom_object_save(model, directory, config=config)
    config.save_pretrained(directory)
    if model.can_generate():
        model.generation_config.save_pretrained(directory)


def _read_directory(directory: str) -> dict[str, bytes]:
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def pretrained_files(model: Any, *companions: Any) -> dict[str, bytes]:
    """The configuration of a live model, and the files of its tokenizer or processor, for any save's `files=`."""
    model = _unwrapped(model)
    if _has_adapter(model):
        raise ValueError("the model has an adapter, which its configuration does not describe; use save_pretrained()")
    with tempfile.TemporaryDirectory(prefix="tsrdb-") as directory:
        _write_description(model, directory)
        for companion in companions:
            companion.save_pretrained(directory)
        return _read_directory(directory)


def _other_files(path: StrPath, collection: str, for_adapter: bool) -> dict[str, Any]:
    """The side files that a collection has, less those that describe its weights."""
    try:
        stored = StoredModel(path, collection)
    except NotFoundError:
        return {}
    if for_adapter and stored.snapshot.headers() and not stored.is_adapter():
        raise ValueError(f"the adapter alone would replace the weights in {stored}; name another collection")
    stale = (CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG, "adapter_model.")
    return {name: stored.read(name) for name in stored.file_names() if not name.startswith(stale)}


def _adapter_of(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, bytes]]:
    """Its weights and its configuration, as PEFT saves them."""
    from safetensors.torch import load

    if len(model.peft_config) > 1:
        raise ValueError(f"a collection holds one adapter, and the model has {sorted(model.peft_config)}")
    with tempfile.TemporaryDirectory(prefix="tsrdb-") as directory:
        model.save_pretrained(directory)
        (config,) = Path(directory).rglob(ADAPTER_CONFIG)  # In a folder of its own, unless it is called "default".
        return load(config.with_name("adapter_model.safetensors").read_bytes()), {config.name: config.read_bytes()}


def save_pretrained(
    path: StrPath,
    model: Any,
    collection: str = "main",
    *,
    tokenizer: Any = None,
    metadata: Mapping[str, object] | None = None,
    progress: Progress = False,
) -> int:
    """Replaces a collection with a live model, its configuration and any tokenizer or processor, in one commit.

    Other side files stay. Of a model with an adapter, only the adapter is saved. Returns the new generation.
    """
    model = _unwrapped(model)
    weights, files = _adapter_of(model) if _has_adapter(model) else (dict(model.state_dict()), pretrained_files(model))
    if tokenizer is not None:
        with tempfile.TemporaryDirectory(prefix="tsrdb-") as directory:
            tokenizer.save_pretrained(directory)
            files |= _read_directory(directory)
    files = _other_files(path, collection, _has_adapter(model)) | files
    return save(path, weights, collection, metadata=metadata, files=files, progress=progress)


# ---- Loading ----

_HOW_TO_ADD = "import the model again, or use save_pretrained(tokenizer=)"
_WITH_REPORT = {"output_loading_info": True}


def _describes_model(name: str) -> bool:
    return name.endswith(".py") or fnmatch(name, "*config*.json")


def _main_dtype(parts: _stored_model.Parts) -> torch.dtype | None:
    """The float dtype in which most of the weights' values are borrowed."""
    values: Counter[torch.dtype] = Counter()
    for header in chain.from_iterable(parts.values()):
        dtype = torch.float32 if header.quantized else _torch.dtype_of(header)
        if dtype is not None and dtype.is_floating_point and dtype.itemsize > 1:
            values[dtype] += math.prod(header.shape)
    return max(values, key=values.__getitem__, default=None)


def _generation_config(directory: str, has_own_config: bool) -> Any:
    if Path(directory, GENERATION_CONFIG).exists():
        return transformers.GenerationConfig.from_pretrained(directory)
    if has_own_config and not transformers.__version__.startswith("4."):
        # Older models have these settings in their configuration, whose class no longer keeps them.
        return transformers.GenerationConfig.from_model_config(json.loads(Path(directory, CONFIG).read_bytes()))
    return None


def _refuse_if_mostly_missing(model: Any, missing: Collection[str], stored: StoredModel, names: Iterable[str]) -> None:
    """transformers only warns of the weights that it had to make up, since a task's head may be meant to be new."""
    own = [name for name, _ in model.named_parameters()]
    if sum(name in missing for name in own) <= len(own) / 2:
        return
    prefixes = [stored.prefix + name.removesuffix(own[0]) for name in names if name.endswith(f".{own[0]}")]
    advice = "; pass " + " or ".join(f"prefix={prefix!r}" for prefix in prefixes[:3]) if prefixes else ""
    raise NotFoundError(f"{stored} lacks most weights of a {type(model).__name__}, such as {min(missing)!r}{advice}")


def _name_after_store(model: Any, stored: StoredModel) -> None:
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel) and module.name_or_path == "None":
            module.name_or_path = module.config.name_or_path = stored.path


def _build(stored: StoredModel, directory: str, config: Any, model_class: Any, options: dict[str, Any]) -> Any:
    """Gives what from_pretrained() does."""
    has_own_config = config is None
    if has_own_config or isinstance(config, str | os.PathLike):
        source = directory if has_own_config else _paths.local(config)
        config, options = _model_classes.read_config(source, model_class, options)
    model_class, config = _model_classes.resolve_class(model_class, config, options["trust_remote_code"])
    if options.get("generation_config") is None:
        options["generation_config"] = _generation_config(directory, has_own_config)

    # With such a configuration, transformers expects the codes and scales that it saved.
    quantizes_itself = any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    parts = stored.parts(keep_codes=quantizes_itself)
    keeps_dtype = options.get("dtype") is None and options.get("torch_dtype") is None  # The second is the older name.
    if keeps_dtype:
        # The configuration's dtype would force a copy of weights that were cast, or saved over the first ones.
        options[_model_classes.dtype_keyword()] = _main_dtype(parts) or "auto"
    weights = stored.weights(parts)
    if options.get("device_map") is not None:
        weights = {name: _offers.offer(tensor, parts[name][0]) for name, tensor in weights.items()}
    result = model_class.from_pretrained(None, config=config, state_dict=weights, **options | _WITH_REPORT)
    if not isinstance(result, tuple):  # A class of the caller's own that makes no report.
        return result
    model, report = result
    _refuse_if_mostly_missing(model, report["missing_keys"], stored, parts)
    _name_after_store(model, stored)
    if options["trust_remote_code"] and Path(directory, "custom_generate/generate.py").exists():
        model.generate = functools.partial(model.load_custom_generate(directory, trust_remote_code=True), model=model)
    return result if options.get("output_loading_info") else model


def _load_stored_adapter(model: Any, adapter: StoredModel, name: str | None) -> Any:
    from peft import PeftConfig

    if ADAPTER_CONFIG not in adapter.file_names():
        raise NotFoundError(f"{adapter} is no adapter: it has no {ADAPTER_CONFIG}")
    with tempfile.TemporaryDirectory(prefix="tsrdb-") as directory:
        adapter.write_files(directory, lambda file: file.startswith("adapter_"))
        if any(Path(directory).glob("adapter_model.*")):  # It lay beside a base, and was kept as a side file.
            return model.load_adapter(directory, name)
        config = PeftConfig.from_pretrained(directory)
    weights = adapter.weights(adapter.parts(keep_codes=False))
    return model.load_adapter(adapter_name=name, peft_config=config, adapter_state_dict=weights)


def _attach(model: Any, adapter: StoredModel | str, name: str | None) -> None:
    report = (
        _load_stored_adapter(model, adapter, name)
        if isinstance(adapter, StoredModel)
        else model.load_adapter(adapter, name)
    )
    if report is not None and report.missing_keys:  # transformers only warns, and before release 5 makes no report.
        raise ValueError(f"the adapter, {adapter}, does not fit the model: it lacks {min(report.missing_keys)!r}")


def _find_adapter(stored: StoredModel, adapter: StrPath | bool, verify: Verify) -> StoredModel | str | None:
    """A collection, or a directory as PEFT saves one."""
    if isinstance(adapter, bool):
        return stored if adapter and ADAPTER_CONFIG in stored.file_names() else None
    if isinstance(adapter, str) and adapter in (collection.name for collection in collections(stored.path)):
        return StoredModel(stored.path, adapter, verify=verify)
    if Path(_paths.local(adapter), ADAPTER_CONFIG).exists():
        return os.fspath(adapter)
    if not os.path.exists(adapter):
        raise NotFoundError(f"the adapter {os.fspath(adapter)!r} is neither a collection of {stored.path} nor a path")
    return StoredModel(adapter, "main", verify=verify)


def load_pretrained(
    path: StrPath,
    collection: str = "main",
    *,
    prefix: str | None = None,
    adapter: StrPath | bool = True,
    config: Any = None,
    model_class: Any = None,
    verify: Verify = True,
    **options: Any,
) -> Any:
    """Builds a model whose weights are the store's own pages, shared with every other process that does the same.

    `prefix` picks a subtree of a training checkpoint. `adapter` is a PEFT adapter: another collection, or the path of a
    store, a pack or a directory. True takes any that is stored beside the model, and False none. `config` is a
    configuration, a directory or a Hub name; by default, the stored one. `model_class` is an Auto class or a concrete
    one; by default, that of the configuration's architecture. The options are those of from_pretrained(), except that
    `dtype` defaults to that of the stored weights, and that stored code is refused unless `trust_remote_code` is true.
    """
    stored = StoredModel(path, collection, prefix, verify)
    if config is None and CONFIG not in stored.file_names():
        if stored.is_adapter():
            base = json.loads(bytes(stored.read(ADAPTER_CONFIG))).get("base_model_name_or_path")
            raise NotFoundError(f"{stored} holds only an adapter; load its base, {base!r}, and name it in adapter=")
        raise NotFoundError(f"{stored} has no {CONFIG}; pass config=, or use import_pretrained() or save_pretrained()")
    if config is None and options.get("subfolder"):  # It would choose the configuration, but not the weights.
        raise ValueError("a store's weights are not in folders; pass prefix= in place of subfolder=")
    found = _find_adapter(stored, adapter, verify)
    adapter_name = options.pop("adapter_name", None)
    options["trust_remote_code"] = bool(options.get("trust_remote_code"))  # None would ask at the terminal.
    with tempfile.TemporaryDirectory(prefix="tsrdb-") as directory:
        stored.write_files(directory, _describes_model)
        result = _build(stored, directory, config, model_class, options)
    if found:
        _attach(result[0] if options.get("output_loading_info") else result, found, adapter_name)
    return result


def _remove_directory(directory: str, owner: int) -> None:
    if os.getpid() == owner:  # Not a forked child.
        rmtree(directory, ignore_errors=True)


def _load_companion(auto: Any, stored: StoredModel, options: dict[str, Any]) -> Any:
    options["trust_remote_code"] = bool(options.get("trust_remote_code"))
    directory = tempfile.mkdtemp(prefix="tsrdb-")
    try:
        stored.write_files(directory, _stored_model.is_light)
        companion = auto.from_pretrained(directory, **options)
    except BaseException:
        rmtree(directory)
        raise
    # Some tokenizers read their vocabulary's file again when they are saved.
    tokenizer = (
        getattr(companion, "tokenizer", None) if isinstance(companion, transformers.ProcessorMixin) else companion
    )
    weakref.finalize(companion if tokenizer is None else tokenizer, _remove_directory, directory, os.getpid())
    if isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        tokenizer.name_or_path = stored.path
    return companion


def load_tokenizer(path: StrPath, collection: str = "main", **options: Any) -> Any:
    """The stored tokenizer. The options go to AutoTokenizer.from_pretrained()."""
    stored = StoredModel(path, collection)
    if not stored.has_tokenizer():
        raise NotFoundError(f"{stored} has no tokenizer; {_HOW_TO_ADD}")
    return _load_companion(transformers.AutoTokenizer, stored, options)


def load_processor(path: StrPath, collection: str = "main", **options: Any) -> Any:
    """The stored processor of images, audio or text. The options go to AutoProcessor.from_pretrained()."""
    stored = StoredModel(path, collection)
    if not stored.has_tokenizer() and not any(name.endswith("processor_config.json") for name in stored.file_names()):
        raise NotFoundError(f"{stored} has no processor; {_HOW_TO_ADD}")
    return _load_companion(transformers.AutoProcessor, stored, options)


# ---- Out of a store ----


def export_pretrained(
    path: StrPath,
    directory: StrPath,
    collection: str = "main",
    *,
    prefix: str | None = None,
    dequantize: bool = False,
    cast: FloatName | None = None,
    shard_size: int | None = None,
    force: bool = False,
    progress: Progress = False,
) -> None:
    """Writes a model directory from which from_pretrained() makes the model that load_pretrained() does."""
    export_file(
        path,
        directory,
        collection,
        format="directory",
        strip_prefix=_stored_model.subtree(prefix) or None,
        dequantize=dequantize,
        cast=cast,
        shard_size=shard_size,
        force=force,
        progress=progress,
    )
