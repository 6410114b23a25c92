"""Monte Carlo dropout in PyTorch. Imported only once a PyTorch module has been passed."""

import copy
import inspect
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from jigo.errors import ModelError
from jigo.runtime import require_memory

_NAMES = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
#: The functions whose `training` argument governs dropout and nothing else.
_SIGNATURES = {
    function: inspect.signature(function)
    for name in (*_NAMES, "feature_alpha_dropout", "multi_head_attention_forward")
    for function in [getattr(functional, name)]
}
#: A module's modes and PyTorch's generator are shared by all threads, so calls are serialised.
_LOCK = threading.RLock()


class _ForceDropout(TorchFunctionMode):
    """Runs each call of a dropout function as in training, whichever module makes it."""

    called = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SIGNATURES:
            call = _SIGNATURES[func].bind(*args, **kwargs)
            call.arguments["training"] = self.called = True
            args, kwargs = call.args, call.kwargs
        elif func in (torch.dropout, torch.dropout_):
            self.called = True
            args, kwargs = args[:2], {**kwargs, "train": True}
        return func(*args, **kwargs)


def draw(net: Any, x: Any, samples: int, rng: np.random.Generator, device: Any) -> Any:
    """See `mc_dropout`."""
    x = _as_input(net, x)
    if device is not None:
        net, x = _moved(net, x, device)
    devices = [] if x.device.type == "cpu" else [x.device]
    device_type = x.device.type if devices else None
    forced = _ForceDropout()
    # Dropout draws from the global generator, which is put back afterwards.
    with _LOCK, torch.random.fork_rng(devices, device_type=device_type), torch.no_grad():
        start = torch.Generator(x.device).manual_seed(int(rng.integers(2**63))).get_state()
        _set_generator_state(start, x.device)
        with _with_only_dropout(net) as switched, forced:
            # The copies protect x from layers that work in place.
            outputs = [_first_pass(net, x.clone())]
            if not (switched or forced.called) or _generator_state(x.device).equal(start):
                raise ModelError(
                    "The network has no active dropout, so every sample would be the same. It "
                    "needs a torch.nn.Dropout or a call of torch.nn.functional.dropout, with p > 0."
                )
            size = sum(part.size for part in jax.tree.leaves(_stack(outputs)))
            require_memory(
                samples * size,
                f"{samples:,} samples of {size:,} outputs",
                "Lower samples, or pass some of the rows at a time.",
            )
            outputs += [net(x.clone()) for _ in range(samples - 1)]
    return _stack(outputs)


def to_numpy(tensor: Any) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _moved(net: Any, x: Any, device: Any) -> tuple[Any, Any]:
    """`x` is where the weights are. PyTorch has its own GPUs, which JAX need not see."""
    if device not in ("cpu", "gpu"):
        raise ModelError(f'device={device!r} is not valid. Give "cpu", "gpu" or None.')
    if (x.device.type == "cpu") == (device == "cpu"):
        return net, x
    if device == "gpu" and not torch.cuda.is_available():
        raise ModelError(
            'device="gpu", but PyTorch finds no GPU. Install its CUDA build, or use device="cpu".'
        )
    target = "cuda" if device == "gpu" else "cpu"
    return copy.deepcopy(net).to(target), x.to(target)


def _as_input(net: Any, x: Any) -> Any:
    """A tensor where the weights are, and of their precision unless it holds indices."""
    x = x if torch.is_tensor(x) else torch.from_numpy(np.array(x))
    for weight in itertools.chain(net.parameters(), net.buffers()):
        if weight.is_floating_point():
            embeds = torch.nn.Embedding, torch.nn.EmbeddingBag
            indexed = any(isinstance(module, embeds) for module in net.modules())
            keep = indexed and not x.is_floating_point()
            return x.to(weight.device, x.dtype if keep else weight.dtype)
    return x


def _first_pass(net: Any, x: Any) -> Any:
    try:
        return net(x)
    except RuntimeError as error:
        if "shape" not in str(error) and "size" not in str(error):
            raise
        raise ModelError(
            f"The network failed on x, which has shape {tuple(x.shape)}: {error}\n"
            "x needs its rows along the first axis, each as wide as the network's input."
        ) from error


@contextmanager
def _with_only_dropout(net: Any) -> Iterator[bool]:
    """Put all but the dropout layers in evaluation mode for a while. Yields whether any exist."""
    modes = [(module, module.training) for module in net.modules()]
    try:
        for module, _ in modes:
            module.training = _is_dropout_layer(module)
        yield any(module.training for module, _ in modes)
    finally:
        for module, training in modes:
            module.training = training


def _is_dropout_layer(module: Any) -> bool:
    """By type or name, since `_ForceDropout` cannot see recurrent, scripted or DropPath layers."""
    if isinstance(module, torch.nn.RNNBase):
        return module.dropout > 0
    name = getattr(module, "original_name", type(module).__name__).lower()
    holds_more = any(True for _ in itertools.chain(module.children(), module.buffers()))
    return not holds_more and ("drop" in name or name == "stochasticdepth")


def _generator_state(device: Any) -> Any:
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


def _set_generator_state(state: Any, device: Any) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def _stack(outputs: list[Any]) -> Any:
    first = outputs[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {name: _stack([output[name] for output in outputs]) for name in first}
    if isinstance(first, tuple | list):
        return tuple(_stack(list(parts)) for parts in zip(*outputs, strict=True))
    return to_numpy(torch.stack(outputs))
