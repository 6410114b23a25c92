"""The variational autoencoder as a scikit-learn transformer."""

import itertools
import math
import numbers
import zlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from jigo.data import atomic, read_inputs, varies
from jigo.errors import ModelError
from jigo.nn.stored_modules import pack_own, probe_input, require_same_outputs, unpack_module
from jigo.nn.training.backends import to_device
from jigo.nn.training.loop import train
from jigo.nn.vae import network
from jigo.runtime import find_device, generator, require_count, require_memory
from jigo.storage import Catalogue, Codec, Record, StorableEstimator, Tree

#: Rows that are evaluated together. Fewer are padded to a power of four, so few shapes compile.
_BLOCK = 256
#: The default training is this many steps, or `_LEAST_EPOCHS` if that is longer.
_STEPS, _LEAST_EPOCHS = 2000, 20
_DENSE = Codec(
    network.Dense,
    lambda net: {"layers": list(net.layers)},
    lambda layers: network.Dense(tuple(layers)),
)


class Elbo(NamedTuple):
    """The bound on log p(x) for each row, in nats: `total` = `reconstruction` - `kl`."""

    total: np.ndarray
    reconstruction: np.ndarray
    kl: np.ndarray


@dataclass(eq=False, repr=False)
class VAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StorableEstimator):
    """z ~ N(0, I) and x ~ likelihood(decoder(z)), with an encoder that approximates p(z | x).

    Training maximises E log p(x | z) - kl_weight * KL(q(z | x) || p(z)), with both terms summed
    over their dimensions (Kingma and Welling, 2014). Rows may be flat or images.

    Args:
        latent: the size of z.
        hidden: the widths of the encoder's hidden layers. The decoder's are the reverse.
        likelihood: "bernoulli" for values from 0 to 1, or "gaussian".
        noise: the Gaussian's sd: a number, "shared", or "per_column" for unlike columns.
        encoder: an Equinox module from one row to the mean and the log variance of z, as a pair or
            end to end in one vector. It gets a `key` if it takes one.
        decoder: an Equinox module from z to one row of logits or means. With a Gaussian
            likelihood, both modules work in standardised units.
        kl_weight: the β of a β-VAE. It affects training, and never the reported bounds.
        warmup: the fraction of training over which the KL weight rises from zero.
        epochs: by default enough for 2,000 steps, and at least 20.
        validation_fraction: the share of rows held out to choose the best epoch.
        patience: stop after this many epochs, plus the warm-up's, without a better one.
        progress: whether to show a bar, by default only to a person.
        device: "cpu" or "gpu", for training and every method. By default it is as JAX finds it.

    Attributes:
        encoder_, decoder_: the trained modules.
        noise_sd_: for a Gaussian likelihood, the sd of each column's noise in the data's units.
        loss_, validation_loss_: minus the objective per row, in each epoch.
        best_epoch_: the epoch, from 0, whose weights were kept.
    """

    _FITTED = (
        *("location", "scale", "data_range", "row_shape", "noise_sd"),
        *("loss", "validation_loss", "best_epoch"),
    )
    _CATALOGUE = Catalogue({"ReLUNetwork": _DENSE}, pack_own)

    latent: int = 20
    hidden: tuple[int, ...] = (400,)
    _: KW_ONLY
    likelihood: str = "bernoulli"
    noise: str | float = "shared"
    encoder: Any = None
    decoder: Any = None
    kl_weight: float = 1.0
    warmup: float = 0.1
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float = 2e-3
    validation_fraction: float = 0.1
    patience: int | None = 20
    random_state: Any = 0
    progress: bool | None = None
    device: Any = None

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to the rows of X."""
        self._check_settings()
        X = self._rows(X, fitting=True)
        rng = generator(self.random_state, "random_state")
        self.location_, self.scale_ = self._units(X)
        self.data_range_ = float(X.min()), float(X.max())
        X = self._standardised(X)
        epochs = self.epochs or max(_LEAST_EPOCHS, _STEPS // math.ceil(len(X) / self.batch_size))
        trained = train(
            self._untrained(X, rng),
            network.loss,
            X,
            epochs=epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            held_out=rng.permutation(len(X))[: int(self.validation_fraction * len(X))],
            score=network.held_out_loss,
            patience=self.patience and self.patience + math.ceil(self.warmup * epochs),
            seed=rng,
            progress=self.progress,
            device=self.device,
        )
        self.network_ = eqx.nn.inference_mode(trained.model)
        self.encoder_, self.decoder_ = self.network_.encoder, self.network_.decoder
        self.loss_ = trained.loss + np.log(self.scale_).sum()
        self.validation_loss_ = trained.held_out_loss + np.log(self.scale_).sum()
        self.best_epoch_, self._n_features_out = int(trained.best_epoch), self.latent
        self.__dict__.pop("noise_sd_", None)
        if self.likelihood == "gaussian":
            self.noise_sd_ = np.asarray(self.network_.likelihood.sd) * self.scale_
        return self

    def transform(self, X: Any, return_std: bool = False) -> Any:
        """The mean of z for each row, of shape (rows, latent), with its sd if asked."""
        mean, sd = self._encode(X)
        return (mean, sd) if return_std else mean

    def inverse_transform(self, Z: Any) -> np.ndarray:
        """The mean of x for each row of latent values, shaped like the training rows."""
        check_is_fitted(self, "network_")
        Z = check_array(Z, dtype=np.float32, input_name="Z")
        if Z.shape[1] != self._n_features_out:
            raise ModelError(
                f"Z has {Z.shape[1]} columns, but the latent space has {self._n_features_out}. "
                "Give rows like those that transform returns."
            )
        (means,) = self._evaluate(network.decode, Z)
        return (means * self.scale_ + self.location_).reshape(-1, *self.row_shape_)

    def reconstruct(self, X: Any) -> np.ndarray:
        """Each row as decoded from the mean of its z, in the shape of X."""
        return self.inverse_transform(self._encode(X)[0]).reshape(np.shape(X))

    def sample(
        self, draws: int = 1, *, noise: bool = False, random_state: Any = None
    ) -> np.ndarray:
        """New rows: the means of x for draws of z from the prior, or with `noise` draws of x."""
        check_is_fitted(self, "network_")
        require_count("draws", draws)
        require_memory(
            2 * int(draws) * (self.scale_.size + self.latent),
            f"{draws:,} new rows",
            "Take fewer draws.",
        )
        rng = generator(random_state, "random_state")
        means = self.inverse_transform(rng.standard_normal((draws, self._n_features_out)))
        if not noise:
            return means
        if isinstance(self.network_.likelihood, network.BernoulliOutput):
            return (rng.random(means.shape) < means).astype(means.dtype)
        return rng.normal(means, self.noise_sd_.reshape(self.row_shape_))

    def elbo(self, X: Any, samples: int = 16, *, random_state: Any = 0) -> Elbo:
        """The lower bound of each row with its two terms. The KL term is exact."""
        reconstruction, kl, _ = self._bounds(X, samples, random_state)
        return Elbo(reconstruction - kl, reconstruction, kl)

    def log_likelihood(self, X: Any, samples: int = 500, *, random_state: Any = 0) -> np.ndarray:
        """log p(x) for each row, by importance sampling from the encoder (Burda et al., 2016).

        Its expectation is the ELBO for one sample, and rises to the truth with more.
        """
        return self._bounds(X, samples, random_state)[2]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean ELBO per row."""
        return float(self.elbo(X).total.mean())

    def plot_reconstructions(self, X: Any, count: int = 12, *, shape: Any = None) -> Any:
        """A figure of the first rows above their reconstructions. `shape` is that of one image."""
        from jigo.nn.vae.plots import plot_reconstructions

        return plot_reconstructions(self, X, count, shape)

    def plot_samples(self, count: int = 36, *, shape: Any = None, random_state: Any = 0) -> Any:
        """A figure of images decoded from the prior."""
        from jigo.nn.vae.plots import plot_samples

        return plot_samples(self, count, shape, random_state)

    def plot_latent(self, X: Any, labels: Any = None, *, ax: Any = None) -> Any:
        """A figure of the rows along the two latent dimensions in which they vary most."""
        from jigo.nn.vae.plots import plot_latent

        return plot_latent(self._encode(X)[0], labels, ax)

    def _to_record(self) -> Record:
        record, net, noise = super()._to_record(), self.network_, None
        if isinstance(net.likelihood, network.GaussianOutput):
            log_excess = network.LOG_NOISE_SCALE * np.asarray(net.likelihood.free, float)
            noise = {"log_excess": log_excess, "known": net.likelihood.known}
        built_in = type(net.encoder) is type(net.decoder) is network.Dense
        return record | {
            "encoder": self._CATALOGUE.pack(net.encoder),
            "decoder": self._CATALOGUE.pack(net.decoder),
            "noise": noise,
            "latent": int(self._n_features_out),
            "probe": None if built_in else self._probe(),
        }

    @classmethod
    def _unpack(cls, setting: str, tree: Tree, model: Any) -> Any:
        if isinstance(model, VAE):
            model = model.encoder, model.decoder
        if isinstance(model, tuple | list) and len(model) == 2:
            model = model[setting == "decoder"]
        return unpack_module(cls._CATALOGUE, tree, model, setting)

    def _restore(self, record: Record, model: Any) -> None:
        likelihood: network.BernoulliOutput | network.GaussianOutput = network.BernoulliOutput()
        if (noise := record["noise"]) is not None:
            free = np.float32(noise["log_excess"] / network.LOG_NOISE_SCALE)
            likelihood = network.GaussianOutput(free, noise["known"])
        self.encoder_ = self._unpack("encoder", record["encoder"], model)
        self.decoder_ = self._unpack("decoder", record["decoder"], model)
        settings = self.row_shape_, float(self.kl_weight), float(self.warmup)
        self.network_ = network.Autoencoder(self.encoder_, self.decoder_, likelihood, *settings)
        self._n_features_out = record["latent"]
        if record["probe"] is not None:
            require_same_outputs(self._probe(), record["probe"])

    def _probe(self) -> np.ndarray:
        net, key = self.network_, jax.random.key(0)
        mean, log_variance = net.encode(probe_input(self.n_features_in_), key)
        return np.concatenate([mean, log_variance, net.decode(probe_input(len(mean)), key)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.three_d_array = True
        return tags

    def _encode(self, X: Any) -> list[np.ndarray]:
        X = self._standardised(self._rows(X))
        return self._evaluate(network.encode, X)

    def _evaluate(self, function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        device = find_device(self.device)
        return _in_blocks(partial(function, to_device(self.network_, device)), *arrays)

    def _bounds(self, X: Any, samples: int, random_state: Any) -> tuple[np.ndarray, ...]:
        require_count("samples", samples)
        X = self._standardised(self._rows(X))
        # Seeded by its own values, a row scores the same whichever rows come with it.
        seed = generator(random_state, "random_state").integers(2**32)
        seeds = np.array([(seed, zlib.crc32(row.tobytes())) for row in X], np.uint32)
        bounds = partial(network.bounds, samples=np.array(samples, np.int32))
        fit, kl, weighted = (part.astype(float) for part in self._evaluate(bounds, X, seeds))
        log_jacobian = np.log(self.scale_).sum()
        return fit - log_jacobian, kl, weighted - log_jacobian

    def _rows(self, X: Any, fitting: bool = False) -> np.ndarray:
        """X as a checked matrix, with images flattened."""
        if not fitting:
            check_is_fitted(self, "network_")
        shape = None
        if len(X.shape if hasattr(X, "shape") else np.asarray(X).shape) > 2:
            X = np.asanyarray(X)
            shape, X = X.shape[1:], X.reshape(len(X), math.prod(X.shape[1:]))
        X = read_inputs(self, X, reset=fitting, dtype=[np.float64, np.float32])
        if fitting:
            self.row_shape_ = shape or X.shape[1:]
        elif shape and len(self.row_shape_) > 1 and shape != self.row_shape_:
            raise ModelError(
                f"The rows of X have shape {shape}, but the VAE was fitted to {self.row_shape_}. "
                "Put their axes in that order."
            )
        if self.likelihood == "bernoulli" and (faulty := (X < 0) | (X > 1)).any():
            row, column = np.argwhere(faulty)[0].tolist()
            name = self.feature_names_in_[column] if hasattr(self, "feature_names_in_") else column
            raise ModelError(
                f"X is {X[row, column]} at row {row}, column {name!r}, but every value must be "
                "from 0 to 1 for a Bernoulli likelihood. Divide pixels by their largest value, or "
                'use likelihood="gaussian".'
            )
        return X

    def _units(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The location and the scale of each column."""
        if self.likelihood == "bernoulli":
            return np.zeros(X.shape[1], np.float32), np.ones(X.shape[1], np.float32)
        variances = np.where(varies(X), X.var(axis=0, dtype=float), 0)
        if self.noise != "per_column":
            variances[:] = variances.mean()
        return X.mean(axis=0, dtype=float), np.sqrt(np.where(variances > 0, variances, 1))

    def _standardised(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            if self.likelihood != "bernoulli":
                X = (X - self.location_) / self.scale_
            return X.astype(np.float32, copy=False)

    def _untrained(self, X: np.ndarray, rng: np.random.Generator) -> network.Autoencoder:
        width, hidden = X.shape[1], self._hidden()
        likelihood: network.BernoulliOutput | network.GaussianOutput
        if self.likelihood == "bernoulli":
            # The decoder starts at each column's frequency, by Laplace's rule so as to be finite.
            ones = X.sum(axis=0, dtype=float)
            likelihood, start = network.BernoulliOutput(), np.log((ones + 1) / (len(X) - ones + 1))
        else:
            free = np.zeros(width if self.noise == "per_column" else 1, np.float32)
            known = None if isinstance(self.noise, str) else float(self.noise / self.scale_[0])
            likelihood, start = network.GaussianOutput(free, known), np.zeros(width)
        encoder, decoder = self.encoder, self.decoder
        weights = sum(a * b for a, b in itertools.pairwise((width, *hidden, int(self.latent))))
        weights *= (encoder is None) + (decoder is None)
        require_memory(2 * weights, f"Training {weights:,} weights", "Lower hidden or latent.")
        if encoder is None:
            encoder = network.dense((width, *hidden, 2 * self.latent), rng)
        if decoder is None:
            decoder = network.dense((self.latent, *hidden[::-1], width), rng, start)
        size = self.latent
        wanted = f"a mean and a log variance for latent={size}"
        shapes = _output_shapes("encoder", encoder, self.row_shape_)
        if shapes not in ([(2 * size,)], [(size,), (size,)]):
            raise ModelError(f"The encoder returns shapes {shapes}, but it must give {wanted}.")
        shapes = _output_shapes("decoder", decoder, (size,))
        if [math.prod(shape) for shape in shapes] != [width]:
            raise ModelError(
                f"The decoder returns shapes {shapes}, but it must give one array with a value "
                f"for each of the {width} columns of X."
            )
        settings = self.row_shape_, float(self.kl_weight), float(self.warmup)
        net = network.Autoencoder(encoder, decoder, likelihood, *settings)
        return eqx.nn.inference_mode(net, False)

    def _hidden(self) -> tuple[int, ...]:
        return tuple(np.atleast_1d(self.hidden).tolist())

    def _check_settings(self) -> None:
        require_count("latent", self.latent)
        require_count("batch_size", self.batch_size)
        for name in ("epochs", "patience"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for width in self._hidden():
            require_count("hidden", width)

        def within(value: Any, limit: float) -> bool:
            return isinstance(value, numbers.Real) and 0 <= float(value) < limit

        learned = isinstance(self.noise, str) and self.noise in ("shared", "per_column")
        known = within(self.noise, math.inf) and self.noise != 0
        for name, valid, expected in (
            ("likelihood", self.likelihood in ("bernoulli", "gaussian"), "bernoulli or gaussian"),
            ("noise", learned or known, '"shared", "per_column" or a positive sd'),
            ("kl_weight", within(self.kl_weight, math.inf), "a number of at least 0"),
            ("warmup", within(self.warmup, 1) or self.warmup == 1, "a fraction from 0 to 1"),
            ("validation_fraction", within(self.validation_fraction, 1), "a fraction below 1"),
        ):
            if not valid:
                raise ModelError(f"{name}={getattr(self, name)!r} is not valid. Give {expected}.")
        if self.likelihood == "bernoulli" and self.noise != "shared":
            raise ModelError(
                f'noise={self.noise!r} is for likelihood="gaussian". Add that, or leave noise out.'
            )


def _output_shapes(name: str, module: Any, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    try:
        given = jax.ShapeDtypeStruct(shape, np.float32)
        output = jax.eval_shape(lambda x: network.call(module, x, jax.random.key(0)), given)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The {name} failed on an input of shape {shape}: {error}\n"
            "It must be an Equinox module without state that takes one such input."
        ) from error
    return [part.shape for part in jax.tree.leaves(output)]


def _in_blocks(function: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
    """The outputs of a compiled function of rows, in bounded memory and all finite."""
    rows = len(arrays[0])
    size = min(_BLOCK, 4 ** math.ceil(math.log(rows, 4)))
    blocks = np.minimum(np.arange(size * math.ceil(rows / size)), rows - 1).reshape(-1, size)
    found = [function(*(array[block] for array in arrays)) for block in blocks]
    outputs = [np.concatenate(parts)[:rows] for parts in zip(*found, strict=True)]
    for output in outputs:
        if not np.isfinite(output).all():
            raise ModelError(
                f"The VAE overflowed at row {np.argwhere(~np.isfinite(output))[0, 0]}, which is "
                "far outside what it was fitted to. Check that row's units."
            )
    return outputs
