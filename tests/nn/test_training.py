import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jigo import ModelError
from jigo.nn import train


def squared(model, y, key, fraction):
    return 0.5 * (y - model["centre"]) ** 2


def ridge(model, fraction):
    return 0.5 * 100 * model["centre"] ** 2


def start(*members):
    return {"centre": np.zeros(members, np.float32), "label": "not an array"}


@pytest.mark.parametrize("batch_size", [20, 100])
def test_the_penalty_counts_once_whatever_the_batch(batch_size):
    y = np.linspace(1, 3, 100)
    settings = {"epochs": 600, "batch_size": batch_size, "learning_rate": 0.02}
    trained = train(start(), squared, y, penalty=ridge, **settings)
    assert trained.model["centre"] == pytest.approx(y.sum() / (100 + 100), abs=2e-3)
    assert trained.model["label"] == "not an array"


def test_members_learn_their_own_rows_as_they_would_alone():
    y, rows = np.repeat([1.0, -2.0], 10), np.arange(20).reshape(2, 10)
    settings = {"epochs": 30, "learning_rate": 0.05}
    together = train(start(2), squared, y, rows=rows, **settings)
    for index in range(2):
        alone = train(start(), squared, y, rows=rows[index], **settings)
        np.testing.assert_allclose(together.loss[index], alone.loss, rtol=1e-4)
        assert together.model["centre"][index] == pytest.approx(float(alone.model["centre"]))


def test_early_stopping_restores_the_best_epoch():
    y = np.repeat([1.0, 5.0], 10)
    settings = {"epochs": 5000, "learning_rate": 0.01, "anneal": False, "patience": 20}
    trained = train(start(), squared, y, held_out=np.arange(10), **settings)
    assert trained.model["centre"] == pytest.approx(1, abs=0.01)
    assert trained.best_epoch == trained.held_out_loss.argmin()
    assert len(trained.loss) < 500


def test_a_diverging_loss_is_an_error():
    def falls_off(model, y, key, fraction):
        return jnp.log(y + model["centre"])

    with pytest.raises(ModelError, match=r"diverged.*epoch \d+.*learning_rate below 0.5"):
        train(start(), falls_off, np.ones(4), epochs=50, learning_rate=0.5)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (np.ones(4), {"rows": np.array([0, 4])}, "rows must hold some row numbers, from 0 to 3"),
        (np.ones(4), {"held_out": np.array([-1])}, "held_out must hold"),
        ((np.ones(4), np.ones(3)), {}, r"have \[4, 3\] rows"),
    ],
)
def test_no_batch_reads_outside_the_data(data, settings, message):
    with pytest.raises(ModelError, match=message):
        train(start(), squared, data, epochs=1, **settings)


def test_weight_decay_shrinks_a_weight_that_has_no_gradient():
    settings = {"epochs": 10, "learning_rate": 0.1, "weight_decay": 0.5, "anneal": False}
    trained = train(start() | {"idle": np.ones(1, np.float32)}, squared, np.ones(4), **settings)
    assert trained.model["idle"] == pytest.approx(0.95**10)


def test_rows_may_be_lists_but_never_masks():
    y, settings = np.repeat([1.0, 5.0], 10), {"epochs": 3}
    listed = train(start(), squared, pd.Series(y), rows=[2, 3], held_out=[0, 1], **settings)
    arrays = train(start(), squared, y, rows=np.array([2, 3]), held_out=np.arange(2), **settings)
    assert listed.model["centre"] == arrays.model["centre"]
    for name in "rows", "held_out":
        with pytest.raises(ModelError, match=f"(?s){name} must hold.*flatnonzero"):
            train(start(), squared, y, **{name: y > 2}, **settings)
