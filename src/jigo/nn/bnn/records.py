"""What a file keeps of the draws of a Bayesian network, for each form that they take."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jigo.nn.bnn import draws, laplace, mean_field, networks
from jigo.nn.bnn.likelihoods import CategoricalLikelihood, Likelihood
from jigo.nn.stored_modules import numbers_in, pack_own, probe_input, require_same_outputs
from jigo.storage import Catalogue, Codec, Record, choose


def _mlp_fields(net: networks.MLP) -> dict[str, Any]:
    return {"layers": [(x.weight, x.bias) for x in net.layers], "dropout_rate": net.rate}


def _mlp(layers: list[tuple[np.ndarray, np.ndarray]], dropout_rate: Any) -> networks.MLP:
    if not all(weight.size for weight, _ in layers):
        raise ValueError("a layer has no weights")
    sizes = [layers[0][0].shape[-1], *(weight.shape[-2] for weight, _ in layers)]
    structure = jax.tree.structure(networks.random_mlp(sizes, np.random.default_rng(0)).layers)
    return networks.MLP(jax.tree.unflatten(structure, jax.tree.leaves(layers)), dropout_rate)


CATALOGUE = Catalogue({"SiLUNetwork": Codec(networks.MLP, _mlp_fields, _mlp)}, pack_own)


def to_record(functions: draws.NetworkDraws, width: int) -> Record:
    evaluate, shared, varying = functions.evaluate, functions.shared, functions.varying
    record: Record
    if evaluate is draws.with_weights:
        network, record = eqx.combine(varying, shared), {"form": "members"}
    elif evaluate is laplace.linear:
        network, free = eqx.combine(*shared[:2]), numbers_in(shared[0])
        chosen = [key in free for key in numbers_in(eqx.filter(network, eqx.is_inexact_array))]
        record = {"form": "linearised", "changes": varying, "free": chosen}
    elif isinstance(shared, mean_field.MeanField):
        logs = [
            mean_field.LOG_SD_SCALE * np.asarray(x, float)
            for x in jax.tree.leaves(shared.scaled_log_sd)
        ]
        network, record = shared.mean, {"form": "mean_field", "seeds": varying, "log_sd": logs}
    else:
        network, record = shared, {"form": "dropout", "seeds": varying}
    if isinstance(network, networks.ModuleAdapter):
        one = networks.member(network, 0) if record["form"] == "members" else network
        record["added_outputs"] = network.before, network.after
        record["probe"] = np.asarray(one(probe_input(width)))
        network = network.module
    return record | {"network": CATALOGUE.pack(network)}


def from_record(
    record: Record, network: Any, likelihood: Likelihood, width: int
) -> draws.NetworkDraws:
    """The inverse of `to_record`, given its unpacked `network`."""
    form = record["form"]

    def first(network: Any) -> Any:
        return networks.member(network, 0) if form == "members" else network

    if "added_outputs" in record:
        classes = isinstance(likelihood, CategoricalLikelihood)
        takes_key = networks.adapt_module(
            first(network), width, likelihood.outputs, classes
        ).takes_key
        before, after = record["added_outputs"]
        network = networks.ModuleAdapter(network, before, after, takes_key)
        require_same_outputs(np.asarray(first(network)(probe_input(width))), record["probe"])
    if form == "members":
        return draws.of_members(network)
    if form == "linearised":
        marks = iter(record["free"])
        free = jax.tree.map(lambda x: eqx.is_inexact_array(x) and next(marks), network)
        shared = *eqx.partition(network, free), likelihood
        return draws.NetworkDraws(laplace.linear, shared, record["changes"])
    if choose({"dropout": False, "mean_field": True}, form):
        scaled = [np.float32(x / mean_field.LOG_SD_SCALE) for x in record["log_sd"]]
        network = mean_field.MeanField(network)
        network = eqx.tree_at(lambda q: jax.tree.leaves(q.scaled_log_sd), network, scaled)
    return draws.NetworkDraws(draws.with_seed, network, record["seeds"])
