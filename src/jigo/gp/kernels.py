"""The standard kernels. Each formula is written here once, for one pair of points."""

import math
from typing import Any

import jax.numpy as jnp

from jigo.distributions.ops import Array
from jigo.errors import ModelError
from jigo.gp.hyperparameters import hyperparameter
from jigo.gp.kernel import Kernel


class Stationary(Kernel):
    """variance × correlation(r²), where r is the Euclidean distance in length scales.

    Left out, `lengthscale` is fitted for each input. One number is shared by all inputs.
    """

    lengthscale: Any = hyperparameter("length")
    variance: Any = hyperparameter("variance")

    def correlation(self, squared: Array) -> Array:
        """The correlation at a squared distance r², in length scales. It is 1 at 0."""
        raise NotImplementedError(f"{type(self).__name__} must define correlation(squared).")

    def evaluate(self, a: Array, b: Array) -> Array:
        # Subtracting first keeps every digit of inputs that lie far from zero.
        squared = jnp.sum(jnp.square(a - b) * (1 / self.lengthscale) ** 2)
        return self.variance * self.correlation(squared)

    @staticmethod
    def distance(squared: Array) -> Array:
        """The square root, with a derivative of zero where a plain one's is infinite."""
        return jnp.sqrt(jnp.where(squared > 1e-200, squared, 1e-200))


class RBF(Stationary):
    """k = variance × exp(−r²/2): functions with derivatives of every order."""

    def correlation(self, squared: Array) -> Array:
        return jnp.exp(-0.5 * squared)

    def log_spectrum(self, frequency: Array) -> Array:
        """The log Fourier transform of the correlation, for one input of unit length scale."""
        return 0.5 * (math.log(2 * math.pi) - frequency**2)


class Matern(Stationary):
    """Functions with nu − ½ derivatives.

    With s = √(2 nu) r, k is variance × exp(−s) times 1 for nu = 0.5, 1 + s for nu = 1.5, and
    1 + s + s²/3 for nu = 2.5.
    """

    nu: float = 2.5

    def correlation(self, squared: Array) -> Array:
        s = self.distance(2 * self.nu * squared)
        polynomial = 1.0 if self.nu == 0.5 else 1 + s if self.nu == 1.5 else 1 + s + s * s * (1 / 3)
        return polynomial * jnp.exp(-s)

    def log_spectrum(self, frequency: Array) -> Array:
        """The log Fourier transform of the correlation, for one input of unit length scale."""
        nu = self.nu
        height = math.sqrt(2 * math.pi / nu) * math.gamma(nu + 0.5) / math.gamma(nu)
        return math.log(height) - (nu + 0.5) * jnp.log1p(frequency**2 / (2 * nu))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ModelError(
                f"Matern: nu is {self.nu!r}, but it must be 0.5, 1.5 or 2.5. "
                "For smoother functions, use RBF."
            )


class RationalQuadratic(Stationary):
    """k = variance × (1 + r²/(2 alpha))^−alpha: a mixture of RBF kernels of many length scales."""

    alpha: Any = hyperparameter("number")

    def correlation(self, squared: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(squared * (0.5 / self.alpha)))


class Periodic(Kernel):
    """k = variance × exp(−2 Σ sin²(π (a − b)/period) / lengthscale²), summed over the inputs.

    `lengthscale` has no units: the smaller it is, the more detail there is within one period.
    """

    period: Any = hyperparameter("period")
    lengthscale: Any = hyperparameter("number")
    variance: Any = hyperparameter("variance")

    def evaluate(self, a: Array, b: Array) -> Array:
        sines = jnp.sin((a - b) * (math.pi / self.period))
        return self.variance * jnp.exp(jnp.sum(jnp.square(sines) * (-2 / self.lengthscale**2)))


class Linear(Kernel):
    """k = Σ variance × (a − origin)(b − origin): planes through `origin`.

    `variance` is that of the slope. Left out, `origin` is the mean of the training inputs in
    GPRegressor, and zero elsewhere.
    """

    variance: Any = hyperparameter("slope")
    origin: Any = hyperparameter("origin")

    def evaluate(self, a: Array, b: Array) -> Array:
        return jnp.sum(self.variance * (a - self.origin) * (b - self.origin))


class White(Kernel):
    """Noise of that variance on each row. Like all noise, it is no part of the latent function."""

    variance: Any = hyperparameter("variance")

    def evaluate(self, a: Array, b: Array) -> Any:
        return 0.0

    def white(self, a: Array) -> Array:
        return self.variance
