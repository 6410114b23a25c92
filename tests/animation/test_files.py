"""Each format, read back by an ordinary reader of it."""

import base64
import io
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageSequence

import jigo as jg
from jigo.animation.frames import Palette, render

HOSTILE = '</script><script>window.hacked=1</script><img src=x onerror="hacked=1">$\\x$ & 日本語'


@pytest.fixture(scope="module")
def animation():
    prior = jg.conjugate.DirichletCategorical(2, [HOSTILE, "{{ 7 * 7 }}", "\x00\ud800"])
    # The missing row repeats a frame.
    data = [[1, 0, 0], [np.nan] * 3, [0, 2, 1], [3, 0, 1], [90, 40, 20]]
    return jg.animate(prior, data, title=HOSTILE, fps=20, dpi=61)


@pytest.fixture(scope="module")
def frames(animation):
    return np.array([pixels[..., :3].astype(int) for pixels in render(animation.scene, 61)])


def rgb(image):
    return np.asarray(image.convert("RGB"))


def test_gif(animation, frames, tmp_path):
    animation.save(tmp_path / "a.GIF")
    with Image.open(tmp_path / "a.GIF") as gif:
        assert gif.info["loop"] == 0
        found = [(rgb(image), image.info["duration"]) for image in ImageSequence.Iterator(gif)]
    pictures, durations = zip(*found, strict=True)
    assert durations == (800, 50, 50, 50, 50, 2000)
    assert np.abs(pictures - frames).max() <= 32
    assert np.abs(pictures - frames).mean() < 0.5


def test_a_palette_survives_more_colours_than_it_holds():
    palette, colours = Palette(), np.random.default_rng(0).integers(256, size=(3000, 4), dtype="u1")
    entries = palette.indices(colours.view("<u4")[:, 0])
    assert entries.max() < 255
    assert np.abs(palette.colours[entries] - colours[:, :3]).max() < 64


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_mp4(animation, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    animation.save("-a b.mp4")
    command = ["ffmpeg", "-i", tmp_path / "-a b.mp4", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    raw = subprocess.run(command, capture_output=True, check=True).stdout
    count, height, width, _ = frames.shape
    video = np.frombuffer(raw, np.uint8).reshape(count, height + height % 2, width + width % 2, 3)
    assert np.abs(video[:, :height, :width] - frames).mean() < 3
    failing = shutil.which("false")
    monkeypatch.setattr("shutil.which", lambda name: failing)
    with pytest.raises(RuntimeError, match="ffmpeg could not write"):
        animation.save("other.mp4")


def test_mp4_without_ffmpeg(animation, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"needs the program ffmpeg.*\.gif or \.html"):
        animation.save(tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())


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


def test_player_in_a_browser(browser, animation, frames, tmp_path):
    animation.save(tmp_path / "a.html")
    page, problems, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto((tmp_path / "a.html").as_uri())
    button, slider, heading = (page.locator(tag) for tag in ("button", "input", "output"))
    assert (page.title(), heading.inner_text()) == (HOSTILE, "N = 0")

    button.click()
    page.clock.run_for(160)
    assert (button.inner_text(), slider.input_value()) == ("Pause", "3")
    button.click()
    page.clock.run_for(1000)
    assert (button.inner_text(), slider.input_value()) == ("Play", "3")
    button.click()
    page.clock.run_for(1000)
    assert (button.inner_text(), heading.inner_text()) == ("Play", "N = 4")
    button.click()
    slider.press("ArrowRight")
    page.clock.run_for(1000)
    assert (button.inner_text(), slider.input_value()) == ("Play", "1")

    picture = page.locator("img")
    assert picture.evaluate("i => i.decode().then(() => i.naturalWidth)") == frames.shape[2]
    png = base64.b64decode(picture.get_attribute("src").partition(",")[2])
    assert np.abs(rgb(Image.open(io.BytesIO(png))) - frames[1]).max() <= 32
    assert "alpha = (3, 2, 2)" in picture.get_attribute("alt")
    assert page.evaluate("window.hacked") is None
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_two_players_in_a_notebook_are_independent(browser, animation):
    page = browser.new_page()
    page.set_content(animation._repr_html_() * 2)
    first, second = (page.frame_locator("iframe").nth(index) for index in range(2))
    first.locator("input").fill("5")
    assert [frame.locator("output").inner_text() for frame in (first, second)] == ["N = 4", "N = 0"]
    assert first.locator("html").evaluate("root => root.scrollHeight <= innerHeight")
    assert page.evaluate("window.hacked") is None


def test_a_failed_save_keeps_the_old_file(animation, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("os.fsync", full)
    (tmp_path / "keep.gif").write_bytes(b"old")
    with pytest.raises(OSError, match="unchanged"):
        animation.save("~/keep.gif")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
