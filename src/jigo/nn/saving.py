"""What a file keeps of a Bayesian network or a VAE.

jigo's own networks are kept as their layers. A user's module is kept as its numbers, by their
paths in it, and gets the rest from the module in `model=`.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jigo import storage
from jigo.errors import ModelError
from jigo.nn import draws, laplace, mean_field, networks, vae_network
from jigo.nn.domain import Domain
from jigo.nn.estimators import BayesianClassifier, BayesianRegressor
from jigo.nn.likelihoods import Categorical, Gaussian
from jigo.nn.predictive import NoiseCalibration
from jigo.nn.vae import VAE
from jigo.storage import Record, Tree, Unstorable, objects

ESTIMATORS = {
    "BayesianRegressor": BayesianRegressor,
    "BayesianClassifier": BayesianClassifier,
    "VAE": VAE,
}
_FITTED = {
    "BayesianRegressor": ("X_centre", "X_scale", "details", "y_centre", "y_scale"),
    "BayesianClassifier": ("X_centre", "X_scale", "details", "classes", "temperature"),
    "VAE": (
        *("location", "scale", "data_range", "row_shape", "noise_sd"),
        *("loss", "validation_loss", "best_epoch"),
    ),
}


def _mlp(layers: list[tuple[np.ndarray, np.ndarray]], dropout_rate: Any) -> networks.MLP:
    if not all(weight.size for weight, _ in layers):
        raise ValueError("a layer has no weights")
    sizes = [layers[0][0].shape[-1], *(weight.shape[-2] for weight, _ in layers)]
    structure = jax.tree.structure(networks.random_mlp(sizes, np.random.default_rng(0)).layers)
    return networks.MLP(jax.tree.unflatten(structure, jax.tree.leaves(layers)), dropout_rate)


_CATALOGUE = objects.Catalogue(
    {
        "SiLUNetwork": objects.Entry(
            networks.MLP,
            lambda net: {
                "layers": [(layer.weight, layer.bias) for layer in net.layers],
                "dropout_rate": net.rate,
            },
            _mlp,
        ),
        "ReLUNetwork": objects.Entry(
            vae_network.Dense,
            lambda net: {"layers": list(net.layers)},
            lambda layers: vae_network.Dense(tuple(layers)),
        ),
    }
)


def save(estimator: Any, path: storage.FilePath) -> None:
    name = objects.name_in(ESTIMATORS, estimator)
    is_vae = isinstance(estimator, VAE)
    check_is_fitted(estimator, "network_" if is_vae else "draws_")
    contents = {
        "estimator": name,
        "settings": _CATALOGUE.settings(estimator, _pack_own),
        "fitted": objects.fitted(estimator, _FITTED[name]),
    }
    contents |= _of_vae(estimator) if is_vae else _of_draws(estimator)
    storage.write(path, "network", contents)


def restore(contents: Tree, model: Any = None) -> Any:
    """`model` is the user's module, a VAE's (encoder, decoder), or an estimator that has them."""
    name = contents["estimator"]
    kind = objects.choose(ESTIMATORS, name)
    if isinstance(model, kind):
        given = model.get_params(deep=False)
    elif kind is VAE and isinstance(model, tuple | list) and len(model) == 2:
        given = dict(zip(("encoder", "decoder"), model, strict=True))
    else:
        given = dict.fromkeys(("network", "encoder", "decoder"), model)
    settings = {key: _unpack(x, given, key) for key, x in contents["settings"].items()}
    estimator = kind(**settings)
    objects.set_fitted(estimator, _FITTED[name], contents["fitted"])
    (_restore_vae if kind is VAE else _restore_draws)(estimator, contents, given)
    return estimator


def _of_draws(estimator: Any) -> Tree:
    evaluate, shared = estimator.draws_.evaluate, estimator.draws_.shared
    varying = estimator.draws_.varying
    found: dict[str, Any]
    if evaluate is draws.with_weights:
        network, found = eqx.combine(varying, shared), {"form": "members"}
    elif evaluate is laplace.linear:
        network, free = eqx.combine(*shared[:2]), _numbers(shared[0])
        chosen = [key in free for key in _numbers(eqx.filter(network, eqx.is_inexact_array))]
        found = {"form": "linearised", "changes": varying, "free": chosen}
    elif isinstance(shared, mean_field.MeanField):
        logs = [mean_field.PACE * np.asarray(x, float) for x in jax.tree.leaves(shared.spread)]
        network, found = shared.mean, {"form": "mean_field", "seeds": varying, "log_sd": logs}
    else:
        network, found = shared, {"form": "dropout", "seeds": varying}
    if isinstance(network, networks.Adapted):
        found["added_outputs"] = network.before, network.after
        found["probe"] = _probe(network, found["form"], estimator.n_features_in_)
        network = network.module
    found["network"] = _CATALOGUE.pack(network, _pack_own)
    if estimator.domain_ is not None:
        found["domain"] = estimator.domain_._asdict()
    if isinstance(estimator, BayesianRegressor):
        found["calibration"] = estimator.calibration_._asdict()
    return found


def _restore_draws(estimator: Any, contents: Tree, given: dict[str, Any]) -> None:
    likelihood: Gaussian | Categorical = Gaussian()
    if classes := isinstance(estimator, BayesianClassifier):
        likelihood = Categorical(len(estimator.classes_))
    else:
        estimator.calibration_ = NoiseCalibration(**contents["calibration"])
    estimator.domain_ = Domain(**contents["domain"]) if "domain" in contents else None
    network, form = _unpack(contents["network"], given, "network"), contents["form"]
    if "added_outputs" in contents:
        width = estimator.n_features_in_
        one = networks.member(network, 0) if form == "members" else network
        takes_key = networks.adapted(one, width, likelihood.outputs, classes).takes_key
        before, after = contents["added_outputs"]
        network = networks.Adapted(network, before, after, takes_key)
        _require_same(_probe(network, form, width), contents["probe"])
    if form == "members":
        estimator.draws_ = draws.of_members(network)
    elif form == "linearised":
        marks = iter(contents["free"])
        free = jax.tree.map(lambda x: eqx.is_inexact_array(x) and next(marks), network)
        shared = *eqx.partition(network, free), likelihood
        estimator.draws_ = draws.Draws(laplace.linear, shared, contents["changes"])
    else:
        if objects.choose({"dropout": False, "mean_field": True}, form):
            spread = [np.float32(x / mean_field.PACE) for x in contents["log_sd"]]
            network = mean_field.MeanField(network)
            network = eqx.tree_at(lambda q: jax.tree.leaves(q.spread), network, spread)
        estimator.draws_ = draws.Draws(draws.with_seed, network, contents["seeds"])


def _of_vae(vae: VAE) -> Tree:
    net, noise = vae.network_, None
    if isinstance(net.likelihood, vae_network.Gaussian):
        log_excess = vae_network.NOISE_PACE * np.asarray(net.likelihood.free, float)
        noise = {"log_excess": log_excess, "known": net.likelihood.known}
    own = not all(type(part) is vae_network.Dense for part in (net.encoder, net.decoder))
    return {
        "encoder": _CATALOGUE.pack(net.encoder, _pack_own),
        "decoder": _CATALOGUE.pack(net.decoder, _pack_own),
        "noise": noise,
        "latent": int(vae._n_features_out),
        "probe": _vae_probe(vae) if own else None,
    }


def _restore_vae(vae: Any, contents: Tree, given: dict[str, Any]) -> None:
    likelihood: vae_network.Bernoulli | vae_network.Gaussian = vae_network.Bernoulli()
    if (noise := contents["noise"]) is not None:
        free = np.float32(noise["log_excess"] / vae_network.NOISE_PACE)
        likelihood = vae_network.Gaussian(free, noise["known"])
    vae.encoder_, vae.decoder_ = (_unpack(contents[k], given, k) for k in ("encoder", "decoder"))
    settings = vae.row_shape_, float(vae.kl_weight), float(vae.warmup)
    vae.network_ = vae_network.Autoencoder(vae.encoder_, vae.decoder_, likelihood, *settings)
    vae._n_features_out = contents["latent"]
    if contents["probe"] is not None:
        _require_same(_vae_probe(vae), contents["probe"])


def _ramp(size: int) -> Any:
    return jax.numpy.asarray(np.linspace(-1, 2, size, dtype=np.float32))


def _probe(network: Any, form: str, width: int) -> np.ndarray:
    """The outputs at one made-up row, by which a user's module is known again."""
    return np.asarray((networks.member(network, 0) if form == "members" else network)(_ramp(width)))


