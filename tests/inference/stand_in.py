"""Run by test_device.py, in a process where JAX has a second CPU device and prefers it.

That device is to jigo what a GPU would be: another place for arrays, which JAX uses by default.
"""

import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jigo as jg
from tests.inference.test_device import ROWS, SHORT, regression

OTHER = "cpu:1"
jax.config.update("jax_default_device", jax.devices("cpu")[1])
warnings.simplefilter("ignore", jg.ConvergenceWarning)
calls, jit = [], jax.jit


def watched(function, **options):
    """`jax.jit`, with a record of what each call sends, where it runs and how long its code is."""
    compiled, lengths = jit(function, **options), []

    def call(*arguments):
        result, given = compiled(*arguments), jax.tree.leaves(arguments)
        outputs = jax.tree.leaves(result)
        if not isinstance(outputs[0], jax.core.Tracer):
            lengths[:] = lengths or [len(compiled.lower(*arguments).as_text())]
            resident = [x for x in given if isinstance(x, jax.Array)]
            record = {
                "ran_on": {device.id for x in outputs for device in x.devices()},
                "sent": [x.size for x in given if not isinstance(x, jax.Array)],
                "received": [x.size for x in outputs],
                "data_on": {device.id for x in resident for device in x.devices()},
                "data": [(id(x), x.size) for x in resident],
                "code": lengths[0],
            }
            calls.append(record)
        return result

    return call


def observed(job):
    calls.clear()
    return job(), list(calls)


@jg.model
def ordered():
    """Sorting has no rule in NumPy, so a simulation takes XLA."""
    jg.deterministic("sorted", jax.numpy.sort(jg.param("x", jg.Normal(0, 1), 2)))


def main(folder):
    jax.jit, model, found = watched, regression(), {}
    post, found["sample"] = observed(lambda: jg.sample(model, 200, device=OTHER, **SHORT))
    fit, found["variational"] = observed(
        lambda: jg.variational(model, batch_size=ROWS // 10, seed=0, device=jax.devices("cpu")[1])
    )
    plain, found["default"] = observed(lambda: jg.sample(model, 20, **SHORT))
    _, found["xla"] = observed(lambda: jg.sample(model, 20, backend="xla", **SHORT))
    _, found["helpers"] = observed(lambda: ordered().simulate(2))

    checkpoint = f"{folder}/run.nc"
    jg.sample(model, 20, device=OTHER, checkpoint=checkpoint, **SHORT)
    loaded = jg.load(checkpoint, model=model)
    extended, found["extend"] = observed(lambda: jg.extend(loaded, 10))
    try:
        jg.sample(model, 30, checkpoint=checkpoint, **SHORT)
    except jg.ModelError as error:
        found["refusal"] = str(error)
    resumed = jg.sample(model, 30, device=OTHER, checkpoint=checkpoint, **SHORT)
    with ThreadPoolExecutor(2) as pool:
        sent, found["executor"] = observed(
            lambda: jg.sample(model, 30, device=OTHER, executor=pool, **SHORT)
        )
    found["draws"], found["same"] = post["b"], [x["b"] for x in (extended, resumed, sent)]
    found["fit"], found["batch_size"] = np.asarray(fit["b"]), fit.batch_size
    found["backends"] = post.backend, fit.backend, plain.backend
    sys.stdout.buffer.write(pickle.dumps(found))


main(sys.argv[1])
