"""Isolation from torch's thread-local and process-wide state."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
_AUTOCAST_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")
# The factories that always return the default dtype unless they are given one.
_FLOAT_FACTORIES = frozenset(
    {torch.empty, torch.eye, torch.linspace, torch.logspace}
    | {torch.ones, torch.rand, torch.randn, torch.zeros}
)
_GLOBAL_RNG_LOCK = threading.RLock()


class _Float32Factories(TorchFunctionMode):
    """Override the default dtype, which is process-wide, in the current thread."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func in _FLOAT_FACTORIES
            and kwargs.get("dtype") is kwargs.get("out") is None
        ):
            kwargs = {**kwargs, "dtype": torch.float32}
        return func(*args, **kwargs)


class SeededInitialization(TorchFunctionMode):
    """A context in which `torch.nn.init` draws from `generator` in this thread."""

    def __init__(self, generator: torch.Generator | None) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if "generator" in kwargs:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Run a block, or a function under ``@isolate_torch_state()``, at torch's defaults.

    Autocast and inference mode are off, gradients are on, and factories such as
    `torch.zeros` make float32 tensors on the CPU. Only the current thread is affected.
    Python floats, as in ``torch.tensor([0.5])``, still need an explicit dtype.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICE_TYPES):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        # These two modes intercept every torch call, so enter them only if needed.
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        if torch.get_default_dtype() != torch.float32:
            stack.enter_context(_Float32Factories())
        yield


@contextmanager
def fork_global_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators and make cuDNN deterministic, then restore both.

    Dropout and default initializers take no generator, so threads hold a lock.
    """
    indices = [] if device.type == "cpu" else [device.index or 0]
    device_type = device.type if indices else "cuda"
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(indices, device_type=device_type):
        torch.default_generator.manual_seed(seed)
        if indices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        cudnn = torch.backends.cudnn
        previous_flags = cudnn.deterministic, cudnn.benchmark
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = previous_flags


def resolve_device(device: Any) -> torch.device:
    """Return the torch device that `device` names, with its index if it has one.

    "auto" is CUDA if it is available, and otherwise the CPU.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, dtype=torch.float32, device=torch.device(device)).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"device={device!r} cannot be used here: {reason}") from None
