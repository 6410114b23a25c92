import html
import re
import shutil
import warnings

import numpy as np
import pytest
from scipy.special import ndtri

import jigo as jg
from jigo.reporting.components import number, ticks
from jigo.reporting.page import render

MARKUP = "</td><img src=x onerror=alert(1)><script>"
LABELS = [MARKUP, "$\\frac{a}{b}$", "{{ 7 * 7 }}", "青森県 津軽", "a\x00\x1b\u202eb", "W" * 300]
SHOWN = [*LABELS[:4], "a\\x00\\x1b\\u202eb"]


def grouped(g, y):
    g = jg.group("<b>g", g)
    a = jg.param("<i>a", jg.Normal(0, 2), dims="<b>g")
    jg.deterministic("<u>range", a.max() - a.min())
    jg.observe('<s>"y', jg.Normal(a[g], jg.param("sigma", jg.HalfNormal(1))), y)


def given(model, method="nuts", **draws):
    return jg.Posterior(model, draws, {}, backend="native", method=method)


def words(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split()
    )


@pytest.fixture(scope="module")
def model():
    g = np.arange(120) % 6
    return jg.Model(grouped, np.array(LABELS, object)[g], np.random.default_rng(0).normal(g / 3))


@pytest.fixture(scope="module")
def fit(model):
    return jg.sample(model, draws=500, seed=0)


@pytest.fixture(scope="module")
def good(fit):
    return render(fit, MARKUP)


@pytest.fixture(scope="module")
def large():
    """10,000 parameters of very different sizes, of which one has chains that disagree."""

    def many():
        jg.param("a", jg.Normal(0, 1), 9997)
        for name in "tiny", "vast", "offset":
            jg.param(name, jg.Flat())

    a = np.random.default_rng(0).normal(size=(2, 200, 10_000))
    a[..., 77] += [[5], [-5]]
    scalars = {
        "tiny": 1e-12 * a[..., -1],
        "vast": 1e15 * a[..., -2],
        "offset": 1e7 + a[..., -3] / 1e3,
    }
    return render(given(jg.Model(many), a=a[..., :-3], **scalars))


def test_a_sound_fit_opens_with_its_verdict_and_gives_the_numbers(fit, good):
    text, row = words(good), fit.summary().loc["sigma"]
    assert text.index("This fit passed every check") < text.index("Model and priors") < 700
    assert "<i>a ~ <b>g: 6 Normal(loc=0, scale=2)" in text
    assert "Normal(loc=f(<i>a), scale=sigma)" in text
    assert "sigma {:.3f} {:.3f} {:.3f} to {:.3f}".format(*row.iloc[:4]) in text
    assert f"Predictive score {jg.loo(fit).elpd:.1f}".replace("-", "−") in text
    assert "Not checked" not in text and 'class="doubtful"' not in good


def test_the_returned_path_is_the_one_written(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("jigo.reporting.page.render", lambda *_: "")
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    assert jg.report(fit, "~/a.html") == tmp_path / "a.html"


def test_the_same_fit_gives_the_same_file(fit, good, tmp_path):
    assert jg.report(fit, tmp_path / "a.html", title=MARKUP).read_text("utf-8") == good
    with pytest.raises(jg.ModelError, match=r"jg\.report needs a Posterior"):
        jg.report(fit.model, tmp_path / "a.html")
    with pytest.raises(OSError, match="Cannot write"):
        jg.report(fit, tmp_path / "absent" / "a.html")
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]


def test_a_sound_fit_of_a_wrong_model_says_what_is_missed():
    def normal(y):
        jg.observe("y", jg.Normal(0, jg.param("sigma", jg.Flat(0))), y)

    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(size=99), 40]
    text = words(
        render(given(jg.Model(normal, y), sigma=np.sqrt(y @ y / rng.chisquare(99, (4, 500)))))
    )
    assert "Use this fit with care" in text and "statistics of y: skewness" in text
    assert "so they are too wide" in text and re.search(r"1 of 100 rows.*: y\[99\]", text)
    assert "The prior of y could not be simulated" in text


def test_a_large_bad_fit_is_short_and_shows_the_culprit(large):
    text = words(large)
    assert "Do not trust this fit yet" in text and "The chains disagree on a[77]" in text
    assert '<tr class="doubtful"><th scope="row">a[77]<' in large
    assert "9,997 values" in text and "no observed data" in text
    assert len(large) < 100_000 and large.count("<tr") < 40


