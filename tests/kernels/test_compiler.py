import gc
import os
import shutil
import subprocess
import sys

import numba.core.caching
import numpy as np
import pytest

from streamreg.kernels import compiler


def triple(x):
    return 3 * x


def run_afresh():
    """Call the kernel as a new process would. Returns whether it came from the cache."""
    compiled = compiler.kernel(triple)
    assert compiled(14) == 42
    return not compiled._cache_misses


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [run_afresh(), run_afresh()] == [False, True]
    return tmp_path


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbc", lambda content: b""),
        ("nbc", lambda content: content[:-20]),
        ("nbc", flip_a_bit),
    ],
)
def test_a_damaged_file_is_compiled_again_and_replaced(cache, suffix, damage):
    (path,) = cache.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [run_afresh(), run_afresh()] == [False, True]


@pytest.mark.parametrize(
    "name",
    [
        "FunctionCache",
        "Cache._index_key",
        "IndexDataCacheFile.load",
        "CompileResultCacheImpl.rebuild",
    ],
)
@pytest.mark.parametrize("change", ["removed", "other arguments"])
def test_a_numba_with_other_cache_classes_still_compiles(cache, monkeypatch, name, change):
    if change == "removed":
        monkeypatch.delattr(f"numba.core.caching.{name}")
    else:
        monkeypatch.setattr(f"numba.core.caching.{name}", lambda: None)
    assert not run_afresh()


def test_an_edit_to_a_family_outdates_the_cache(tmp_path):
    package = tmp_path / "streamreg"
    for folder in ("kernels", "families"):
        (package / folder).mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(compiler.__file__, package / "kernels")
    header = "from streamreg.kernels.compiler import helper, kernel\n"
    (package / "kernels/outer.py").write_text(
        f"{header}from streamreg.families.inner import inner\nprint(kernel(lambda: inner())())"
    )
    for answer in ("1", "22"):
        (package / "families/inner.py").write_text(f"{header}inner = helper(lambda: {answer})")
        command = [sys.executable, "-m", "streamreg.kernels.outer"]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
        assert printed.strip() == answer
        assert list((tmp_path / "cache").rglob("*.nbc"))


def test_an_untested_numba_compiles_in_its_own_way(cache, monkeypatch):
    monkeypatch.setattr(compiler, "_TESTED_NUMBA", (0, 0))
    monkeypatch.delattr(compiler, "_Library")
    assert compiler.kernel(triple)(0.5) == 1.5


@pytest.mark.skipif(numba.version_info.short != compiler._TESTED_NUMBA, reason="another numba")
def test_a_helper_gets_machine_code_only_within_its_kernels(cache):
    @compiler.helper
    def padded(values):
        if not len(values):
            raise ValueError("empty")
        return np.concatenate((np.zeros(1), values))

    total = compiler.kernel(lambda values: padded(values).sum())
    assert total(np.array([1.0, 2.0])) == 3
    with pytest.raises(ValueError, match="empty"):
        total(np.empty(0))
    (compiled,) = padded.overloads.values()
    assert not compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def test_a_failed_compilation_leaves_other_code_as_it_was(cache):
    with pytest.raises(numba.TypingError):
        compiler.kernel(triple)(None)
    assert gc.isenabled()
    assert numba.cfunc("int64(int64)")(triple).ctypes(14) == 42
