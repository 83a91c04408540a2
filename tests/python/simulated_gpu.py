"""CUDA tensors for a torch that has none, in the memory of the simulated driver (tests/device/simulated_cuda.h).

Such a tensor is a plain torch.Tensor that says it is on "cuda", and whose data_ptr() is a device address, which the
host cannot follow. Its CPU storage is only a workspace: an operation fetches its inputs from the device, computes, and
queues its results on the current stream, where the driver holds them back until something waits for that stream. So
code that does not order itself after torch's stream sees stale values, as it would on a GPU.
"""

import ctypes
import weakref
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICES = 2
NON_BLOCKING, OUT_OF_MEMORY = 1, 2
CPU = torch.device("cpu")


class Driver:
    """Once loaded, it is the libcuda.so.1 that this process finds."""

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.sim_cuda_count.restype = c_uint64
        assert self.library.cuInit(0) == 0
        self._contexts = [c_void_p() for _ in range(DEVICES)]
        for index, context in enumerate(self._contexts):
            assert self.library.cuDevicePrimaryCtxRetain(byref(context), index) == 0

    def call(self, index, name, *arguments):
        assert self.library.cuCtxPushCurrent_v2(self._contexts[index]) == 0
        code = getattr(self.library, name)(*arguments)
        assert self.library.cuCtxPopCurrent_v2(byref(c_void_p())) == 0
        if code == OUT_OF_MEMORY:
            raise torch.OutOfMemoryError("CUDA out of memory")
        assert code == 0, f"{name} returned {code}"

    def count(self, name):
        return self.library.sim_cuda_count(name.encode())


def _allocation(tensor):
    """(device index, address) of the storage of a tensor that is on a GPU, or else None."""
    if not isinstance(tensor, torch.Tensor):
        return None
    with torch._C.DisableTorchFunction():
        has_storage = tensor.layout is torch.strided and torch._C._has_storage(tensor)
        return getattr(tensor.untyped_storage(), "allocation", None) if has_storage else None


class Runtime:
    """What torch.cuda keeps: the current device, the current streams, and memory."""

    def __init__(self, driver):
        self.driver = driver
        self.current_device = 0
        self.streams = [Stream(self, index, 0) for index in range(DEVICES)]
        self._all_streams = list(self.streams)
        self._unused = []  # The arguments of calls that free memory. Freeing waits for queued work, so it is put off.

    def index(self, device):
        index = device if isinstance(device, int | None) else torch.device(device).index
        if index is not None and index >= DEVICES:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return self.current_device if index is None else index

    def new_stream(self, device=None):
        handle = c_void_p()
        self.driver.call(self.index(device), "cuStreamCreate", byref(handle), NON_BLOCKING)
        self._all_streams.append(Stream(self, self.index(device), handle.value))
        return self._all_streams[-1]

    @contextmanager
    def on_device(self, device):
        before, self.current_device = self.current_device, self.index(device)
        try:
            yield
        finally:
            self.current_device = before

    @contextmanager
    def on_stream(self, stream):
        index = stream.device.index
        before, self.streams[index] = self.streams[index], stream
        try:
            with self.on_device(index):
                yield
        finally:
            self.streams[index] = before

    def synchronize(self, device=None):
        for stream in self._all_streams:
            stream.synchronize()

    def empty_cache(self):
        self.synchronize()
        while self._unused:
            self.driver.call(*self._unused.pop())

    def allocate(self, tensor, index):
        storage, address = tensor.untyped_storage(), c_uint64()
        if storage.nbytes():
            self.driver.call(index, "cuMemAlloc_v2", byref(address), c_size_t(storage.nbytes()))
            weakref.finalize(storage, self._unused.append, (index, "cuMemFree_v2", address))
        storage.allocation = (index, address.value)

    def fetch(self, tensor):
        storage = tensor.untyped_storage()
        index, address = storage.allocation
        stream = self.streams[index]
        if storage.nbytes():
            copy = (c_void_p(storage.data_ptr()), c_uint64(address), c_size_t(storage.nbytes()))
            self.driver.call(index, "cuMemcpyDtoHAsync_v2", *copy, c_void_p(stream.cuda_stream))
            stream.synchronize()

    def queue(self, tensor):
        storage, pinned = tensor.untyped_storage(), c_void_p()
        (index, address), size = storage.allocation, c_size_t(storage.nbytes())
        if storage.nbytes():
            self.driver.call(index, "cuMemHostAlloc", byref(pinned), size, 0)
            self._unused.append((index, "cuMemFreeHost", pinned))
            ctypes.memmove(pinned, storage.data_ptr(), storage.nbytes())
            stream = c_void_p(self.streams[index].cuda_stream)
            self.driver.call(index, "cuMemcpyHtoDAsync_v2", c_uint64(address), pinned, size, stream)


class Stream:
    def __init__(self, runtime, index, handle):
        self._driver, self.device, self.cuda_stream = runtime.driver, torch.device("cuda", index), handle

    def synchronize(self):
        self._driver.call(self.device.index, "cuStreamSynchronize", c_void_p(self.cuda_stream))


