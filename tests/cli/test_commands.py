"""The commands, from a table to estimates, predictions and files."""

import contextlib
import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import jigo as jg
from jigo.cli import app, predictions
from jigo.cli.priors import read_priors
from jigo.errors import visible
from tests.modelling.helpers import line, posterior_at, refused

HOSTILE = ["=HYPERLINK(1)", "\x1b[31m[bold]red[/]\u202e"]
EFFECTS = dict(zip(["NA", "007", "7", "大阪", *HOSTILE], [3, -3, 0, 1, -1, 2], strict=True))
FIT = 'fit data.csv "y ~ x + (1 | g)" --seed 0'


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def parsed(text, **options):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, dtype={"g": str}, **options)


@pytest.fixture(scope="module", autouse=True)
def data(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(list(EFFECTS), 20), "x": rng.normal(size=120).round(3)})
    table["y"] = (table["g"].map(EFFECTS) + 2 * table["x"] + rng.normal(0, 0.5, 120)).round(3)
    table["count"] = rng.poisson(np.exp(1 + table["x"] / 2))
    table["won"] = np.where(table["y"] > 0, "yes", "no")
    table["size"] = np.array(list("SML"))[np.digitize(table["y"], [-1, 2])]
    with contextlib.chdir(tmp_path_factory.mktemp("commands")):
        table.to_csv("data.csv", index=False)
        yield table


@pytest.fixture(scope="module")
def fitted(jigo, data):
    return jigo(f"{FIT} --json --out fit.nc --report fit.html")


@pytest.fixture(scope="module")
def pooled(jigo, data):
    return jigo('fit data.csv "y ~ x" --seed 0 --json --out pooled.nc --prior "x=Flat()"')


def test_a_fit_is_the_librarys(fitted, data):
    result, post = strict(fitted.stdout), jg.sample(jg.formula("y ~ x + (1 | g)", data), seed=0)
    found = pd.DataFrame(result["estimates"]).set_index("name")
    expected = post.summary(post.model.estimates)
    assert list(map(visible, found.index)) == list(expected.index)
    assert any(HOSTILE[1] in name for name in found.index)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert result["converged"] and result["rows"] == 120 and "sigma" in result["priors"]
    assert "fit.html" in fitted.stderr and "y ~ x" in Path("fit.html").read_text("utf-8")


def test_a_given_prior_gives_least_squares(pooled, data):
    result = strict(pooled.stdout)
    slope = result["estimates"][1]
    assert result["priors"]["x"].startswith("Flat")
    assert abs(slope["mean"] - stats.linregress(data.x, data.y).slope) < 4.5 * slope["mcse_mean"]


def test_a_spreadsheets_export_gives_the_same_estimates(jigo, fitted, data):
    text = "\ufeffTitle\r\n\r\n" + data.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    result = jigo('fit - "y ~ x + (1 | g)" --seed 0 --json', stdin=text.encode())
    assert result.stdout == fitted.stdout


def test_summary_and_report_of_a_saved_fit(jigo, fitted):
    assert jigo("summary fit.nc --json").stdout == fitted.stdout
    table = parsed(jigo("summary fit.nc --csv --var x --prob 0.5").stdout)
    np.testing.assert_allclose(table["25%"], np.quantile(jg.load("fit.nc")["x"], 0.25))
    jigo("report fit.nc --out again.html --title Again --prob 0.5")
    page = Path("again.html").read_text("utf-8")
    assert "Again" in page and "50% interval" in page and f"{table['25%'][0]:.3f} <i>to" in page


def test_hostile_labels_stay_text(jigo, fitted):
    results = [
        jigo(x) for x in ("summary fit.nc", "summary fit.nc --csv", "predict fit.nc data.csv")
    ]
    for result in results:
        assert r"\x1b[31m[bold]red[/]\u202e" in result.stdout and "\x1b" not in result.output
    labels = {row[0] for row in csv.reader(io.StringIO(results[2].stdout))}
    assert {"'=HYPERLINK(1)", "007", "NA", "大阪"} <= labels
    assert (parsed(results[2].stdout)["x"] < 0).any()
    assert "\x1b" not in jigo(["fit", "data.csv", "`\x1b[0m` ~ x"], 2).stderr


