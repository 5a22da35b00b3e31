"""The cache of compiled code, in processes of their own, on a copy of the package where it is edited."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wfo_dist
from wfo_dist.jit.sources import kernel_sources

PACKAGE = Path(wfo_dist.__file__).parent
PROGRAM = """
import sys
from wfo_dist.toy.kernels import scaled
{before}
print(scaled(2), len(scaled.stats.cache_misses))
"""
FULL_DISK = """
import resource, signal
from wfo_dist.jit import disk_cache
disk_cache.cache_root()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""
FAILED_COMPILE = """
import filelock, numba
from wfo_dist.jit import disk_cache
try:
    scaled(None)
except numba.TypingError:
    (path,) = disk_cache.cache_root().rglob("*.lock")
    filelock.FileLock(path).acquire(timeout=0).lock.release()
"""
WITHOUT_FLOCK = """
import errno, fcntl, signal
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
signal.alarm(60)
"""


@pytest.fixture
def copy(tmp_path):
    """The few modules that a kernel needs, and a kernel with a constant from two imports away."""
    (tmp_path / "wfo_dist" / "toy").mkdir(parents=True)
    (tmp_path / "temporary").mkdir()
    for name in ("__init__", "version", "hashing", "arrays", "bits", "locks", "order_rows"):
        shutil.copy(PACKAGE / f"{name}.py", tmp_path / "wfo_dist")
    shutil.copytree(PACKAGE / "jit", tmp_path / "wfo_dist" / "jit")
    (tmp_path / "wfo_dist" / "sizes.py").write_text("\nfrom wfo_dist.bits import WORD\nOCTETS = WORD // 8\n")
    (tmp_path / "wfo_dist" / "toy" / "kernels.py").write_text(
        "\nfrom wfo_dist.jit import kernel\nfrom wfo_dist.sizes import OCTETS\n"
        "@kernel\ndef scaled(x):\n    return x * OCTETS\n"
    )
    return tmp_path


def run(folder, before="", cache="cache"):
    """The kernel's answer and how many times it was compiled, and standard error."""
    places = {"WFO_CACHE": folder / cache, "TMPDIR": folder / "temporary", "PYTHONPATH": folder}
    environment = os.environ | {name: str(path) for name, path in places.items()} | {"NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, "-B", "-c", PROGRAM.format(before=before)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


def test_a_damaged_or_removed_kernel_is_compiled_again(copy):
    assert run(copy) == ("16 1", "")
    (file,) = (copy / "cache").rglob("*.nbc")
    whole = file.read_bytes()
    for damaged in (b"", whole[:300] + bytes(600) + whole[900:]):
        file.write_bytes(damaged)
        assert run(copy) == ("16 1", "")
    assert run(copy) == ("16 0", "")
    removed_meanwhile = "import shutil, wfo_dist.jit.disk_cache as disk; shutil.rmtree(disk.cache_root())"
    assert run(copy, removed_meanwhile) == ("16 1", "")


def test_a_cache_that_was_copied_to_a_disk_without_locks_is_used(copy):
    run(copy)
    assert run(copy, WITHOUT_FLOCK) == ("16 0", "")


def test_a_loaded_kernel_can_be_compiled_into_a_new_caller(copy):
    run(copy)
    assert run(copy, "import numba; print(numba.njit(lambda x: scaled(x) + 1)(3))") == ("25\n16 0", "")


def test_a_kernel_rounds_alike_whatever_was_compiled_before_it(copy):
    (copy / "wfo_dist" / "toy" / "sums.py").write_text(
        "\nfrom wfo_dist.jit import summing_kernel\n"
        "@summing_kernel\ndef power(x):\n    return x ** 2 - 0.01\n"
        "@summing_kernel\ndef product(x):\n    return x * x - 0.01\n"
    )
    before = (
        "import numba; from wfo_dist.toy.sums import power, product\n"
        "numba.njit(lambda x: x ** 2, error_model='numpy')(0.1)\n"
        "print(power(0.1) - product(0.1), end=' ')"
    )
    assert run(copy, before) == ("0.0 16 1", "")


def test_a_changed_constant_is_not_served_from_the_cache(copy):
    run(copy)
    bits = copy / "wfo_dist" / "bits.py"
    bits.write_text(bits.read_text().replace("WORD = 64", "WORD = 32"))
    assert run(copy)[0] == "8 1"


def test_a_full_cache_is_named_and_the_run_goes_on(copy):
    answer, said = run(copy, FULL_DISK)
    assert answer == "16 1" and f"The cache {copy / 'cache'} cannot be written" in said
    assert [path.suffix for path in (copy / "cache").rglob("*") if path.is_file()] in ([], [".lock"])


def test_a_kernel_that_fails_to_compile_gives_up_its_lock(copy):
    assert run(copy, FAILED_COMPILE)[0] == "16 2"


def test_an_unwritable_home_compiles_once_and_leaves_one_folder(copy):
    (copy / "file").touch()
    assert [run(copy, cache="file/cache")[0] for _ in range(2)] == ["16 1", "16 0"]
    assert len(list((copy / "temporary").iterdir())) == 1


def test_a_temporary_folder_that_others_can_write_to_is_not_used(copy):
    (copy / "file").touch()
    (planted := copy / "temporary" / f"wfo_dist-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    assert run(copy, cache="file/cache")[0] == "16 1"
    assert list((copy / "temporary").rglob("*")) == [planted]


def test_kernels_are_keyed_by_what_they_import_but_not_by_the_whole_project():
    sources = kernel_sources(PACKAGE / "simulation")
    used = "bits.py", "jit/__init__.py", "jit/libraries.py", "indicators/movement.py"
    assert {PACKAGE / name for name in used} <= set(sources)
    assert PACKAGE / "api/studies.py" not in sources
