"""A CUDA device for machines that have none. It computes on the CPU, and fails where CUDA would on a device mix-up.

A tensor is on the GPU if its storage is tagged, so views, `.data` and `detach` follow.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from nexdenoise.physics.filters import MATRIX_FORMS

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_TAKE_ANY_DEVICES = {"copy_", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}
# Most other functions take a CPU tensor of no dimensions as a number.
_TAKE_NO_CPU_SCALARS = {"cat", "stack", "polar", "complex", "linear", "conv3d", "searchsorted", "bucketize", "equal"}
_GPU_STORAGES = set()  # not an attribute of each: torch 2.8 can lose those


def _storage(tensor):
    return StorageWeakRef(tensor.untyped_storage())


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return torch._C._has_storage(tensor) and _storage(tensor) in _GPU_STORAGES


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _tag(tree):
    _GPU_STORAGES.update(map(_storage, _tensors(tree)))
    return tree


def _mixed(name):
    return RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")


class SimulatedGpu(TorchFunctionMode):
    """`calls` counts the calls that return a new tensor on the GPU. From number `fails_from` on, they raise `error`."""

    def __init__(self):
        super().__init__()
        self.calls, self.fails_from, self.error = 0, None, torch.OutOfMemoryError
        self.too_long = None  # no tensor with an axis of this length fits
        self.free, self.reserved, self.allocated = 2**33, 0, 0  # bytes, as the driver and torch report them
        # The generation of each card. It has bfloat16 where this CPU has, since emulating that is slow.
        self.majors = [8 if torch.cpu._is_avx512_bf16_supported() else 7]

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        has_gpu_input = any(map(is_on_gpu, tensors))
        if has_gpu_input:
            self._check(name, args, kwargs, tensors)
        if name in _TAKE_ANY_DEVICES or (name in ("tensor", "as_tensor") and not isinstance(args[0], Tensor)):
            has_gpu_input = name != "__set__" and isinstance(args[0], Tensor) and is_on_gpu(args[0])
        on_gpu = has_gpu_input
        if kwargs.get("device") is not None:
            on_gpu = torch.device(kwargs["device"]).type == "cuda"
            if name == "as_tensor" and on_gpu != has_gpu_input:
                return self._move("to", function(args[0]), kwargs["device"], kwargs.get("dtype"))
            kwargs["device"] = CPU if on_gpu else kwargs["device"]
        if not on_gpu:
            return function(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        with torch.autocast("cpu", torch.bfloat16) if torch.is_autocast_enabled("cuda") else nullcontext():
            result = function(*args, **kwargs)
        held = set(map(_storage, tensors))
        self._allocate([tensor for tensor in _tensors(result) if _storage(tensor) not in held])
        return result

    def _attribute(self, getter, tensor):
        if not is_on_gpu(tensor):
            return getter(tensor)
        name = getattr(getter.__self__, "__name__", "")
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return answers[name] if name in answers else _tag(getter(tensor))  # such as `grad`, which autograd made

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*([] if name == "cuda" else args), **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_gpu(args[0]):
            device = GPU
        device = {"cpu": CPU, "cuda": GPU}.get(name, device)
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        copy = copy or on_gpu != is_on_gpu(tensor)
        moved = tensor.to(CPU if on_gpu else device, dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if on_gpu and moved is not tensor:
            self._allocate([moved])
        return moved

    def _allocate(self, tensors):
        if tensors:
            self.calls += 1
            if self.fails_from is not None and self.calls >= self.fails_from:
                raise self.error
            if any(self.too_long in tensor.shape for tensor in tensors):
                raise self.error
            _tag(tensors)

    @staticmethod
    def _check(name, args, kwargs, tensors):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in ("__getitem__", "__setitem__"):
            # Indices may stay on the CPU, and assigning to a slice is a copy.
            indices = [index for index in _tensors(args[1:2]) if index.ndim]
            if not is_on_gpu(args[0]) and any(map(is_on_gpu, indices)):
                raise _mixed(name)
            tensors = [args[0], *_tensors(args[2:])] if indices else []
        on_cpu = [tensor for tensor in tensors if not is_on_gpu(tensor)]
        if not on_cpu or name in _TAKE_ANY_DEVICES or name.startswith("new_"):
            return
        is_in_place = name.endswith("_") and not name.endswith("__")
        writes_to_cpu = is_in_place and tensors[0] is on_cpu[0]
        if writes_to_cpu or name in _TAKE_NO_CPU_SCALARS or any(tensor.ndim for tensor in on_cpu):
            raise _mixed(name)

    def properties(self, device=None):
        index = device if isinstance(device, int) else torch.device(device or "cuda").index or 0
        return SimpleNamespace(name="a simulated GPU", major=self.majors[index], minor=0)


@contextmanager
def simulated_gpu(kind=SimulatedGpu):
    """Within this, and in this thread, torch has a CUDA device."""
    gpu = kind()
    driver = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpu.majors),
        "current_device": lambda: 0,
        "get_device_properties": gpu.properties,
        "mem_get_info": lambda device=None: (gpu.free, gpu.free + gpu.reserved),
        "memory_reserved": lambda device=None: gpu.reserved,
        "memory_allocated": lambda device=None: gpu.allocated,
        "is_bf16_supported": lambda including_emulation=True: including_emulation or gpu.majors[0] >= 8,
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: None,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: None,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **driver))
        stack.callback(_GPU_STORAGES.clear)
        stack.callback(MATRIX_FORMS.clear)  # they are on this device
        yield stack.enter_context(gpu)
