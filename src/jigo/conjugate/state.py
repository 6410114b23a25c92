"""The base class of the conjugate families.

A state is an original prior and the sufficient statistics of all data since. Its hyperparameters
are always computed from those two, so the batching of the data cannot matter.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from jigo.conjugate import best_arm
from jigo.conjugate.intervals import credible_interval
from jigo.conjugate.observations import UncheckedRows
from jigo.conjugate.statistics import accumulate, combine
from jigo.data import Domain, as_numbers, checked_steps, first_true, refuse
from jigo.errors import ModelError
from jigo.storage import Record, Storable, arguments_of

Best = Literal["highest", "lowest"]


@dataclass(frozen=True, eq=False, repr=False)
class Conjugate(Storable, ABC):
    """The posterior of a conjugate family, for one arm or an array of independent arms.

    The fields of a family are the current hyperparameters, with the arms as their leading axes.
    Indexing a state picks arms.
    """

    # Each hyperparameter's domain, and its number of axes after the arms.
    _DOMAINS: ClassVar[dict[str, tuple[Domain, int]]]

    statistics: Any = field(init=False)
    _prior: Any = field(init=False)

    def __post_init__(self) -> None:
        self._prepare()
        values = {name: self._checked(name) for name in self._DOMAINS}
        shapes = {
            name: value.shape[: value.ndim - self._DOMAINS[name][1]]
            for name, value in values.items()
        }
        try:
            arms = np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ModelError(
                f"{type(self).__name__}: the hyperparameters have the arms {shapes}, which do not "
                "broadcast. Give each one value, or one for each arm."
            ) from None
        self._set(_prior=None, **values)
        self._broadcast_arms(self._no_data(), arms)

    # Abstract members.

    @abstractmethod
    def read(self, *data: Any, **options: Any) -> UncheckedRows:
        """Take the arguments of `update` as rows."""

    @abstractmethod
    def summarise(self, *args: Any, **kwargs: Any) -> Any:
        """The statistics of checked rows, given `weights` and then the columns by name."""

    @abstractmethod
    def _no_data(self) -> Any:
        """The statistics of no rows."""

    @abstractmethod
    def _condition(self, statistics: Any) -> dict[str, np.ndarray]:
        """The hyperparameters after `statistics`, with this state as the prior."""

    @abstractmethod
    def _log_normaliser(self) -> np.ndarray:
        """The log of the integral of the posterior's kernel."""

    def _log_base(self) -> np.ndarray:
        """The factor of prior times likelihood that the kernel leaves out."""
        return self.statistics.log_base

    def _prepare(self) -> None:
        """Turn the constructor's shorthands into full hyperparameters."""

    @property
    @abstractmethod
    def posterior(self) -> Any:
        """The distribution of the parameters, which can be the prior of any model."""

    @abstractmethod
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The distribution of a new observation."""

    @property
    @abstractmethod
    def mle(self) -> Any:
        """The maximum of the likelihood of all data so far. Raises if there is none."""

    @property
    @abstractmethod
    def map(self) -> Any:
        """The maximum of the posterior density. Raises if there is none."""

    @property
    @abstractmethod
    def marginals(self) -> dict[str, Any]:
        """Each parameter's marginal posterior as a frozen SciPy distribution."""

    # Updating.

    def update(self, *data: Any, **options: Any) -> Self:
        """The state after `data`: one observation, or one in each row, with arms as further axes.

        Missing outcomes are skipped. The family says which data and options it takes.
        """
        rows = self.read(*data, **options)
        return self.absorb(self._summarise_rows(rows, 0, len(rows))) if len(rows) else self

    def history(self, *data: Any, steps: Iterable[int] | None = None, **options: Any) -> Self:
        """The states after 0, 1, ..., all rows of `data`, along a new first axis of arms.

        `history(data)[k]` is `update(data[:k])`. Increasing `steps` keep only those k, and then
        memory does not grow with the data.
        """
        rows = self.read(*data, **options)
        arms = np.broadcast_shapes(self.arms, rows.arms)
        if steps is None:
            parts = [_broadcast(self._no_data(), (1, *arms))]
            for columns, weights in rows.blocks(0, len(rows)):
                # Each row becomes an arm that holds one observation.
                alone = {name: values[None] for name, values in columns.items()}
                each = self.summarise(None if weights is None else weights[None], **alone)
                parts.append(_broadcast(each, (len(each.n), *arms)))
        else:
            spans = pairwise([0, *checked_steps(steps, len(rows))])
            parts = [_broadcast(self._summarise_rows(rows, *span), (1, *arms)) for span in spans]
        return self.absorb(accumulate(combine(lambda *some: np.concatenate(some), *parts)))

    def absorb(self, statistics: Any) -> Self:
        """The state after the data that `statistics` summarise."""
        return self._after(self.statistics.merge(statistics))

    def _after(self, statistics: Any) -> Self:
        """The state with the same prior, and with these statistics in place of its own."""
        state = copy.copy(self)
        state._set(_prior=self.prior, **self.prior._condition(statistics))
        state._broadcast_arms(statistics, np.shape(statistics.n))
        return state

    def _summarise_rows(self, rows: UncheckedRows, start: int, stop: int) -> Any:
        statistics = self._no_data()
        for columns, weights in rows.blocks(start, stop):
            statistics = statistics.merge(self.summarise(weights, **columns))
        return statistics

    # Summaries.

    @property
    def prior(self) -> Self:
        """The state before any data."""
        return self if self._prior is None else self._prior

    @property
    def n(self) -> np.ndarray:
        """The number of observations so far, without the missing ones."""
        return self.statistics.n

    @property
    def hyperparameters(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self._DOMAINS}

    @property
    def predictive(self) -> Any:
        """The distribution of the next observation."""
        return self.predict()

    @property
    def log_evidence(self) -> np.ndarray:
        """The log marginal likelihood of all data since the prior, with every constant."""
        return self._log_normaliser() - self.prior._log_normaliser() + self._log_base()

    def interval(self, prob: float = 0.95, kind: str = "equal-tailed") -> Any:
        """The credible interval (low, high) of each element; `kind="hdi"` gives the shortest.

        A family with two parameters returns a dict of them.
        """
        found = {name: credible_interval(m, prob, kind) for name, m in self.marginals.items()}
        return found if len(found) > 1 else found.popitem()[1]

    def probability_best(self, best: Best = "highest", component: Any = None) -> np.ndarray:
        """The probability that each arm, along the last axis of arms, has the best parameter.

        Joint families compare the mean or the coefficients. `component` picks the category,
        dimension or coefficient where there are several.
        """
        return best_arm.probability_best(self._arm_marginals(component), best)

    def expected_loss(self, best: Best = "highest", component: Any = None) -> np.ndarray:
        """The expected distance between each arm's parameter and the best arm's."""
        return best_arm.expected_loss(self._arm_marginals(component), best)

    def _to_record(self) -> Record:
        statistics = None if self.prior is self else self.statistics._asdict()
        return {"prior": arguments_of(self.prior), "statistics": statistics}

    @classmethod
    def _from_record(cls, record: Record, model: Any) -> Self:
        prior = cls(**record["prior"])
        if record["statistics"] is None:
            return prior
        # Merging with no data would cost a triangular factor its last bits.
        return prior._after(type(prior.statistics)(**record["statistics"]))

    def _arm_marginals(self, component: Any) -> best_arm.ArmMarginals:
        if not self.arms:
            raise ModelError(
                "This state has one arm, so there is nothing to compare. Update with one column "
                "for each arm, or join states with jg.conjugate.stack."
            )
        marginal = next(iter(self.marginals.values()))
        return best_arm.ArmMarginals.of(marginal, len(self.arms), self._position(component))

    def _position(self, component: Any) -> Any:
        return component

    def _require(self, exists: np.ndarray, estimate: str, reason: str) -> None:
        if not np.all(exists):
            at = ", ".join(map(str, first_true(~np.asarray(exists))))
            where = f" for arm [{at}]" if at else ""
            hint = " Index the state to ask about the other arms." if at else ""
            raise ModelError(f"{type(self).__name__} has no {estimate}{where}: {reason}{hint}")

    # Arms.

    @property
    def arms(self) -> tuple[int, ...]:
        """The shape of the array of arms; () for one."""
        return np.shape(self.statistics.n)

    def __len__(self) -> int:
        if not self.arms:
            raise TypeError("This state has one arm, and so no length.")
        return self.arms[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Self:
        np.broadcast_to(0, self.arms)[index]  # Refuses an index that reaches beyond the arms.
        index = index if isinstance(index, tuple) else (index,)

        def pick(x: np.ndarray) -> np.ndarray:
            return x[(*index, *[slice(None)] * (x.ndim - len(self.arms)))]

        return _rearrange(pick, [self])

    def __repr__(self) -> str:
        def text(value: Any) -> str:
            numeric = isinstance(value, np.ndarray | np.generic)
            return np.array2string(np.asarray(value), separator=", ") if numeric else repr(value)

        shown = (f"{f.name}={text(getattr(self, f.name))}" for f in fields(self) if f.init)
        return f"{type(self).__name__}({', '.join(shown)})"

    # Construction, the only place where a state changes.

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _broadcast_arms(self, statistics: Any, arms: tuple[int, ...]) -> None:
        """Give every array the arms `arms`, as a read-only view."""
        self._set(statistics=_broadcast(statistics, arms))
        for name, value in self.hyperparameters.items():
            event = np.shape(value)[np.ndim(value) - self._DOMAINS[name][1] :]
            self._set(**{name: np.broadcast_to(value, arms + event)[()]})

    def _checked(self, name: str) -> np.ndarray:
        domain, event_ndim = self._DOMAINS[name]
        label = f"{type(self).__name__} {name}"
        value = np.array(as_numbers(getattr(self, name), label), float)
        if value.ndim < event_ndim or value.size == 0:
            raise ModelError(
                f"{label} has the shape {value.shape}; expected at least {event_ndim} axes, none "
                "of them empty. Give one value for each element of the parameter."
            )
        if (bad := ~domain.contains(value)).any():
            at = first_true(bad)
            domain = domain._replace(remedy="Choose a proper prior.")
            refuse(label, f"element {list(at)}" if at else "the value", value[at], domain)
        return value


State = TypeVar("State", bound=Conjugate)


def stack(states: Iterable[State]) -> State:
    """Join states of one family as the arms of one state, along a new last axis of arms."""
    states = list(states)
    layouts = {_layout(state) for state in states}
    if len(layouts) != 1:
        raise ModelError(
            f"stack got {sorted(layouts)}; expected one or more states of the same family, "
            "shapes and settings."
        )
    return _rearrange(lambda *arrays: np.stack(arrays, len(states[0].arms)), states)


def _layout(state: Conjugate) -> str:
    if not isinstance(state, Conjugate):
        raise ModelError(f"stack got {state!r}; expected states such as BetaBernoulli(1, 1).")
    arrays = state.hyperparameters
    parts = {f.name: getattr(state, f.name) for f in fields(state) if f.init}
    return f"{type(state).__name__} {parts | {name: x.shape for name, x in arrays.items()}}"


def _rearrange(function: Callable[..., np.ndarray], states: Sequence[State]) -> State:
    """Apply `function`, which rearranges arms, to matching arrays of `states`."""
    priors = [copy.copy(state.prior) for state in states]
    for prior, state in zip(priors, states, strict=True):
        prior._broadcast_arms(prior.statistics, state.arms)
    statistics = combine(function, *(state.statistics for state in states))
    result = priors[0]
    result._set(**{n: function(*(getattr(p, n) for p in priors)) for n in result._DOMAINS})
    result._broadcast_arms(result._no_data(), np.shape(statistics.n))
    return result.absorb(statistics) if np.any(statistics.n) else result


def _broadcast(statistics: Any, arms: tuple[int, ...]) -> Any:
    ndim = np.ndim(statistics.n)
    return combine(lambda x: np.broadcast_to(x, arms + np.shape(x)[ndim:])[()], statistics)
