"""`jigo demo`."""

import time

from jigo.cli.output.console import show

#: Rubin (1981): the estimated effect of coaching on test scores, and its standard error.
_EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
_ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


def demo() -> None:
    """Fit the eight schools model, and show the time taken.

    \b
    Example:
      jigo demo
    """
    from jigo import HalfCauchy, Normal, group, model, observe, param, sample

    @model
    def eight_schools(school: list[str], error: list[int], effect: list[int]) -> None:
        codes = group("school", school)
        mu = param("mu", Normal(0, 5))
        tau = param("tau", HalfCauchy(5))
        theta = param("theta", Normal(mu, tau), dims="school")
        observe("effect", Normal(theta[codes], error), effect)

    start = time.perf_counter()
    schools = eight_schools(list("ABCDEFGH"), _ERRORS, _EFFECTS)
    show(f"{schools}\n")
    posterior = sample(schools, seed=0)
    middle = time.perf_counter()
    sample(schools, seed=1)
    end = time.perf_counter()
    show(f"{posterior}\n")
    show(f"First fit, compilation included: {middle - start:.2f} s")
    show(f"Second fit: {end - middle:.3f} s")