def test_predictions_are_those_of_the_draws(jigo, fitted, monkeypatch):
    monkeypatch.setattr(predictions, "_MOST_VALUES", 8000)
    Path("new.csv").write_text("id,x,g\na,1,007\nb,0,7\nc,1,007\nd,-1,8\n")
    result, post = jigo("predict fit.nc new.csv --prob 0.8"), jg.load("fit.nc")
    table = parsed(result.stdout)
    assert list(table["id"]) == list("abcd") and list(table["g"]) == ["007", "7", "007", "8"]
    assert "population: '8'" in result.stderr
    draws = post.predict(table[["x", "g"]], seed=1)
    np.testing.assert_allclose(table["y_mean"][:3], draws["mean"].mean((0, 1))[:3], rtol=1e-8)
    assert abs(table["y_mean"][0] - (EFFECTS["007"] + 2)) < 0.5
    for name, site in ("y_mean", "mean"), ("y", "y"):
        for end, share in ("low", 0.1), ("high", 0.9):
            below = (draws[site] <= table[f"{name}_{end}"].to_numpy()).mean((0, 1))
            assert np.abs(below - share).max() < 4.5 * np.sqrt(2 * 0.09 / 4000)


def test_a_label_in_another_spelling_is_no_new_group(jigo, fitted):
    result = jigo("predict fit.nc -", stdin="x,g\n1,NA\n1,na\n1,Na\n1,other\n")
    assert parsed(result.stdout)["y_mean"][:3].nunique() == 1
    assert "population: 'other'\n" in result.stderr and "apart" not in result.stderr


def test_predictions_keep_the_tables_conventions_or_are_json(jigo, pooled):
    Path("new.csv").write_text("x;y_mean\n0,5;-1,5\n")
    assert not jigo("predict pooled.nc new.csv --out out.csv").stdout
    table = parsed(Path("out.csv").read_text(), sep=";", decimal=",")
    (row,) = strict(jigo("predict pooled.nc new.csv --decimal , --json").stdout)
    assert table["y_mean"][0] == -1.5 and table["y_mean_"][0] == pytest.approx(row["y_mean_"])


@pytest.mark.parametrize(
    ("outcome", "family", "columns"),
    [
        ("won", "bernoulli", ["P(won=yes)"]),
        ("C(size, levels=['S', 'M', 'L'])", "ordinal", [f"P(size={x})" for x in "SML"]),
        ("count", "poisson", ["count_mean"]),
    ],
)
def test_other_families(jigo, data, outcome, family, columns):
    jigo(f'fit data.csv "{outcome} ~ x" --family {family} --seed 0 --out other.nc')
    table = parsed(jigo("predict other.nc data.csv").stdout)
    expected = jg.load("other.nc")["mean"].mean((0, 1)).reshape(120, -1)
    np.testing.assert_allclose(table[columns], expected, rtol=1e-8)
    assert family != "poisson" or table["count_high"].dtype == int


def test_a_binary_column_is_printed_in_hexadecimal(jigo, pooled):
    pd.DataFrame({"x": [1, 2], "shape": [b"\xff\x01", None]}).to_parquet("new.parquet")
    assert list(parsed(jigo("predict pooled.nc new.parquet").stdout)["shape"]) == ["ff01", ""]


def test_a_numbered_group_stays_known_beside_a_word(jigo):
    rows = "".join(f"{k};{k % 2},5\n" for k in range(8))
    jigo('fit - "y ~ (1 | g)" --decimal , --draws 5 --out codes.nc', 3, "y;g\n" + rows)
    told = jigo("predict codes.nc - --decimal ,", 3, "id;g\na;1,5\nb;new\n").stderr
    assert "population: 'new'\n" in told


def test_totals_are_not_fitted(jigo, data):
    text = data.to_csv(columns=["x", "y"], index=False) + f"{data.x.sum()},{data.y.sum()}"
    assert "line 122 holds the totals" in jigo('fit - "y ~ x"', 2, text).stderr


