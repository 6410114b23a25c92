import jax
import pytest

from jigo import ModelError
from jigo.runtime.devices import find_device


def test_the_default_is_where_jax_puts_an_array():
    assert {find_device()} == jax.device_put(0).devices()
    for cpu in ("cpu", jax.devices("cpu")[-1]):
        with jax.default_device(cpu):
            assert find_device() == find_device(cpu)
            assert find_device().platform == "cpu"


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_a_missing_gpu_is_an_error_with_the_remedy():
    with pytest.raises(ModelError, match=r'no GPU.*pip install "jax\[cuda12\]"'):
        find_device("gpu")


@pytest.mark.parametrize("name", ["cuda:0", 0, ["cpu"]])
def test_other_names_are_refused(name):
    with pytest.raises(ModelError, match='Give "cpu", "gpu" or None'):
        find_device(name)
