"""jigo keeps to what its host allows, and leaves the rest of the process alone."""

import os
import subprocess
import sys

import numba
import pytest

from jigo.compiler import linker
from jigo.compiler.builder import IRFunction, Processor, host, intrinsic
from jigo.runtime import cgroups, jit, threads


def run(script):
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_importing_registers_no_hook():
    run("""
import os, sys, jax, numba.experimental
from numba.core import event

callers = []
os.register_at_fork = lambda **hooks: callers.append(sys._getframe(1).f_globals["__name__"])
import jigo
jigo.sample, jigo.Model
assert not [name for name in callers if name.startswith("jigo")], callers
assert not any(event._registered.values())

@numba.experimental.jitclass([("count", numba.int64)])
class Counter:
    def __init__(self):
        self.count = 3
assert Counter().count == 3
""")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_a_fork_may_use_xla_only_if_it_started_xla_itself():
    run("""
import os, jax.numpy as jnp
from jigo import ModelError
from jigo.runtime import require_xla

def refused_in_a_fork(prepare):
    if not os.fork():
        prepare()
        try:
            require_xla()
        except ModelError:
            os._exit(1)
        os._exit(0)
    return os.wait()[1] != 0

def start():
    jnp.ones(3).block_until_ready()

assert not refused_in_a_fork(lambda: None) and not refused_in_a_fork(start)
start()
assert refused_in_a_fork(lambda: None)
""")


@pytest.mark.skipif("sse2" not in host().features, reason="needs x86")
def test_a_feature_that_is_masked_stays_off():
    masked = Processor("skylake-avx512", frozenset({"avx", "avx2"}), frozenset({"avx512f"}))
    code = IRFunction("roots", 1, masked)
    code.arguments[0].store(intrinsic("sqrt", code.arguments[0].load(lanes=8)))
    module = linker.llvm.parse_assembly("\n".join([*code.declarations.values(), str(code)]))
    assembly = linker._new_machine(masked).emit_assembly(module)
    assert "ymm" in assembly and "zmm" not in assembly
    assert host().absent and host().absent.isdisjoint(host().features)


V1 = {"cpu/a/cpu.cfs_quota_us": "50000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, [2.5]),
        ("0::/outside/the/container", {"cpu.max": "100000 100000\n"}, [1]),
        ("4:cpu,cpuacct:/a\n3:cpuset:/a\n0::/", V1, [0.5]),
        ("4:cpu:/a", V1 | {"cpu/a/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_a_cpu_quota_limits_the_cores(groups, files, expected, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroups.cpu_quotas(tmp_path)) == expected
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_quotas", lambda: cgroups.cpu_quotas(tmp_path))
    monkeypatch.setattr(threads, "_quotas", threads._quotas.__wrapped__)
    assert threads.available_cores() == {2.5: 3, 1: 1, 0.5: 1, 0: 64}[sum(expected)]


def triple(x):
    return 3 * x


def flip_a_bit(content):
    return content[:-500] + bytes([content[-500] ^ 1]) + content[-499:]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbi", lambda content: content[:40]),
        ("*.nbi", lambda content: b"garbage"),
        ("*.nbc", lambda content: b""),
        ("*.nbc", flip_a_bit),
    ],
)
def test_a_damaged_cache_is_rebuilt(pattern, damage, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compiles():
        assert jit.cached(triple, name="example")(2) == 6
        return "compiling its example" in capsys.readouterr().err

    assert compiles() and not compiles()
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert compiles() and not compiles()