def test_compare(jigo, fitted, pooled):
    best, other = strict(jigo("compare pooled.nc fit.nc --json").stdout)["fits"]
    assert (best["name"], other["model"]) == ("fit.nc", "y ~ x")
    assert other["elpd"] == pytest.approx(jg.loo(jg.load("pooled.nc")).elpd)
    assert "pooled.nc: y ~ x" in jigo("compare pooled.nc fit.nc").stdout


def test_an_unconverged_fit_has_its_own_code_and_its_outputs(jigo):
    result = jigo('fit data.csv "y ~ x" --seed 0 --draws 5 --json --out short.nc', 3)
    found = strict(result.stdout)
    assert not found["converged"] and found["estimates"][0]["r_hat"] is None
    assert "Warning" in result.stderr and jigo("summary short.nc", 3).stdout


def test_a_target_and_a_checkpoint(jigo):
    line = 'fit data.csv "y ~ x" --draws 100 --target-ess 900 --checkpoint run.nc --json'
    first = jigo(f"{line} --seed 0").stdout
    assert min(row["ess_bulk"] for row in strict(first)["estimates"][1:]) >= 900
    assert jigo(line).stdout == first
    assert "--seed 0" in jigo(f"{line} --seed 1", 2).stderr


def test_a_name_that_mentions_a_row_is_quoted_unchanged(jigo):
    found = jigo('fit - "y ~ `a row 1`"', 2, "y,a row 1\n1,2\n2,\n3,5\n").stderr
    assert "'a row 1' is missing in line 3" in found


def test_gaps_are_given_by_their_lines(jigo, pooled):
    Path("gaps.csv").write_text("y,x,z\n\n1,1,1\n,2,1\n2,3,\n4,4,2\n")
    assert "'z' is missing in line 5" in jigo('fit gaps.csv "y ~ z"', 2).stderr
    assert "missing in line 4" in jigo('fit gaps.csv "y ~ x" --draws 5', 3).stderr
    assert "line 3" in jigo("predict pooled.nc -", 2, "x,id\n1,a\nNA,b\n").stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{FIT} --out data.csv", "also an input"),
        (f"{FIT} --report ./link", "also an input"),
        (f"{FIT} --checkpoint link", "also an input"),
        (f"{FIT} --out a --report a", "also --out"),
        (f"{FIT} --out other.csv", "no .csv file"),
        (f"{FIT} --out other.html", "no .html file"),
        (f"{FIT} --report other.nc", "no .nc file"),
        ("report fit.nc --out other.nc", "no .nc file"),
        (f"{FIT} --out nowhere/fit.nc", "folder does not exist"),
        (f"{FIT} --report .", "it is a folder"),
        (f"{FIT} --family poison", "mean 'poisson'"),
        (f"{FIT} --family poisson", "in line 2"),
        (f"{FIT} --link logit", "no link"),
        (f"{FIT} --prior 'z=Normal(0, 1)'", "no term"),
        (f"{FIT} --prob 95", "between 0 and 1"),
        (f"{FIT} --target-ess 0", "--target-ess"),
        ('fit data.csv "won ~ x"', "--family"),
        ('fit data.csv "y ~ cuont"', "mean 'count'"),
        ('fit data.csv "y ~ eval(x)"', "cannot call"),
        ('fit absent.csv "y ~ x"', "cannot be read"),
        ("predict fit.nc data.csv --out fit.nc", "also an input"),
        ("predict data.csv fit.nc", "not a file that jigo saved"),
        ("summary absent.nc", "cannot be read"),
        ("summary fit.nc --var sigmaa", "mean 'sigma'"),
        ("compare fit.nc fit.nc", "different fits"),
        ("animate data.csv --column x --likelihood poisson --out a.gif", "line 2"),
        ("animate data.csv --column x --likelihood normal --out a.png", ".gif"),
    ],
)
def test_bad_input_is_told_and_writes_nothing(jigo, fitted, line, words):
    if not Path("link").exists():
        Path("link").hardlink_to("data.csv")
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
    assert words in jigo(line, 2).stderr
    assert before == {path: path.stat().st_mtime_ns for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "predict fit.nc - --out copy",
        "fit - y~x --out copy",
        "fit - y~x --report copy",
        "fit - y~x --checkpoint copy",
        "animate - --column x --likelihood normal --out copy.gif",
    ],
)
def test_an_output_does_not_replace_what_is_piped_in(jigo, fitted, line):
    (path := Path(line.split()[-1])).write_bytes(data := Path("data.csv").read_bytes())
    assert "also an input" in jigo(line, 2, data).stderr
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("stream", "name", "line"),
    [
        ("stdin", "data.csv", "predict fit.nc - --out data.csv"),
        ("stdout", "data.csv", "predict fit.nc data.csv"),
        ("stdout", "data.csv", "fit data.csv y~x"),
        ("stdout", "fit.nc", "summary fit.nc"),
        ("stdout", "fit.nc", "compare fit.nc pooled.nc"),
    ],
)
def test_a_redirection_does_not_change_an_input(fitted, monkeypatch, capsys, stream, name, line):
    before = Path(name).read_bytes()
    with Path(name).open("r+") as file, monkeypatch.context() as patch:
        # As after a command that has read some of it.
        file.seek(10)
        patch.setattr(sys, stream, file)
        assert app(line.split(), standalone_mode=False) == 2
    assert "an input" in capsys.readouterr().err and Path(name).read_bytes() == before


