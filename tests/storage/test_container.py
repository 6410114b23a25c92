"""The file itself: what it holds, how it is written, and what is refused."""

import datetime
import decimal
import errno
import json
import os
import shutil
import stat
import uuid
import zlib
import zoneinfo

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import jigo as jg
from jigo import storage
from jigo.storage import container, objects
from jigo.storage.trees import flatten
from tests.distributions.table import TABLE
from tests.modelling.helpers import refused
from tests.storage.kinds import FILES, FILES_2, KINDS, expected, predictions

RECORD = np.dtype([("flag", "?"), ("x", ">f8", (2,)), ("inner", [("name", "U3")])])
VALUES = [
    [None, True, 2**200, -0.0, float("nan"), float("-inf"), 1j, "東京\0\ud800", b"\xff", (), {}],
    {1: "a", ("b", None): [], "array": 0},
    [np.float32(1.5), np.int8(3), np.str_("x"), np.datetime64("2020-01"), np.ones(2, RECORD)[0]],
    [np.zeros((0, 3)), np.array(2.0), np.arange(6).reshape(2, 3).T, np.ones(2, RECORD)],
    [np.array([["a", 1], [1.0, None], [True, "a"]], object), np.array(["ab", ""]), np.eye(2) > 0],
    [decimal.Decimal("1.10"), uuid.UUID(int=5), slice(1, None), datetime.timedelta(1, 2, 3)],
    [datetime.datetime(2020, 6, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")), datetime.time(1, 2)],
    [pd.NA, pd.NaT, pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(1, "h")],
]


@pytest.fixture
def path(tmp_path):
    storage.write(tmp_path / "old.nc", "test", "old")
    return tmp_path / "old.nc"


def test_values_come_back_with_their_types(path):
    storage.write(path, "test", VALUES)
    assert repr(storage.read(path)) == repr(container.Stored("test", VALUES, 2))
    assert xr.load_datatree(path).attrs["jigo_kind"] == "test"


def test_every_distribution_comes_back(path):
    dists = [row.make(*row.cases[0][1:]) for row in TABLE.values()] + [
        jg.MultivariateNormal(np.zeros(2), precision_matrix=np.eye(2)),
        jg.MultivariateStudentT(3, np.zeros(2), np.eye(2)),
        jg.Mixture([0.3, 0.7], [jg.Normal(0, 1), jg.Cauchy(0, 1)]),
        jg.HiddenMarkov([0.5, 0.5], np.eye(2), jg.Normal([0, 1], 1)),
        jg.Ordered(jg.Normal(0, 1), 3),
        jg.LKJCholesky(3, 2.0),
        jg.Wishart(3, np.eye(2)),
        jg.Dirichlet([1, 2]),
        jg.Flat(0),
    ]
    catalogue = objects.Catalogue()
    storage.write(path, "test", catalogue.pack(dists))
    assert repr(catalogue.unpack(storage.read(path).contents)) == repr(dists)


def test_an_array_in_a_group_is_stored_once(path):
    array = np.arange(100_000.0)
    storage.write(path, "test", [array], {"group": storage.Group({"x": (("row",), array)})})
    assert path.stat().st_size < 1.1 * array.nbytes
    np.testing.assert_array_equal(storage.read(path).contents[0], array)
    np.testing.assert_array_equal(xr.load_datatree(path)["group/x"], array)


def test_a_value_that_no_file_holds_is_refused_before_anything_is_written(path):
    with refused("function"):
        storage.write(path, "test", [lambda: 0])
    assert_untouched(path)


def assert_untouched(path):
    assert storage.read(path).contents == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("room", [0, 100, 9_000, 500_000])
def test_a_disk_that_fills_during_the_write_leaves_the_earlier_file_whole(path, room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        with pytest.raises(OSError, match=r"Cannot write .*old\.nc.* unchanged"):
            storage.write(path, "test", np.ones(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_so_does_a_failure_at_the_last_moment(path, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)) as caught:
        jg.conjugate.BetaBernoulli().save(path)
    assert getattr(caught.value, "errno", errno.ENOSPC) == errno.ENOSPC
    assert_untouched(path)


def test_a_link_is_followed_and_permissions_are_kept(path, tmp_path):
    (plain := tmp_path / "plain").touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "link.nc").symlink_to(path)
    storage.write(link, "test", "new")
    assert link.is_symlink() and storage.read(path).contents == "new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_place_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"Cannot write .*fit\.nc"):
        storage.write(tmp_path / "absent" / "fit.nc", "test", 0)
    with pytest.raises(IsADirectoryError):
        storage.write(tmp_path, "test", 0)
    with pytest.raises(FileNotFoundError):
        jg.load(tmp_path / "fit.nc")
    with refused("not a regular file"):
        jg.load(tmp_path)
    with refused("path=None"):
        jg.load(None)


def test_foreign_and_newer_files_say_what_they_are(path, monkeypatch):
    with refused("holds a 'test'"):
        jg.load(path)
    for contents, words in [(b"", "is empty"), (b"y,x\n1,2\n" * 99, "not a file that jigo saved")]:
        path.write_bytes(contents)
        with refused("old.nc", words):
            jg.load(path)
    jg.load(FILES / "nuts.nc").to_arviz().to_netcdf(path)
    with refused("netCDF", "jigo did not save"):
        jg.load(path)
    storage.write(path, "conjugate", {"family": "os.system"})
    with refused("'os.system'", "does not know"):
        jg.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 3)
        storage.write(path, "conjugate", None)
    with refused("version 3", "Upgrade jigo"):
        jg.load(path)


def contents(path):
    tree, arrays = flatten(storage.read(path).contents)
    return tree, [(x.dtype, x.shape, x.tobytes()) for x in arrays]


@pytest.mark.parametrize("folder", [FILES, FILES_2], ids=["1", "2"])
def test_a_file_cut_or_with_a_bit_flipped_is_refused_unless_its_contents_are_whole(path, folder):
    whole, rng = (folder / "nuts.nc").read_bytes(), np.random.default_rng(0)
    right, refusals = contents(folder / "nuts.nc"), 0
    for at in [*range(1, 30), *rng.integers(1, len(whole) - 28, 150)]:
        path.write_bytes(whole[:at])
        with refused("truncated"):
            jg.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :])
        try:
            assert contents(path) == right
        except jg.ModelError:
            refusals += 1
    assert refusals > 60


