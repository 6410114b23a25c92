"""Kernels in files. A part of the user's own class is stored as its fields, without its code."""

import contextlib
from typing import Any

from jigo.errors import ModelError
from jigo.gp.hyperparameters import Bounded, Fixed
from jigo.gp.kernel import Constant, Kernel, Product, Sum
from jigo.gp.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic, White
from jigo.gp.solvers import SOLVERS
from jigo.storage import Catalogue, Codec, Tagged, Tree, Unstorable, arguments_of, choose

_KERNELS = Constant, Linear, Matern, Periodic, Product, RationalQuadratic, RBF, Sum, White
_CODECS = {
    kind.__name__: Codec.of_dataclass(kind)
    for kind in (*_KERNELS, Fixed, Bounded, *SOLVERS.values())
}


def own_parts(kernel: Any) -> list[Kernel]:
    parts = kernel.parts if isinstance(kernel, Kernel) else ()
    return [part for part in parts if type(part) not in _KERNELS]


def _pack_own(part: Any) -> Tagged:
    """The fields of a user's kernel. One that no file can hold will come from `model=`."""
    if not isinstance(part, Kernel):
        raise Unstorable.of(part)
    fields = {}
    for name, value in arguments_of(part).items():
        with contextlib.suppress(Unstorable):
            fields[name] = Catalogue(_CODECS).pack(value)
    return Tagged("own", {"class": type(part).__name__, "fields": fields})


CATALOGUE = Catalogue(_CODECS, _pack_own)


def unpack_kernel(tree: Tree, given: Any) -> Any:
    """Unpack `tree`, putting stored values into the user's parts of `given` from left to right."""
    parts = own_parts(given)

    def unpack(record: Tagged) -> Kernel:
        stored = choose({"own": record.fields}, record.name)
        name = stored["class"]
        if not (alike := [part for part in parts if type(part).__name__ == name]):
            raise ModelError(
                f"The kernel has a part of your own class {name!r:.60}, and a file holds no code. "
                "Pass the kernel, with any values for its hyperparameters: "
                "jg.load(path, model=kernel)."
            )
        if len(alike) > 1:
            parts.remove(alike[0])
        fields = CATALOGUE.unpack(stored["fields"])
        if unknown := fields.keys() - arguments_of(alike[0]).keys():
            raise ModelError(f"The kernel in model= lacks the fields {sorted(unknown)} of the fit.")
        return alike[0].replace(**fields)

    return CATALOGUE.unpack(tree, unpack)
