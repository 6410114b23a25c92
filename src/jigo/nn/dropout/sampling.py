"""Monte Carlo dropout for a network that is already trained."""

import sys
from typing import Any

import numpy as np

from jigo.errors import ModelError
from jigo.runtime import generator, require_count


def mc_dropout(
    net: Any,
    x: Any,
    samples: int = 100,
    *,
    seed: int | None = None,
    state: Any = None,
    device: Any = None,
) -> Any:
    """The outputs of `net` under random dropout masks, of shape (samples, rows, ...).

    Their mean is the prediction, and their spread is the network's uncertainty about it
    (Gal and Ghahramani, 2016). Only dropout is switched on: batch norm keeps to its running
    statistics, so no row affects another. The network is left as it was found.

    Args:
        net: an Equinox module, called on one row as `net(row, key=key)`, or a PyTorch module,
            called on all of them as `net(x)`.
        x: the inputs, with the rows along the first axis.
        samples: how many masks to draw for each row.
        seed: fixes the masks.
        state: the `equinox.nn.State` of a stateful network, called as `net(row, state, key=key)`.
        device: "cpu" or "gpu". By default the network runs where its weights are. A PyTorch module
            that is elsewhere is copied for the call.

    Returns:
        A NumPy array, or a tuple or dict of them if that is what the network returns.
    """
    require_count("samples", samples)
    rng = generator(seed)
    # Whoever holds a PyTorch module has imported PyTorch.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(net, torch.nn.Module):
        from jigo.nn.dropout import torch_backend

        if state is not None:
            raise ModelError("state= is for Equinox. A PyTorch module holds its own, so omit it.")
        _check_inputs(torch_backend.to_numpy(x) if torch.is_tensor(x) else x)
        outputs = torch_backend.draw(net, x, int(samples), rng, device)
    else:
        from jigo.nn.dropout import equinox_backend

        outputs = equinox_backend.draw(net, _check_inputs(x), int(samples), rng, state, device)
    _check_outputs(outputs)
    return outputs


def _check_inputs(x: Any) -> np.ndarray:
    values = np.asarray(x)
    if values.dtype.kind not in "biuf" or not values.ndim or not values.size:
        raise ModelError(
            f"x has shape {values.shape} and type {values.dtype}, but it must be an array of "
            "numbers with at least one row along its first axis."
        )
    faulty = np.argwhere(~np.isfinite(values))
    if len(faulty):
        raise ModelError(
            f"x is {values[tuple(faulty[0])]} at row {faulty[0, 0]}, but every value must be a "
            "finite number. Drop that row or fill it in."
        )
    return values


def _check_outputs(outputs: Any) -> None:
    if isinstance(outputs, np.ndarray):
        if np.isnan(outputs).any():
            position = tuple(np.argwhere(np.isnan(outputs))[0].tolist())
            raise ModelError(
                f"The network gave NaN at (sample, row, ...) = {position}, from finite inputs. "
                "Check its weights, which are NaN if training diverged, and the scale of x."
            )
    elif outputs is not None:
        for part in outputs.values() if isinstance(outputs, dict) else outputs:
            _check_outputs(part)
