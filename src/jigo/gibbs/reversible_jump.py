"""A Metropolis-Hastings step that changes a label together with its local continuous elements.

Let m(z) and L(z) L(z)ᵀ be the mode and the precision of the Laplace approximation to the local
elements x, given the label z and everything else. A proposal z' takes x to

    x' = m(z') + L(z')⁻ᵀ L(z)ᵀ (x − m(z)),

with the Jacobian det L(z) / det L(z') (Green 2003, "Trans-dimensional Markov chain Monte Carlo",
section 6). Where the conditional is normal this is the same as integrating x out. The step is exact
for any m and L that do not depend on x.

It works in the sampler's coordinates, so hierarchical effects follow the label that scales them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jigo._typing import Array
from jigo.compiler import Kernel, trace, unpack
from jigo.gibbs.coupling import Coupling
from jigo.ir import (
    ComponentTerms,
    Evaluator,
    Factor,
    FactorGraph,
    Node,
    Parameter,
    bounds,
    depends,
    derive,
    split_sums,
)
from jigo.passes import Density

#: A Hessian costs a gradient for each element. A larger correlated block keeps its coordinates.
_LARGEST_BLOCK = 100
#: Each colour of labels that move at once is compiled on its own.
_MOST_COLOURS = 8
#: Linked labels move one at a time: this many in a sweep, and with all coefficients for about this
#: many instructions.
_MOST_VISITS, _JOINT_WORK = 100, 1_000_000
_NEWTON_STEPS, _NEWTON_DECREMENT = 30, 0.02
_MOVING = 1


class LocalBlocks(NamedTuple):
    """Local coordinates that are independent of one another given the labels, a block to a row."""

    #: Padded with the number of coordinates.
    coordinates: np.ndarray
    #: The label element that owns each block.
    owners: np.ndarray


class Move(NamedTuple):
    """Some elements of the label, the coordinates of the blocks that go with them, and a kernel."""

    elements: np.ndarray
    coordinates: np.ndarray
    kernel: Kernel


class ReversibleJump:
    """The kernels that update one label.

    Each takes the position, the density's settings, the start of Newton's method, the proposed
    labels, the log ratio that each must exceed, and the coordinates of `LocalBlocks`. It gives the
    new values of those coordinates and of the labels, and a diagonal bound on the precision under
    the old labels and under the proposed ones.

    Attributes:
        owners: the label element that each coordinate is local to, or -1.
        scans: lists of moves, each with the number of them that one sweep takes.
    """

    def __init__(self, density: Density, coupling: Coupling) -> None:
        self.label, self._density = coupling.label, density
        free = [f"free {site.name}" for site in density.parameters]
        owners = [coupling.owners.get(site, -1) for site in density.parameters]
        self._free = [
            Node(shape, np.dtype(float), _MOVING if np.any(x >= 0) else 2, name=name)
            for name, shape, x in zip(free, density.shapes, owners, strict=True)
        ]
        #: Which of the density's settings holds the label.
        self.setting = 2 * len(density.effects) + list(density.held).index(self.label)
        self._settings = [
            Node(shape, np.dtype(float), _MOVING if k == self.setting else 2, name=f"setting {k}")
            for k, shape in enumerate(density.setting_shapes)
        ]
        whole = derive(density.log_posterior, *self._free, *self._settings)
        addends: list[Any] = split_sums([Factor("", (), (), whole)])
        self._terms = [term for term in addends if depends(term.value) & _MOVING]
        self.owners = np.concatenate(
            [np.broadcast_to(x, n.shape).ravel() for x, n in zip(owners, self._free, strict=True)]
        )
        self.scans = self._scans(self._blocks())
        self.moves = [move for moves, _ in self.scans for move in moves]

    @property
    def description(self) -> str:
        names = [self._density.parameters[k].name for k in self._local_parameters]
        along = f", jointly with {', '.join(names)} by its Laplace approximation" if names else ""
        return f"Metropolis in the coordinates of NUTS{along}"

    def _numbered(self, coordinates: np.ndarray, labels: np.ndarray) -> dict[Node, np.ndarray]:
        numbers = zip(self._free, unpack(coordinates, self._density.shapes), strict=True)
        label = self._settings[self.setting]
        return {n: x for n, x in numbers if n.depends & _MOVING} | {
            label: labels.reshape(label.shape)
        }

    def _blocks(self) -> LocalBlocks:
        size, (local,) = len(self.owners), np.nonzero(self.owners >= 0)
        numbers = self._numbered(
            np.where(self.owners >= 0, np.arange(size), -1), np.full(self.label.node.size, -1)
        )
        components = FactorGraph(numbers, self._terms, size).components[local]
        keys = self.owners[local] * size + components
        _, block, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        small = sizes <= _LARGEST_BLOCK
        self.owners[local[~small[block]]] = -1
        self._local_parameters = np.unique(self._density.owners[self.owners >= 0])
        order = np.argsort(block, kind="stable")
        within = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[block[order]]
        kept = small[block[order]]
        coordinates = np.full((len(sizes), sizes[small].max(initial=1)), size)
        coordinates[block[order][kept], within[kept]] = local[order][kept]
        return LocalBlocks(coordinates[small], self.owners[coordinates[small, 0]])

    def _scans(self, blocks: LocalBlocks) -> list[tuple[list[Move], int]]:
        count = self.label.node.size
        numbers = self._numbered(self.owners, np.arange(count))
        colours = FactorGraph(numbers, self._terms, count).colours()
        if colours.max() >= _MOST_COLOURS or colours.max() + 1 == count:
            return self._one_at_a_time(blocks)
        moves = []
        for moving in (colours == colour for colour in range(colours.max() + 1)):
            chosen = self._chosen(blocks, moving[blocks.owners], 1)
            units = np.append(np.where(moving, np.arange(count), -1), -1)
            numbers = self._numbered(units[self.owners], units[:-1])
            parts = ComponentTerms(self._terms, numbers, count), chosen
            kernel = self._compile(chosen.coordinates.shape, parts)
            moves.append(Move(np.flatnonzero(moving), chosen.coordinates, kernel))
        return [(moves, len(moves))]

    def _one_at_a_time(self, blocks: LocalBlocks) -> list[tuple[list[Move], int]]:
        """Linked labels move with all coefficients at once, as often as that is affordable.

        A predictor can then take the place of the intercept, or of one that it is correlated with.
        """
        count, density, scans = self.label.node.size, self._density, []
        unbounded = np.array([_is_unbounded(site) for site in density.parameters])
        (shared,) = np.nonzero((self.owners >= 0) | unbounded[density.owners])
        if len(blocks.owners) and (width := len(shared)) <= _LARGEST_BLOCK:
            cost = 4 * (width + 1) * density.posterior.cost + 2 * width**3
            visits = min(count, max(1, _JOINT_WORK // int(cost)))
            kernel = self._compile((1, width), None)
            scans = [([Move(np.array([k]), shared[None], kernel) for k in range(count)], visits)]
            if visits == count:
                return scans
        most = max(1, np.bincount(blocks.owners, minlength=1).max())
        kernel = self._compile((most, blocks.coordinates.shape[1]), None)
        own = (self._chosen(blocks, blocks.owners == k, most) for k in range(count))
        moves = [Move(np.array([k]), x.coordinates, kernel) for k, x in enumerate(own)]
        return [*scans, (moves, min(count, _MOST_VISITS))]

    def _chosen(self, blocks: LocalBlocks, mask: np.ndarray, least: int) -> LocalBlocks:
        """Some blocks, with empty ones added to make up the `least` number."""
        padding = 0, max(0, least - int(mask.sum()))
        coordinates = np.pad(
            blocks.coordinates[mask], (padding, (0, 0)), constant_values=len(self.owners)
        )
        return LocalBlocks(coordinates, np.pad(blocks.owners[mask], padding))

    def _compile(
        self, shape: tuple[int, ...], parts: tuple[ComponentTerms, LocalBlocks] | None
    ) -> Kernel:
        """Without `parts`, the kernel moves any one label, and reads its blocks when it is run."""
        size, count = len(self.owners), self.label.node.size
        settings = sum(node.size for node in self._settings)
        shapes = [(size,), (settings,), (size,), (count,), (count,) if parts else (1,), shape]
        program = trace(functools.partial(self._step, parts), shapes)
        return Kernel(program, len(shapes), native=self._density.native)

    def _step(
        self,
        parts: tuple[ComponentTerms, LocalBlocks] | None,
        position: Any,
        settings: Any,
        start: Array,
        proposal: Array,
        threshold: Array,
        coordinates: Array,
    ) -> list[Array]:
        size = len(position)
        coordinates = parts[1].coordinates if parts else coordinates.astype(int)
        owners = parts[1].owners if parts else np.zeros(len(coordinates), int)
        real, places = coordinates < size, jnp.minimum(coordinates, size - 1)
        given = unpack(settings, [node.shape for node in self._settings])

        def scatter(x: Array | float) -> Any:
            return jnp.zeros(size).at[places].add(jnp.where(real, x, 0.0))

        rest = position * (1 - scatter(1.0))

        def log_density(labels: Any, x: Array) -> Array:
            """Of each label element with its blocks, or else of the whole."""
            arrays = [*unpack(rest + scatter(x), self._density.shapes), *given]
            arrays[len(self._free) + self.setting] = labels.reshape(self.label.shape)
            if not parts:
                return self._density.log_posterior(*arrays)[None]
            names = (node.name for node in (*self._free, *self._settings))
            return parts[0].log_densities(Evaluator(dict(zip(names, arrays, strict=True))))[0]

        def by_label(x: Array) -> Array:
            return jnp.zeros(len(threshold)).at[owners].add(x.sum(1))

        current, x = given[self.setting].ravel(), position[places]
        (mode, root), (new_mode, new_root) = (
            _laplace(functools.partial(log_density, labels), start[places], real, owners, by_label)
            for labels in (current, proposal)
        )
        moved = new_mode + _solve(new_root, jnp.sum(root * (x - mode)[:, :, None], 1), True)
        log_jacobian = by_label(jnp.log(_diagonal(root) / _diagonal(new_root)))
        ratio = log_density(proposal, moved) - log_density(current, x) + log_jacobian
        accepted = ratio > threshold
        return [
            jnp.where(accepted[owners, None], moved, x),
            jnp.where(accepted, proposal, current),
            *map(_dominant_diagonal, (root, new_root)),
        ]


def _is_unbounded(site: Parameter) -> bool:
    return all(isinstance(x, np.ndarray) and np.isinf(x).all() for x in bounds(site))


def _dominant_diagonal(root: Array) -> Array:
    """A diagonal matrix that is no less than the precision, by Gershgorin's theorem."""
    precision = jnp.sum(root[:, :, None] * root[:, None], -1)
    scales = jnp.sqrt(_diagonal(precision))
    return scales * jnp.sum(jnp.abs(precision) / scales[:, None], -1)