@pytest.mark.parametrize(
    ("method", "shown"), [(jg.variational, "ELBO"), (jg.laplace, "Pareto k"), (jg.smc, "evidence")]
)
def test_other_methods(model, method, shown):
    with warnings.catch_warnings(action="ignore", category=jg.ConvergenceWarning):
        post = method(model, draws=200, seed=0)
    text = words(render(post))
    assert shown in text[text.index("Estimates") : text.index("Do simulations")]
    assert ("Do not trust" in text) == bool(post.doubts)
    assert "Paths of the chains" not in text and ("R-hat" in text) == (method is jg.smc)


def test_a_loaded_fit_with_its_model_and_without(fit, good, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert render(jg.load(tmp_path / "fit.nc", model=jg.model(grouped)), MARKUP) == good
    bare = jg.load(tmp_path / "fit.nc")
    text = words(render(bare))
    assert "The computation can be trusted" in text and "jg.load(path, model=my_model)" in text
    assert "sigma ~ HalfNormal" in text
    full = words(good)
    assert full[full.index("Estimates") : full.index("Paths of")] in text
    for check in jg.loo, jg.check, jg.coverage, jg.log_likelihood:
        with pytest.raises(jg.ModelError, match="needs the model's code"):
            check(bare)


def test_a_formula_gives_its_priors_and_the_names_of_its_categories():
    x = np.linspace(-2, 2, 200)
    data = {"x": x, "ill": np.where(np.abs(x) > 1, "yes", "no")}
    text = words(render(jg.laplace(jg.formula("ill ~ x", data, "bernoulli"), 250, seed=0)))
    assert "Family bernoulli, logit link" in text and "x ~ Normal(" in text
    assert "share of yes 0.50" in text and "Intercept_centred" not in text


def test_a_check_that_cannot_be_made_is_not_counted_as_passed():
    def vectors(y):
        jg.observe("y", jg.MultivariateNormal(jg.param("m", jg.Normal(0, 9), 2), np.eye(2)), y)

    rng = np.random.default_rng(1)
    y = ndtri((rng.permutation(500).reshape(250, 2) + 0.5) / 500)
    text = words(
        render(given(jg.Model(vectors, y), m=rng.normal(y.mean(0), 250**-0.5, (2, 999, 2))))
    )
    assert "The computation can be trusted" in text and "Calibration could not be checked" in text
    assert "Not checked. A row of 'y' is a vector" in text and "of 250 rows" in text


@pytest.mark.parametrize("draws", [1, 12])
def test_degenerate_draws_still_give_a_page(draws):
    def odd():
        jg.param("stuck", jg.Normal(0, 1))
        jg.param("broken", jg.Normal(0, 1), 40)
        jg.param("none", jg.Normal(0, 1), 0)
        jg.observe("y", jg.Normal(jg.param("k", jg.Poisson(3)), 1), 2.0)

    ones = np.ones((1, draws))
    broken = ones[..., None] * np.resize([np.nan, np.inf], 40)
    arrays = {"stuck": ones, "broken": broken, "none": broken[..., :0], "k": ones.cumsum(1, int)}
    page = render(given(jg.Model(odd), **arrays))
    assert "Do not trust this fit yet" in page and not re.search(r"\bnan\b", page)


def test_numbers_have_the_digits_that_their_spread_allows():
    cases = [(-1234.567, 0.3), (0.00004, 0.02), (-0.00004, 0.02), (1.5e-9, 2e-10), (7e12, 3e11)]
    assert [number(*x) for x in cases] == ["−1,234.57", "0.000", "0.000", "1.50e−9", "7.00e12"]
    assert ticks((-0.05, 0.45), 4) == [(10, "0.0"), (50, "0.2"), (90, "0.4")]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        launched = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield launched
        launched.close()


@pytest.mark.parametrize("name", ["good", "large"])
def test_in_a_browser(browser, name, request, tmp_path):
    path = tmp_path / "fit.html"
    path.write_text(request.getfixturevalue(name), "utf-8")
    page, problems, requests = browser.new_page(java_script_enabled=False), [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    for width in 1200, 375:
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("#verdict h2").bounding_box()["y"] < 250
        tables = page.locator("table.model tr:first-child, #estimates > table thead")
        for box in (table.bounding_box() for table in tables.all()):
            assert box["width"] > min(width, 900) - 40 and box["height"] < 45
    # The policy names the style sheet by its hash, so this shows that the two agree.
    assert page.evaluate("getComputedStyle(document.body).margin") == "0px"
    assert page.locator("script, img, u, s, [style], [onerror]").count() == 0
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    if name == "good":
        assert page.title() == page.locator("h1").inner_text() == MARKUP
        assert set(SHOWN) < set(page.locator("#estimates tbody th").all_inner_texts())
    assert (problems, requests) == ([], [path.as_uri()])
    page.close()
