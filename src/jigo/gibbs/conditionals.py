"""Gibbs updates, each of which draws one block from its full conditional."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jigo._typing import Array, Shape
from jigo.compiler import Kernel, Runner, unpack
from jigo.data import first_true, position
from jigo.distributions.special import draw_log_gamma
from jigo.errors import ModelError
from jigo.ir import Parameter, ParameterState, Program, compile_for_values, value_range
from jigo.passes import Enumeration

#: Takes one step. Its argument is the gain for tuning, which is 0 after warm-up.
UpdateStep = Callable[[float], None]
ConditionalDensity = Callable[[Mapping[str, Array]], Array]
#: Far enough from 1 that one of the two terms of `a log x - b x` vanishes beside the other.
_FAR = 2.0**200
_TINY, _BELOW_ONE = np.finfo(float).tiny, np.nextafter(1.0, 0.0)


class Update:
    """A transition of some `parameters` that leaves the posterior invariant."""

    description: str
    #: The shapes of the arguments that `_outputs` takes after the values of all parameters.
    _extras: Sequence[Shape] = ()
    _outputs: Callable[..., list[Array]]

    def __init__(self, program: Program, parameters: Sequence[Parameter], native: bool) -> None:
        self.program, self.parameters, self.native = program, parameters, native

    @functools.cached_property
    def kernel(self) -> Kernel:
        return compile_for_values(self.program, self._outputs, self._extras, self.native)

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        """The step of one chain, which changes `state` in place."""
        raise NotImplementedError


class EnumeratedUpdate(Update):
    """An exact draw of discrete parameters, by enumerating their values."""

    def __init__(self, enumeration: Enumeration, native: bool, description: str) -> None:
        super().__init__(enumeration.program, enumeration.parameters, native)
        self._enumeration, self.description = enumeration, description

    @functools.cached_property
    def kernel(self) -> Kernel:
        return self._enumeration.kernel()

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        runner = Runner(self.kernel, state.packed)
        places = [state.values[site.name] for site in self.parameters]

        def step(gain: float) -> None:
            rng.random(out=runner.settings[0])
            for place, value in zip(places, runner(), strict=True):
                place[...] = value

        return step


class ConjugateUpdate(Update):
    """An exact draw from a Beta, Dirichlet, Gamma or InverseGamma conditional.

    Its parameters are read off the gradient of the log density at one or two values.
    """

    def __init__(
        self,
        program: Program,
        site: Parameter,
        native: bool,
        family: str,
        density: ConditionalDensity,
    ) -> None:
        super().__init__(program, [site], native)
        self._site, self._family, self._density = site, family, density
        self.description = f"exact draw from its {family} conditional"

    def _outputs(self, values: Mapping[str, Array]) -> list[Array]:
        site = self._site

        def slope(x: float) -> Array:
            """The derivative with respect to log x."""
            gradient = jax.grad(lambda value: self._density({**values, site.name: value}))
            return x * gradient(jnp.full(site.shape, x))

        if self._family == "Dirichlet":
            return [slope(1 / site.shape[-1]) + 1]
        if self._family == "Beta":
            successes = slope(1 / _FAR)
            return [successes + 1, successes - slope(0.5) + 1]
        sign = 1 if self._family == "Gamma" else -1
        near, far = sign * slope(_FAR**-sign), sign * slope(_FAR**sign)
        return [near + sign, (near - far) / _FAR]

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        runner, place = Runner(self.kernel, state.packed), state.values[self._site.name]

        def dirichlet(alpha: np.ndarray) -> np.ndarray:
            logs = draw_log_gamma(rng, alpha)
            shares = np.exp(logs - logs.max(-1, keepdims=True))
            return shares / shares.sum(-1, keepdims=True)

        draws: dict[str, Callable[..., Any]] = {
            "Beta": lambda a, b: np.minimum(rng.beta(a, b), _BELOW_ONE),
            "Dirichlet": dirichlet,
            "Gamma": lambda a, b: rng.standard_gamma(a) / b,
            "InverseGamma": lambda a, b: np.minimum(b / rng.standard_gamma(a), 1 / _TINY),
        }
        draw, arguments = draws[self._family], runner.outputs

        def step(gain: float) -> None:
            runner()
            # A draw that has rounded to a bound stands for one just inside it.
            np.maximum(draw(*arguments), _TINY, out=place)

        return step


class GaussianUpdate(Update):
    """An exact draw from a normal conditional, whose gradient is `shift - precision @ x`."""

    def __init__(
        self,
        program: Program,
        sites: Sequence[Parameter],
        native: bool,
        correlated: bool,
        density: ConditionalDensity,
    ) -> None:
        super().__init__(program, sites, native)
        self._size, self._density = sum(site.node.size for site in sites), density
        self._correlated = correlated and self._size > 1
        whose = "their joint" if len(sites) > 1 else "its"
        self.description = f"exact draw from {whose} Normal conditional"

    def _outputs(self, values: Mapping[str, Array]) -> list[Array]:
        def log_density(flat: Any) -> Array:
            arrays = unpack(flat, [site.shape for site in self.parameters])
            names = (site.name for site in self.parameters)
            return self._density({**values, **dict(zip(names, arrays, strict=True))})

        shift, change = jax.linearize(jax.grad(log_density), jnp.zeros(self._size))
        if self._correlated:
            return [shift, jax.vmap(change)(-np.eye(self._size))]
        return [shift, change(-np.ones(self._size))]

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        from scipy.linalg import lapack

        runner, draw = Runner(self.kernel, state.packed), np.empty(self._size)
        parts = unpack(draw, [site.shape for site in self.parameters])
        places = [state.values[site.name] for site in self.parameters]

        def step(gain: float) -> None:
            (shift, precision), noise = runner(), rng.standard_normal(self._size)
            if self._correlated:
                factor, singular = lapack.dpotrf(precision, lower=True)
                draw[:] = lapack.dpotrs(factor, shift + factor @ noise, lower=True)[0]
            else:
                singular = not precision.all()
                draw[:] = (shift + np.sqrt(precision) * noise) / precision
            if singular:
                raise ModelError(
                    f"The conditional of {[site.name for site in self.parameters]} is flat in some "
                    "direction. Give priors on the scale of the data, or remove what the data "
                    "cannot tell apart."
                )
            for place, part in zip(places, parts, strict=True):
                place[...] = part

        return step


class UserUpdate(Update):
    """A draw from a conditional that the user wrote."""

    def __init__(self, program: Program, site: Parameter, function: Callable[..., Any]) -> None:
        super().__init__(program, [site], True)
        self._function = function

    def start(self, state: ParameterState, rng: np.random.Generator) -> UpdateStep:
        (site,), sites = self.parameters, self.program.parameters
        low, high = value_range(self.program, site) if not site.event_ndim else (-np.inf, np.inf)

        def step(gain: float) -> None:
            values = {s.name: state.values[s.name].astype(s.node.dtype)[()] for s in sites}
            result = self._function(values, rng)
            value = np.asarray(result)
            if value.shape != site.shape or value.dtype.kind not in "fiub":
                raise ModelError(
                    f"The conditional of '{site.name}' returned {result!r:.60}, of shape "
                    f"{value.shape}. Return one draw: numbers of shape {site.shape}."
                )
            fine = np.isfinite(value) & (value >= low) & (value <= high)
            if not (fine := fine & (value % 1 == 0) if site.discrete else fine).all():
                raise ModelError(
                    f"The conditional of '{site.name}' returned {value[first_true(~fine)]}"
                    f"{position(first_true(~fine))}, which its {type(site.distribution).__name__} "
                    "prior rules out. Return a value inside the support."
                )
            state.values[site.name][...] = value

        return step