class Kernels(TorchDispatchMode):
    """Runs each operation that has values on a GPU."""

    def __init__(self, runtime):
        super().__init__()
        self._runtime = runtime
        self.destination = None  # The device that the running call was asked to put its result on.

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func, args, kwargs):
        inputs = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
        on_gpu = [tensor for tensor in inputs if _allocation(tensor)]
        places = {_allocation(tensor)[0] if _allocation(tensor) else None for tensor in inputs if tensor.dim()}
        name = func.overloadpacket.__name__
        if name in ("to", "contiguous", "reshape"):  # Inference mode hands these over whole. They may or may not copy.
            with self:
                return func.decompose(*args, **kwargs)
        if func.is_view or name in ("_has_compatible_shallow_copy_type", "is_pinned"):
            return func(*args, **kwargs)
        if len(places) > 1 and name not in ("copy_", "index", "index_put_"):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        is_blank = "empty" in name
        for tensor in () if is_blank else on_gpu:
            self._runtime.fetch(tensor)
        result = func(*args, **kwargs)

        device = self.destination or (torch.device("cuda", _allocation(on_gpu[0])[0]) if on_gpu else CPU)
        for output in (item for item in tree_leaves(result) if isinstance(item, torch.Tensor)):
            if device.type == "cuda" and not any(output is tensor for tensor in inputs) and not _allocation(output):
                self._runtime.allocate(output, device.index)
            if _allocation(output) and not is_blank:
                self._runtime.queue(output)
        return result


def asks_a_subclass(func, types):
    """A mode comes before a subclass's own to(), unless it declines."""
    return func is torch.Tensor.to and any(kind is not torch.Tensor for kind in types)


class Devices(TorchFunctionMode):
    """Answers questions about a tensor's device, and takes requests for one."""

    def __init__(self, runtime, kernels):
        super().__init__()
        self._runtime, self._kernels = runtime, kernels

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if asks_a_subclass(func, types):
            return NotImplemented
        kwargs = dict(kwargs or {})
        name = func.__self__.__name__ if func.__name__ == "__get__" and hasattr(func.__self__, "__name__") else None
        name = name or func.__name__
        kwargs.pop("pin_memory", None)
        if func is torch.device and args and isinstance(args[0], int):
            return func("cuda", args[0])
        allocation = _allocation(args[0]) if args else None
        here = torch.device("cuda", allocation[0]) if allocation else None
        if allocation and name in ("device", "is_cuda", "is_cpu"):
            return {"device": here, "is_cuda": True, "is_cpu": False}[name]
        if allocation and name == "data_ptr":
            return allocation[1] + args[0].storage_offset() * args[0].element_size() if args[0].numel() else 0
        if allocation and name in ("numpy", "__array__", "__dlpack__") and not kwargs.get("force"):
            raise TypeError("can't convert a cuda tensor to NumPy")
        if allocation and name in ("numpy", "tolist"):
            return func(self._move(args[0].detach(), CPU), **kwargs)
        if name in ("cpu", "cuda") and (allocation or name == "cuda"):
            return self._move(args[0], CPU if name == "cpu" else self._resolve(args[1] if args[1:] else "cuda"))
        if name == "to":
            copy = kwargs.pop("copy", False)
            if args[1:] and isinstance(args[1], int):
                args = (args[0], self._resolve(args[1]), *args[2:])
            if isinstance(kwargs.get("device"), int):
                kwargs["device"] = self._resolve(kwargs["device"])
            device, dtype, _, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if allocation or (device and device.type == "cuda"):
                return self._move(args[0], self._resolve(device or here), dtype, copy)
            return func(*args, **kwargs, copy=copy)
        if kwargs.get("device") is not None and func is not torch.device and name != "_parse_to":
            device = self._resolve(kwargs["device"])
            if device.type == "cuda" or allocation:
                made = self._onto(device, func, *args, **{**kwargs, "device": CPU if device.type == "cuda" else device})
                return self._move(made, device)
        return func(*args, **kwargs)

    def _resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        return torch.device("cuda", self._runtime.index(device)) if device.type == "cuda" else device

    def _onto(self, destination, func, /, *args, **kwargs):
        self._kernels.destination = destination
        try:
            return func(*args, **kwargs)
        finally:
            self._kernels.destination = None

    def _move(self, tensor, device, dtype=None, copy=False):
        allocation = _allocation(tensor)
        moves = device != (torch.device("cuda", allocation[0]) if allocation else CPU)
        backing = CPU if device.type == "cuda" else device
        return self._onto(device, tensor.to, backing, dtype or tensor.dtype, copy=copy or moves)


def _as_class(make):
    """Libraries that are imported meanwhile name it in their annotations."""
    return type(make.__name__, (), {"__new__": lambda cls, *args: make(*args)})


@contextmanager
def simulated_gpus(driver):
    """Torch has two GPUs in here, on this thread."""
    runtime = Runtime(driver)
    kernels = Kernels(runtime)
    replacements = {
        "current_device": lambda: runtime.current_device,
        "current_stream": lambda device=None: runtime.streams[runtime.index(device)],
        "device": _as_class(runtime.on_device),
        "device_count": lambda: DEVICES,
        "empty_cache": runtime.empty_cache,
        "get_device_name": lambda device=None: "simulated",
        "mem_get_info": lambda device=None: (16 << 30, 16 << 30),
        "stream": runtime.on_stream,
        "Stream": _as_class(runtime.new_stream),
        "synchronize": runtime.synchronize,
        "_sleep": lambda cycles: None,  # The driver holds all work back anyway.
    }
    with ExitStack() as stack:
        stack.callback(runtime.empty_cache)
        stack.enter_context(mock.patch.multiple(torch.cuda, **replacements))
        stack.enter_context(kernels)
        stack.enter_context(Devices(runtime, kernels))
        yield