def _vae_probe(vae: Any) -> np.ndarray:
    net, key = vae.network_, jax.random.key(0)
    mean, log_variance = net.encode(_ramp(vae.n_features_in_), key)
    return np.concatenate([mean, log_variance, net.decode(_ramp(len(mean)), key)])


def _require_same(found: np.ndarray, stored: np.ndarray) -> None:
    # The tolerance leaves room for a GPU's shorter products.
    if found.shape != stored.shape or np.abs(found - stored).max() > 5e-3 * np.abs(stored).max():
        raise ModelError(
            "With the stored weights, the module in model= gives other outputs than it did in the "
            "fit. Give one with the same layers and activations."
        )


def _numbers(module: Any) -> dict[str, Any]:
    """The arrays and plain numbers in a module, by their paths."""
    return {_path(at): x for at, x in jax.tree.leaves_with_path(module) if eqx.is_array_like(x)}


def _path(at: Any) -> str:
    return jax.tree_util.keystr(at, simple=True, separator=".")


def _pack_own(module: Any) -> Record:
    if not callable(module):
        raise Unstorable.of(module)
    return Record("own", {"class": type(module).__name__, "numbers": _numbers(module)})


def _unpack(tree: Tree, given: dict[str, Any], role: str) -> Any:
    def fill(record: Record) -> Any:
        stored, module = objects.choose({"own": record.fields}, record.name), given.get(role)
        if type(module).__name__ != stored["class"]:
            form = "module" if role == "network" else "(encoder, decoder)"
            raise ModelError(
                f"The {role} is a {stored['class']!r:.60} of your own, and a file holds no code. "
                f"Pass one, with any weights: jg.load(path, model={form})."
            )
        numbers, ours = stored["numbers"], _numbers(module)
        for key in ours | numbers:
            shape, fitted = np.shape(ours.get(key, 0)), np.shape(numbers.get(key, 0))
            # The members of an ensemble lie along one more axis.
            if key not in ours or key not in numbers or shape not in (fitted, fitted[1:]):
                raise ModelError(
                    f"The {role} in model= differs from the fit's at {key!r:.80}. Give one with "
                    "the same layers and sizes."
                )
        return jax.tree.map_with_path(lambda at, x: numbers.get(_path(at), x), module)

    return _CATALOGUE.unpack(tree, fill)