def open_for_writing(path):
    h5py.File(path, "r+").close()


def add_a_group(path):
    xr.Dataset({"y": ("row", np.arange(9000.0))}).to_netcdf(path, "a", group="log_likelihood")


def add_a_note(path):
    with h5py.File(path, "r+") as root:
        root.attrs["note"] = root["jigo"].attrs["note"] = "checked" * 99


@pytest.mark.parametrize("folder", [FILES, FILES_2], ids=["1", "2"])
@pytest.mark.parametrize("change", [open_for_writing, add_a_group, add_a_note])
def test_another_program_may_add_to_a_file(path, folder, change):
    for source in folder.glob("*.nc"):
        change(shutil.copy(source, path))
        assert contents(path) == contents(source)
    change(shutil.copy(folder / "formula.nc", path))
    with h5py.File(path, "r+"):
        assert contents(path) == contents(folder / "formula.nc")


def test_a_copy_that_xarray_wrote_loads_unless_it_is_of_version_1(path):
    xr.load_datatree(FILES_2 / "nuts.nc").to_netcdf(path)
    assert contents(path) == contents(FILES_2 / "nuts.nc")
    xr.load_datatree(FILES / "nuts.nc").to_netcdf(path)
    with refused("damaged"):
        jg.load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("posterior/b", lambda x: np.nextafter(x, 9)),
        ("posterior/b", lambda x: x.reshape(x.shape[::-1])),
        ("posterior/b", lambda x: x.view(np.int64)),
        ("observed_data/y", lambda x: x[::-1]),
        ("sample_stats/diverging", lambda x: 1 - x),
        ("jigo/arrays", lambda x: x[::-1]),
        ("jigo/index", lambda x: np.frombuffer(x.tobytes().replace(b"Oz", b"Oy"), np.uint8)),
        ("posterior/b", lambda x: h5py.ExternalLink(str(FILES_2 / "nuts.nc"), "posterior/b")),
    ],
)
def test_changed_contents_are_refused(path, name, change):
    with h5py.File(shutil.copy(FILES_2 / "nuts.nc", path), "r+") as root:
        root[name] = change(root.pop(name)[...])
    with refused("damaged"):
        jg.load(path)


@pytest.mark.parametrize("source", sorted(FILES_2.glob("*.nc")), ids=lambda path: path.stem)
def test_a_file_of_version_2_predicts_as_its_result_did(source):
    name = source.stem
    assert storage.read(source).version == 2
    found = predictions(name, jg.load(source, KINDS[name].model()))
    np.testing.assert_allclose(found, expected(FILES_2)[name], 1e-4, 1e-5)


def resealed(source, path, change):
    """A copy of a file with a changed index and its checksum, as a faulty writer would make."""
    path.write_bytes(source.read_bytes())
    with h5py.File(path, "r+") as root:
        change(index := json.loads(root.pop("jigo/index")[...].tobytes()))
        text = json.dumps(index).encode()
        root["jigo/index"] = np.frombuffer(text, np.uint8)
        if "index_crc32" in root["jigo"].attrs:
            root["jigo"].attrs["index_crc32"] = zlib.crc32(text)
    return path


@pytest.mark.parametrize(
    "place",
    [
        {"shape": [10**6] * 3},
        {"shape": [0, 10**12]},
        {"shape": [-1]},
        {"at": -8},
        {"at": 10**12},
        {"dtype": "|O"},
    ],
    ids=str,
)
def test_an_array_cannot_reach_beyond_its_file(path, place):
    with refused("damaged"):
        jg.load(resealed(FILES_2 / "beta.nc", path, lambda index: index["arrays"][0].update(place)))


def test_a_small_file_cannot_swell_by_repeating_an_array(path):
    storage.write(path, "test", [np.zeros(1000)] * 99)
    assert len(storage.read(path).contents) == 99
    resealed(path, path, lambda index: index.update(contents=[{"array": 0}] * 999))
    with refused("larger than the file"):
        storage.read(path)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


JUNK = [None, True, -1, 0, 10**12, 0.5, "", "os.system", [], [[]], {}, {"array": 0}, {"array": 3}]


@settings(derandomize=True, deadline=None, max_examples=250, database=None)
@given(
    st.sampled_from(["nuts", "smc", "wishart", "dirichlet", "mixture_gibbs", "net_laplace", "vae"]),
    st.integers(0, 10_000),
    st.sampled_from(JUNK),
)
def test_a_malformed_index_loads_or_gets_a_clear_error(tmp_path_factory, name, position, junk):
    def change(index):
        found = list(slots(index))
        node, key = found[position % len(found)]
        node[key] = junk

    path = resealed(FILES / f"{name}.nc", tmp_path_factory.getbasetemp() / "malformed.nc", change)
    try:
        loaded = jg.load(path)
    except jg.ModelError as error:
        assert len(str(error)) < 600 and str(error).isprintable()
    else:
        assert type(loaded) is type(jg.load(FILES / f"{name}.nc"))
