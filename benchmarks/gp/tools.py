"""How each tool is called, in float64. A tool is imported when its class is made.

`gradient(X, y)` and `series(x, y)` return a function that computes a log marginal likelihood and
its gradient, and returns the former. `fit(X, y)` maximises it for a Matérn 5/2 kernel with a length
scale for each input, and returns the maximum. The peers get standardised data, a constant mean
where they can fit one, and one run of SciPy's L-BFGS from the start that jigo tries first.
"""

import time

import numpy as np
from scipy.optimize import minimize

from .data import LENGTHSCALE, NOISE, scores


def standardised(fit):
    """`fit` on data of zero mean and unit variance, with its maximum in the units of y."""

    def in_units(self, X, y):
        value = fit(self, (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std())
        return value - len(y) * np.log(y.std())

    return in_units


class Jigo:
    def __init__(self):
        from jigo import gp
        from jigo.gp import GPRegressor, fitting, solvers
        from jigo.gp import search_space as space

        self.gp, self.regressor = gp, GPRegressor
        self.fitting, self.solvers, self.space = fitting, solvers, space

    def gradient(self, X, y):
        kernel = self.gp.RBF(np.full(X.shape[1], LENGTHSCALE), 1.0)
        return self._objective(kernel, X, y, self.solvers.Exact())

    def series(self, x, y):
        kernel = self.gp.Matern(LENGTHSCALE, 1.0, nu=1.5)
        return self._objective(kernel, x[:, None], y, self.solvers.StateSpace())

    def fit(self, X, y):
        return self.regressor().fit(X, y).log_marginal_likelihood_

    def large(self, X, y, X_test, y_test):
        start = time.perf_counter()
        gp = self.regressor().fit(X, y)
        found = scores(y_test, *gp.predict(X_test, return_std=True))
        return [
            {"label": f"default ({gp.solver_})", "seconds": time.perf_counter() - start} | found
        ]

    def _objective(self, kernel, X, y, solver):
        """What one step of `fit` calls."""
        space = self.space.SearchSpace(kernel, NOISE, 0.0, X, y)
        point = np.zeros(len(space.bounds))
        data = self.fitting.TrainingData(X, y, np.zeros(len(y)))
        objective = self.fitting.MarginalLikelihood(space, data, solver, point)
        return lambda: objective(point)[0]


class ScikitLearn:
    def __init__(self):
        from sklearn import gaussian_process

        self.regressor = gaussian_process.GaussianProcessRegressor
        self.kernels = gaussian_process.kernels

    def gradient(self, X, y):
        kernel = 1.0 * self.kernels.RBF(np.full(X.shape[1], LENGTHSCALE))
        kernel += self.kernels.WhiteKernel(NOISE)
        gp = self.regressor(kernel, alpha=0, optimizer=None).fit(X, y)
        return lambda: gp.log_marginal_likelihood(kernel.theta, True, clone_kernel=False)[0]

    @standardised
    def fit(self, X, y):
        kernel = 1.0 * self.kernels.Matern(np.full(X.shape[1], X.shape[1] ** 0.5), nu=2.5)
        kernel += self.kernels.WhiteKernel(NOISE)
        return self.regressor(kernel).fit(X, y).log_marginal_likelihood_value_


class GPyTorch:
    """With Cholesky factors at every size, so that it is exact."""

    largest_cholesky = 10**6

    def __init__(self):
        import gpytorch
        import torch

        torch.set_default_dtype(torch.float64)
        torch.manual_seed(0)
        self.torch, self.gpytorch = torch, gpytorch

    def gradient(self, X, y):
        kernel = self.gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[1])
        return self._exact(kernel, LENGTHSCALE, X, y)[1]

    @standardised
    def fit(self, X, y):
        kernel = self.gpytorch.kernels.MaternKernel(2.5, ard_num_dims=X.shape[1])
        model, step = self._exact(kernel, X.shape[1] ** 0.5, X, y)
        parameters, utils = list(model.parameters()), self.torch.nn.utils

        def loss(vector):
            utils.vector_to_parameters(self.torch.tensor(vector), parameters)
            return -step(), -utils.parameters_to_vector([p.grad for p in parameters]).numpy()

        start = utils.parameters_to_vector(parameters).detach().numpy()
        return -minimize(loss, start, jac=True, method="L-BFGS-B").fun

    def large(self, X, y, X_test, y_test, epochs=(4, 12, 36)):
        """The sparse variational GP of its tutorial: 500 points, batches of 1,024, Adam at 0.01.

        The tutorial trains for 4 epochs. The kernel is jigo's default, which scores better here.
        """
        torch, gpytorch, start = self.torch, self.gpytorch, time.perf_counter()
        inputs, new = (torch.tensor((rows - X.mean(0)) / X.std(0)) for rows in (X, X_test))
        targets, prior = torch.tensor((y - y.mean()) / y.std()), self._prior

        class Model(gpytorch.models.ApproximateGP):
            def __init__(self):
                family = gpytorch.variational.CholeskyVariationalDistribution(500)
                super().__init__(
                    gpytorch.variational.VariationalStrategy(self, inputs[:500], family)
                )

            def forward(self, x):
                return prior(self, x)

        model, likelihood = Model(), gpytorch.likelihoods.GaussianLikelihood()
        self._equip(model, gpytorch.kernels.MaternKernel(2.5, ard_num_dims=X.shape[1]))
        both = torch.nn.ModuleList([model, likelihood])
        optimiser = torch.optim.Adam(both.parameters(), lr=0.01)
        bound = gpytorch.mlls.VariationalELBO(likelihood, model, len(y))
        records, trained = [], 0.0
        for epoch in range(1, epochs[-1] + 1):
            both.train()
            for rows in torch.randperm(len(y)).split(1024):
                optimiser.zero_grad()
                (-bound(model(inputs[rows]), targets[rows])).backward()
                optimiser.step()
            if epoch in epochs:
                trained += time.perf_counter() - start
                start = time.perf_counter()
                both.eval()
                with torch.no_grad():
                    found = likelihood(model(new))
                    mean, sd = (
                        found.mean.numpy() * y.std() + y.mean(),
                        found.stddev.numpy() * y.std(),
                    )
                seconds = trained + time.perf_counter() - start
                records.append({"label": f"SVGP, {epoch} epochs", "seconds": seconds})
                records[-1] |= scores(y_test, mean, sd)
                start = time.perf_counter()
        return records

    def _equip(self, model, kernel):
        model.level = self.gpytorch.means.ConstantMean()
        model.kernel = self.gpytorch.kernels.ScaleKernel(kernel)

    def _prior(self, model, x):
        return self.gpytorch.distributions.MultivariateNormal(model.level(x), model.kernel(x))

    def _exact(self, kernel, lengthscale, X, y):
        gpytorch, X, y, prior = (
            self.gpytorch,
            self.torch.tensor(X),
            self.torch.tensor(y),
            self._prior,
        )

        class Model(gpytorch.models.ExactGP):
            def forward(self, x):
                return prior(self, x)

        model = Model(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self._equip(model, kernel)
        kernel.lengthscale, model.kernel.outputscale, model.likelihood.noise = (
            lengthscale,
            1.0,
            NOISE,
        )
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

        def step():
            model.zero_grad()
            with gpytorch.settings.max_cholesky_size(self.largest_cholesky):
                value = objective(model(X), y) * len(y)
                value.backward()
            return value.item()

        return model, step


class GPyTorchDefault(GPyTorch):
    """As it comes: stochastic and approximate above 800 rows."""

    largest_cholesky = 800


class _InJax:
    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.exp = jax, jax.numpy.exp

    def _step(self, log_likelihood, values, *data):
        both = self.jax.jit(self.jax.value_and_grad(log_likelihood))
        arguments = self.jax.device_put((np.log(values), *data))
        return lambda: float(self.jax.block_until_ready(both(*arguments))[0])


class Tinygp(_InJax):
    def __init__(self):
        super().__init__()
        import tinygp

        self.tinygp = tinygp

    def gradient(self, X, y):
        values = [*[LENGTHSCALE] * X.shape[1], 1.0, NOISE]
        return self._step(self._dense(self.tinygp.kernels.ExpSquared()), values, X, y)

    def series(self, x, y):
        def log_likelihood(logs, x, y):
            scale, variance, noise = self.exp(logs)
            kernel = self.tinygp.kernels.quasisep.Matern32(scale, variance**0.5)
            process = self.tinygp.GaussianProcess(kernel, x, diag=noise, assume_sorted=True)
            return process.log_probability(y)

        return self._step(log_likelihood, [LENGTHSCALE, 1.0, NOISE], x, y)

    @standardised
    def fit(self, X, y):
        kernels = self.tinygp.kernels
        dense = self._dense(kernels.Matern52(distance=kernels.distance.L2Distance()))
        loss = self.jax.jit(self.jax.value_and_grad(lambda p, X, y: -dense(p[:-1], X, y - p[-1])))
        start = np.log([*[X.shape[1] ** 0.5] * X.shape[1], 1.0, NOISE, 1.0])
        return -minimize(loss, start, (X, y), jac=True, method="L-BFGS-B").fun

    def _dense(self, kernel):
        def log_likelihood(logs, X, y):
            scaled = self.exp(logs[-2]) * kernel
            process = self.tinygp.GaussianProcess(
                scaled, X * self.exp(-logs[:-2]), diag=self.exp(logs[-1])
            )
            return process.log_probability(y)

        return log_likelihood


class Celerite2(_InJax):
    """Its JAX interface, which calls its C++ for both the value and the gradient."""

    def __init__(self):
        super().__init__()
        import celerite2.jax

        self.celerite = celerite2.jax

    def series(self, x, y):
        def log_likelihood(logs, x, y):
            scale, variance, noise = self.exp(logs)
            term = self.celerite.terms.Matern32Term(sigma=variance**0.5, rho=scale)
            process = self.celerite.GaussianProcess(term)
            process.compute(x, diag=noise, check_sorted=False)
            return process.log_likelihood(y)

        return self._step(log_likelihood, [LENGTHSCALE, 1.0, NOISE], x, y)


TOOLS = {
    "jigo": Jigo,
    "GPyTorch": GPyTorch,
    "scikit-learn": ScikitLearn,
    "tinygp": Tinygp,
    "celerite2": Celerite2,
    "GPyTorch, approximate": GPyTorchDefault,
}
