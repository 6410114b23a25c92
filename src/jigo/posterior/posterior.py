"""The result of every method of inference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from jigo import storage
from jigo.diagnostics import Diagnostics, diagnose
from jigo.errors import ModelError, printable
from jigo.ir import (
    Deterministic,
    Observation,
    Parameter,
    Site,
    ancestral_sample,
    derived,
    require_room,
)
from jigo.modelling import Model, Text
from jigo.posterior import model_record, summary
from jigo.posterior.arviz import to_datatree, to_groups
from jigo.posterior.model_stub import NO_CODE, ModelStub
from jigo.prediction import new_levels, program_for, require_same_sketches, sketches
from jigo.runtime import generator, require_probability
from jigo.wording import counted

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

#: Large derived quantities may add this many numbers to a file, or as many as the parameters have.
_DERIVED_ROOM = 1_000_000


class Prediction(dict[str, np.ndarray]):
    """Predictive draws by name.

    Attributes:
        new_groups: for each group that had any, the labels that the fit had not seen.
    """

    new_groups: dict[str, list[Any]]


class Posterior(Mapping[str, np.ndarray], storage.Storable):
    """Draws by name, each a NumPy array of shape (chain, draw, ...).

    Derived quantities are computed when they are first asked for.

    Attributes:
        model: the model that was fitted.
        stats: what the sampler recorded of each draw, under ArviZ's names.
        backend: "native" or "xla".
        method: the name of the method of inference.
        continuation: what `jg.extend` needs to go on, as plain values and arrays.
        doubts: the messages of the `ConvergenceWarning` that the fit gave, if any.
        notes: the lines of `explain` on how the model was run.
    """

    #: Whether the draws are from a fitted approximation, and whether they form Markov chains.
    approximate: ClassVar[bool] = False
    is_mcmc: ClassVar[bool] = True
    #: What a report calls each value of `method` that a subclass has.
    titles: ClassVar[Mapping[str, str]] = {}
    #: The attributes that a subclass adds to a file, by their names there.
    _RESULTS: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        model: Model,
        draws: Mapping[str, np.ndarray],
        stats: Mapping[str, np.ndarray],
        *,
        backend: str,
        method: str,
    ) -> None:
        self.model, self.stats, self.backend, self.method = model, dict(stats), backend, method
        self.parameters = list(draws)
        self.continuation: Mapping[str, Any] | None = None
        self.doubts: list[str] = []
        self.notes: list[str] = []
        #: For a fit loaded with a model that gives its draws another density, where they differ.
        self._mismatch = ""
        self._draws = dict(draws)
        self._diagnostics: dict[str, Diagnostics] = {}
        self.chains, self.draws = next(iter(draws.values())).shape[:2]

    def __iter__(self) -> Iterator[str]:
        yield from self.parameters
        yield from (site.name for site in self.model.program.of(Deterministic))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    # A Mapping would compare the arrays, and could not be hashed.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._draws and isinstance(site := self._site(name), Deterministic):
            require_room([site], self._count, "Use .predict() on some of the rows at a time.")
            self._draws[name] = self._by_chain(derived(site.value, self.pooled(), self._count))
        return self._draws[name]

    def _site(self, name: str) -> Site:
        sites = self.model.program.sites
        if name not in self:
            is_outcome = isinstance(sites.get(name), Observation)
            hint = " Outcomes come from .predict()." if is_outcome else ""
            if isinstance(self.model, ModelStub) and name in self.model.left_out:
                hint = " It was too large to save: jg.load(path, model=my_model) computes it."
            raise KeyError(f"There is no variable {name!r}. Choose from {list(self)}.{hint}")
        return sites[name]

    @property
    def _count(self) -> int:
        return self.chains * self.draws

    def pooled(self) -> dict[str, np.ndarray]:
        """Each parameter's draws, with the chains end to end."""
        arrays = {name: self._draws[name] for name in self.parameters}
        return {name: x.reshape(self._count, *x.shape[2:]) for name, x in arrays.items()}

    def _by_chain(self, pooled: np.ndarray) -> np.ndarray:
        return pooled.reshape(self.chains, self.draws, *pooled.shape[1:])

    @property
    def coords(self) -> Mapping[str, list[Any]]:
        """The levels of each group, in the order of the axes that run over them."""
        return self.model.program.levels

    def labels(self, name: str) -> list[str]:
        """A name for each element of a variable, such as `a[AITKIN]`."""
        return list(summary.labels(self._site(name), self.coords))

    def flat(self, name: str) -> np.ndarray:
        """A variable's draws with shape (chain, draw, element)."""
        draws = self[name]
        return draws.reshape(self.chains, self.draws, math.prod(draws.shape[2:]))

    def diagnostics(self, name: str) -> Diagnostics:
        """R-hat and the bulk and tail effective sample sizes of each element of a variable."""
        if name not in self._diagnostics:
            self._diagnostics[name] = diagnose(self.flat(name))
        return self._diagnostics[name]

    def select(self, names: str | Iterable[str] | None = None) -> list[str]:
        """`names` as a list. By default all parameters, and derived values that are not large.

        A formula's fit gives its estimates by default.
        """
        if names is not None:
            return [names] if isinstance(names, str) else list(names)
        if estimates := getattr(self.model, "estimates", None):
            return list(estimates)
        sites = self.model.program.of(Deterministic)
        return self.parameters + [
            s.name for s in sites if math.prod(s.shape) <= summary.LARGEST_DERIVED
        ]

    def summary(
        self, names: str | Iterable[str] | None = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """A row for each element: mean, sd, central interval, Monte Carlo errors, ESS and R-hat.

        Derived quantities with more than 100 elements appear only when named.
        """
        require_probability("prob", prob)
        parts = [(self.labels(n), self.flat(n), self.diagnostics(n)) for n in self.select(names)]
        return summary.table(parts, prob)

    def explain(self) -> str:
        """`model.explain()` for this fit, and then what `jg.sample` did, such as thinning."""
        if self.notes or isinstance(self.model, ModelStub):
            return Text.of([repr(self.model), *self.notes])
        return self.model.explain()

    def predict(self, table: Any = None, /, *, seed: int | None = None, **data: Any) -> Prediction:
        """Draws of every outcome and derived quantity, each of shape (chain, draw, ...).

        The columns of `table`, and `data`, replace arguments of the model. New rows need every
        predictor but no outcome, and other arguments keep the values of the fit. Effects of unseen
        groups are drawn from their population, and are returned too, after those of the known ones.
        The result's `new_groups` names them.
        """
        if isinstance(self.model, ModelStub):
            raise ModelError(NO_CODE)
        if self._mismatch:
            raise ModelError(
                f"The draws are of {self._mismatch}, so they cannot predict from this one. Restore "
                "the model's code and the variables that it reads, and load the fit again."
            )
        if table is not None:
            data = self.model.arguments_from(table) | data
        known = self.pooled()
        program = program_for(self.model, data, self._last_draw())
        wanted = [site for name, site in program.sites.items() if name not in known]
        require_room(wanted, self._count, "Predict some of the rows at a time.")
        draws = ancestral_sample(program, known, self._count, generator(seed))
        # A formula's outcome is modelled as codes, and predicted as the numbers they stand for.
        draws = getattr(self.model, "decoded", dict)(draws)
        result = Prediction(
            (name, self._by_chain(x)) for name, x in draws.items() if x is not known.get(name)
        )
        result.new_groups = new_levels(self.model.program, program)
        return result

    def _last_draw(self) -> dict[str, np.ndarray]:
        return {name: self._draws[name][-1, -1, ...] for name in self.parameters}

    def _sketches(self) -> dict[str, list[float]]:
        """What shows whether a model that pickle has traced again is the one that was fitted."""
        is_traced = type(self.model).__reduce__ is Model.__reduce__
        return sketches(self.model.program, self._last_draw()) if is_traced and self.draws else {}

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, list[float]]]:
        return vars(self), self._sketches()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, list[float]]]) -> None:
        vars(self).update(state[0])
        if state[1]:
            require_same_sketches(self.model.program, self._last_draw(), state[1])

    def to_arviz(self, names: str | Iterable[str] | None = None) -> xr.DataTree:
        """The draws, the sampler's statistics and the observed data in ArviZ's schema.

        By default it holds every variable, so every derived quantity is computed.
        """
        names = self.select(self if names is None else names)
        wanted = [self._site(name) for name in names if name not in self._draws]
        require_room(
            wanted, self._count, "Name the variables to keep, as in to_arviz(post.parameters)."
        )
        draws = {name: self[name] for name in names}
        return to_datatree(to_groups(self.model.program, draws, self.stats))

    def save(self, path: storage.FilePath, *, derived: str | Iterable[str] | None = None) -> None:
        """Write the fit and its data to a netCDF file, which `jg.load` and ArviZ open.

        Args:
            derived: the derived quantities to store. By default, all but those that would more
                than double a large file. The model can always compute them again.
        """
        record = self._to_record(derived)
        storage.save(self, path, record, to_groups(self.model.program, record["draws"], self.stats))

    def _to_record(self, derived: str | Iterable[str] | None = None) -> storage.Record:
        names = self._derived_to_save() if derived is None else self.select(derived)
        parameters = {name: self[name] for name in self.parameters}
        fingerprint = (self.continuation or {}).get("model", {})
        return {
            "method": self.method,
            "backend": self.backend,
            "model": model_record.describe(self.model, parameters, fingerprint),
            "parameters": self.parameters,
            "draws": parameters | {name: self[name] for name in names},
            "stats": self.stats,
            "results": {name: getattr(self, field) for name, field in self._RESULTS.items()},
            "doubts": [str(doubt) for doubt in self.doubts],
            "notes": [str(note) for note in self.notes],
            "continuation": self.continuation and dict(self.continuation),
        }

    def _derived_to_save(self) -> list[str]:
        """Those of the summary, and from the smallest up the others that have room."""
        sizes = {site.name: math.prod(site.shape) for site in self.model.program.of(Deterministic)}
        room = max(_DERIVED_ROOM, sum(self[name].size for name in self.parameters))
        for name in sorted(sizes, key=sizes.__getitem__):
            if sizes[name] > summary.LARGEST_DERIVED and not isinstance(self.model, ModelStub):
                room -= sizes[name] * self._count
                if room < 0:
                    del sizes[name]
        return list(sizes)

    @classmethod
    def _from_record(cls, record: storage.Record, model: Any) -> Self:
        """The posterior with a `ModelStub`, which `_attach` replaces."""
        draws, stats = dict(record["draws"]), dict(record["stats"])
        stub = ModelStub(record["model"], draws)
        sizes = {x.shape[:2] for x in [*draws.values(), *stats.values()]}
        names = {site.name for site in stub.program.of(Parameter)}
        if len(sizes) != 1 or names != set(record["parameters"]):
            raise ValueError("the draws do not belong together")
        about = {key: str(record[key]) for key in ("backend", "method")}
        post = cls(stub, {name: draws[name] for name in record["parameters"]}, stats, **about)
        post._draws |= draws
        post.doubts, post.continuation = list(map(str, record["doubts"])), record["continuation"]
        post.notes = list(map(str, record.get("notes", ())))
        for name, field in cls._RESULTS.items():
            setattr(post, field, record["results"][name])
        return post

    def _attach(self, given: Any) -> None:
        """Give a loaded posterior the model that it came from, as a Model or as its function."""
        assert isinstance(self.model, ModelStub)
        record = self.model.record
        if not isinstance(model := model_record.bound(given, record), ModelStub):
            model = model_record.with_stored_levels(model, record)
            self._mismatch = model_record.require_same(model, record, self._last_draw())
            self.model = model
            # The model may define the derived quantities otherwise by now.
            self._draws = {name: self[name] for name in self.parameters}

    def _headline(self) -> str:
        size = f"{counted(self.chains, 'chain')} of {counted(self.draws, 'draw')}"
        text = f"Posterior of {self.model.name}: {size} ({self.method}, {self.backend})"
        if "diverging" in self.stats:
            text += f", {counted(self.stats['diverging'].sum(), 'divergence')}"
        return printable(text)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{summary.as_text(self._preview())}"

    def _repr_html_(self) -> str:
        return summary.as_html(self._headline(), self._preview())

    def _preview(self) -> pd.DataFrame:
        """The first few elements of each variable, so that showing a large fit is quick."""
        parts = []
        for name in self.select():
            draws = self.flat(name)[..., : summary.PREVIEW]
            site = self._site(name)
            labels = list(itertools.islice(summary.labels(site, self.coords), summary.PREVIEW))
            if hidden := math.prod(site.shape) - len(labels):
                labels[-1] += f" (and {hidden:,} more)"
            parts.append((labels, draws, diagnose(draws)))
        return summary.table(parts, 0.95)


def require_posterior(post: object, caller: str) -> None:
    if not isinstance(post, Posterior):
        raise ModelError(
            f"{caller} needs a Posterior, but got a {type(post).__name__}. Pass the result of "
            "jg.sample(model)."
        )