def _diagonal(matrices: Array) -> Array:
    return jnp.sum(matrices * np.eye(matrices.shape[-1]), -1)


def _solve(root: Array, x: Array, transposed: bool) -> Array:
    if root.shape[-1] == 1:
        return x / root[:, 0]
    options = {"left_side": True, "lower": True, "transpose_a": transposed}
    return lax.linalg.triangular_solve(root, x[:, :, None], **options)[:, :, 0]


def _cholesky(hessian: Array, real: Array) -> Array:
    """The factor of each block, or of its diagonal's size where it is not positive definite."""
    identity, diagonal = np.eye(hessian.shape[-1]), jnp.abs(_diagonal(hessian))
    diagonal = jnp.where(real & (diagonal > 1e-200) & (diagonal < 1e200), diagonal, 1.0)
    simple = jnp.sqrt(diagonal)[:, None] * identity
    if len(identity) == 1:
        return simple
    padded = jnp.where(real[:, None] & real[:, :, None], hessian, identity)
    root = lax.linalg.cholesky(padded)
    return jnp.where(jnp.isfinite(root).all((1, 2))[:, None, None], root, simple)


def _laplace(
    log_density: Callable[[Array], Array],
    start: Array,
    real: Array,
    owners: np.ndarray,
    by_label: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The mode of each block and the Cholesky factor of its precision, by damped Newton steps.

    A label's blocks stop when they have converged, so that its result depends on no other label.
    The Hessian comes from differences of gradients, which any model that NUTS can sample has.
    """
    width = start.shape[1]

    def slopes(x: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(log_density, x)
        return values, pull_back(jnp.ones_like(values))[0]

    def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, active, best, mode, root, step = state
        x = mode + step
        values, gradient = slopes(x)
        nudges = jnp.where(count > 0, 1e-2 / _diagonal(root), 1e-4 * (jnp.abs(x) + 1))

        def column(direction: Array) -> Array:
            return (gradient - slopes(x + nudges * direction)[1]) / (nudges @ direction)[:, None]

        if width == 1:
            hessian = column(np.ones(1))[:, None]
        else:
            hessian = jnp.moveaxis(lax.map(column, np.eye(width)), 0, 1)
        factor = _cholesky(hessian, real)
        whitened = _solve(factor, gradient, False)
        decrement = by_label(whitened * whitened)
        better = active & (values >= best) & (decrement < np.inf)
        keep = better[owners, None]
        return (
            count + 1,
            jnp.where(count > 0, active & ~(better & (decrement < _NEWTON_DECREMENT)), better),
            jnp.where(better, values, best),
            jnp.where(keep, x, mode),
            jnp.where(keep[:, None], factor, root),
            jnp.where(keep, _solve(factor, whitened, True), step / 4),
        )

    def unfinished(state: tuple[Any, ...]) -> Array:
        return (state[0] < _NEWTON_STEPS) & state[1].any()

    nothing = by_label(jnp.zeros(start.shape))
    identity = jnp.broadcast_to(np.eye(width), (*start.shape, width))
    first = 0, nothing == 0, nothing - np.inf, start, identity, jnp.zeros(start.shape)
    return lax.while_loop(unfinished, iterate, first)[3:5]