def test_the_estimates_are_printed_even_if_the_disk_is_full(jigo, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    result = jigo('fit data.csv "y ~ x" --seed 0 --out full.nc', 1)
    assert "sigma" in result.stdout and "No space" in result.stderr


def test_a_fit_of_a_model_function_has_a_summary_only(jigo):
    posterior_at(line([1.0], [2.0]), 20, b=2).save("function.nc")
    assert strict(jigo("summary function.nc --json", 3).stdout)["estimates"][0]["mean"] == 2
    assert "model function" in jigo("predict function.nc data.csv", 2).stderr


def test_animate(jigo, data):
    line = "animate data.csv --column count --likelihood poisson --out a.gif --frames 3 --json"
    found = strict(jigo(f"{line} --prior 'Gamma(2, 1)'").stdout)["intervals"]["parameter"]
    exact = stats.gamma(2 + data["count"].sum(), scale=1 / 121).interval(0.95)
    np.testing.assert_allclose(found, exact)
    with Image.open("a.gif") as film:
        assert film.n_frames >= 3


def test_priors():
    found = read_priors(["bs(x, df=4)=jg.Normal([0, -1], scale=2)", "`a b` = Flat(0, inf)"])
    assert list(found) == ["bs(x, df=4)", "`a b`"] and list(found["bs(x, df=4)"].mean) == [0, -1]
    for text, words in [
        ("Normal(0, 1)", "TERM=DIST"),
        ("x=normal(0, 1)", "mean 'Normal'"),
        ("x=Normal(0, sd=1)", "Normal(loc, scale)"),
        ("x=Normal(0, -1)", "above 0"),
        ("x=Normal(0, 1).sample()", "cannot be read"),
        ("x=__import__('os')", "no such prior"),
        ("x=Normal(" + "-" * 5000 + "1, 1)", "cannot be read"),
    ]:
        with refused(words):
            read_priors([text])


NAMES = st.sampled_from([x for x in jg.distributions.__all__ if x[0].isupper()])
CALLS = st.recursive(
    st.sampled_from(["0", "1", "-2.5", "inf", "[]", "[1, [2]]", "[1, 2]", "x", "'a'", "9" * 400]),
    lambda inner: st.builds(
        lambda f, xs: f"{f}({', '.join(xs)})", NAMES, st.lists(inner, max_size=3)
    ),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(CALLS)
def test_a_malformed_prior_is_refused(text):
    try:
        assert isinstance(read_priors([f"x={text}"])["x"], jg.Distribution)
    except jg.ModelError as error:
        assert "--prior" in str(error)
