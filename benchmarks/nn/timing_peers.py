"""PyTorch's and Pyro's side of each task, as a careful user would write it.

Data are tensors sliced by hand, Adam is fused, and Pyro's ELBO is traced, with validation off.
A short trial, which is not timed, warms up and picks the thread count.
"""

import copy
import itertools
import math
import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from . import timing_problems as problems
from .timing_problems import SAMPLES, timed

_THREADS = torch.get_num_threads()


def _choose_threads(trial):
    def seconds(threads):
        torch.set_num_threads(threads)
        return min(timed(trial)[0] for _ in range(2))

    torch.set_num_threads(min({1, _THREADS}, key=seconds))
    torch.manual_seed(0)


def _train(net, loss, tensors, *, epochs, batch_size, learning_rate, validate=True):
    """Adam on nine tenths of the rows. Keeps the best epoch on the rest, and returns its loss."""
    order = torch.randperm(len(tensors[0]))
    rows, held_out = order[len(order) // 10 :], order[: len(order) // 10]
    optimizer = torch.optim.Adam(net.parameters(), betas=(0.9, 0.99), fused=True)
    steps = math.ceil(len(rows) / batch_size)
    best, weights = math.inf, None
    for epoch in range(epochs):
        net.train()
        shuffled = rows[torch.randperm(len(rows))]
        batches = zip(*(tensor[shuffled].tensor_split(steps) for tensor in tensors), strict=True)
        for step, batch in enumerate(batches):
            done = (epoch * steps + step + 0.5) / (epochs * steps)
            schedule = min(done / 0.02, 1) * math.cos(math.pi / 2 * done) ** 2
            optimizer.param_groups[0]["lr"] = learning_rate * schedule
            optimizer.zero_grad()
            loss(*batch, done).backward()
            optimizer.step()
        if validate:
            net.eval()
            with torch.no_grad():
                score = loss(*(tensor[held_out] for tensor in tensors), 1.0).item()
            if score < best:
                best, weights = score, copy.deepcopy(net.state_dict())
    if weights:
        net.load_state_dict(weights)
    return best


def _sd(outputs):
    return functional.softplus(outputs[..., 1]) + 1e-4


def _regression(name, splits, training, fit):
    """`fit(X, y, settings)` returns a function that gives one random pass."""
    warm = False

    def run(X, y, X_test):
        nonlocal warm
        X, X_test = (torch.tensor(np.float32((a - X.mean(0)) / X.std(0))) for a in (X, X_test))
        target = torch.tensor(np.float32((y - y.mean()) / y.std()))
        if not warm:
            _choose_threads(lambda: fit(X[:5000], target[:5000], training | {"epochs": 2}))
            warm = True
        seconds, one_pass = timed(fit, X, target, training)
        with torch.no_grad():
            outputs = torch.stack([one_pass(X_test) for _ in range(SAMPLES)])
        mean = outputs[..., 0].mean(0).cpu().numpy()
        sd = (outputs[..., 0].var(0) + _sd(outputs).square().mean(0)).sqrt().cpu().numpy()
        return seconds, y.mean() + y.std() * mean, y.std() * sd

    return problems.on_splits(name, splits, run)


def _network(inputs, hidden, rate):
    layers = []
    for size in itertools.pairwise((inputs, *hidden, 2)):
        layers += [nn.Linear(*size), nn.SiLU(), nn.Dropout(rate)]
    return nn.Sequential(*layers[:-2])


def dropout(name, splits, hidden, rates, training):
    def fit_one(X, y, settings, rate):
        torch.manual_seed(0)  # Every rate is judged on the same rows.
        net = _network(X.shape[1], hidden, rate)

        def loss(X, y, done):
            outputs = net(X)
            sd = _sd(outputs)
            return (0.5 * ((y - outputs[:, 0]) / sd).square() + sd.log()).mean()

        return _train(net, loss, (X, y), **settings), net

    def fit(X, y, settings):
        fits = [fit_one(X, y, settings, rate) for rate in rates]
        return min(fits, key=lambda pair: pair[0])[1].train()

    return _regression(name, splits, training, fit)


def variational(name, splits, hidden, merged, training):
    """With a site for each array and AutoNormal or, `merged`, one site and a guide by hand."""
    import pyro
    from pyro.distributions import Normal
    from pyro.infer import autoguide

    pyro.enable_validation(False)
    warnings.simplefilter("ignore")

    def fit(X, y, settings):
        pyro.clear_param_store()
        shapes = list(itertools.pairwise((X.shape[1], *hidden, 2)))
        sizes = [size for inputs, outputs in shapes for size in (inputs * outputs, outputs)]
        sds = [sd for inputs, _ in shapes for sd in ((2 / inputs) ** 0.5, 1.0)]
        sd = torch.tensor(sds).repeat_interleave(torch.tensor(sizes))
        start = 0.5 * sd * torch.randn(len(sd))
        start[-sum(sizes[-2:]) :] *= 0.1
        sites = [len(sd)] if merged else sizes
        priors = {f"w{k}": Normal(0.0, part).to_event(1) for k, part in enumerate(sd.split(sites))}
        rows = len(X) - len(X) // 10

        def forward(weights, x):
            parts = weights["w0"].split(sizes) if merged else list(weights.values())
            for layer, shape in enumerate(shapes):
                x = functional.silu(x) if layer else x
                x = torch.addmm(parts[2 * layer + 1], x, parts[2 * layer].view(shape))
            return x

        def prior():
            return {site: pyro.sample(site, one) for site, one in priors.items()}

        def by_hand():
            spread = pyro.param("spread", lambda: torch.log(0.01 * sd) / 3)
            normal = Normal(pyro.param("mean", start), torch.exp(3 * spread))
            return {"w0": pyro.sample("w0", normal.to_event(1))}

        starts = autoguide.init_to_value(values=dict(zip(priors, start.split(sites), strict=True)))
        automatic = autoguide.AutoNormal(prior, init_loc_fn=starts, init_scale=0.003)
        posterior = by_hand if merged else automatic
        posterior()

        def model(X, y, kl_weight):
            outputs = forward(pyro.poutine.scale(prior, kl_weight / rows)(), X)
            with pyro.poutine.scale(scale=1 / settings["batch_size"]):
                pyro.sample("y", Normal(outputs[:, 0], _sd(outputs)).to_event(1), obs=y)

        def guide(X, y, kl_weight):
            pyro.poutine.scale(posterior, kl_weight / rows)()

        # JitTraceMeanField_ELBO traces again at every step, which makes it far slower than this.
        elbo = pyro.infer.JitTrace_ELBO(max_plate_nesting=0, ignore_jit_warnings=True)

        def loss(X, y, done):
            return elbo.differentiable_loss(model, guide, X, y, torch.tensor(min(2 * done, 1.0)))

        store = nn.ParameterList()
        store.parameters = lambda: [one for _, one in pyro.get_param_store().named_parameters()]
        _train(store, loss, (X, y), validate=False, **settings)
        return lambda X: forward(posterior(), X)

    return _regression(name, splits, training, fit)


def _dense(*widths):
    layers = [(nn.Linear(*size), nn.ReLU(True)) for size in itertools.pairwise(widths)]
    return nn.Sequential(*[*itertools.chain(*layers)][:-1])


class _VAE(nn.Module):
    def __init__(self, frequency, hidden, latent, warmup):
        super().__init__()
        self.encoder = _dense(len(frequency), *hidden, 2 * latent)
        self.decoder = _dense(latent, *hidden[::-1], len(frequency))
        self.decoder[-1].bias.data = frequency.logit(1e-4)
        self.warmup = warmup

    def forward(self, x, done):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        logits = self.decoder(mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean))
        misfit = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        kl = 0.5 * (mean.square() + log_variance.expm1() - log_variance).sum()
        return (misfit + min(done / self.warmup, 1) * kl) / len(x)


def vae(name, training, **model):
    train, test = map(torch.tensor, problems.images(name))

    def fit(X, settings):
        net = _VAE(X.mean(0), **model)
        _train(net, net, (X,), **settings)
        return net

    _choose_threads(lambda: fit(train[:3000], training | {"epochs": 1}))
    seconds, net = timed(fit, train, training)
    with torch.no_grad():
        return {"seconds": seconds, "elbo": -np.mean([net(test, 1.0).item() for _ in range(4)])}


def prediction(rows, hidden, rate):
    X, layers = problems.prediction_problem(rows, hidden)
    X, net = torch.tensor(X), _network(X.shape[1], hidden, rate)
    for linear, (weight, bias) in zip(net[::3], layers, strict=True):
        linear.weight.data, linear.bias.data = torch.tensor(weight), torch.tensor(bias)

    @torch.inference_mode()
    def predict(samples=SAMPLES):
        return torch.stack([net(X) for _ in range(samples)]).numpy()

    _choose_threads(lambda: predict(20))
    return problems.time_prediction(predict)
