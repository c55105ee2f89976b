"""Compilation with Numba, through a content-addressed disk cache that never fails a run.

Numba's own cache watches only the file that defines a function, takes no lock, and catches neither
read nor write errors. Here each compiled function is one file, named by the hash of everything that
determines its code, checksummed, and written atomically. Any file that is missing, corrupt or
unwritable causes a recompilation.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

from .target import TARGET_DESCRIPTION

_SOURCE_DIRECTORY = Path(__file__).parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _hash_text(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _hash_environment() -> str:
    """The hash of the kernel sources, the compiler versions and the target processor."""
    paths = sorted([*_SOURCE_DIRECTORY.glob("*.py"), *_SOURCE_DIRECTORY.parent.glob("*.py")])
    sources = [path.read_bytes() for path in paths if path.name != "formulas.py"]  # it is traced
    versions = (sys.version_info[:2], numba.__version__, llvmlite.__version__)
    options = (int(numba.config.OPT), numba.config.BOUNDSCHECK)
    return _hash_text(sources, versions, options, TARGET_DESCRIPTION)


def _list_cache_directories() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "mlp_accel")]
    user_directory = AppDirs(appname="numba", appauthor=False).user_cache_dir
    return [_SOURCE_DIRECTORY / "__pycache__", Path(user_directory, "mlp_accel")]


class _DiskCache(NullCache):
    """The cache of one function whose `name` already identifies its code."""

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        for path in self._list_paths(signature):
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == self._compute_checksum(path, payload):
                    # Numba's own cache also imports the compiler's registries: 0.3 s.
                    rtsys.initialize(target_context)
                    return CompileResult._rebuild(target_context, *pickle.loads(payload))
        _log_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        for path in self._list_paths(signature):
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}.tmp")
            try:
                with suppress(OSError):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    temporary_path.write_bytes(self._compute_checksum(path, payload) + payload)
                    temporary_path.replace(path)
                    return
            finally:
                with suppress(OSError):
                    temporary_path.unlink()

    def _list_paths(self, signature: Any) -> list[Path]:
        file_name = f"{self._name}-{_hash_text(str(signature))[:8]}.nbc"
        return [directory / file_name for directory in _list_cache_directories()]

    @staticmethod
    def _compute_checksum(path: Path, payload: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + payload).digest()


@cache
def _log_compilation() -> None:
    logging.getLogger("mlp_accel").info("Compiling kernels for this machine; they are then cached.")


def _create_cache(function: Callable[..., Any], *dependencies: object) -> _DiskCache:
    # The name is also the symbol's, so that functions with different code never share a symbol.
    function.__qualname__ = f"{function.__name__}_{_hash_text(_hash_environment(), dependencies)}"
    return _DiskCache(function.__qualname__)


def compile_callback(function: Callable[[int, int], None], *dependencies: object) -> Any:
    """Compile `void function(int64, int64)` for calls by address.

    The `repr` of `dependencies` must determine all code that is not in the kernel sources.
    """
    disk_cache = _create_cache(function, *dependencies)
    callback: Any = CFunc(function, ((numba.int64, numba.int64), numba.void), locals={}, options={})
    callback._cache = disk_cache
    callback.compile()
    return callback


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a function that Python calls. It releases the GIL and must not allocate."""
    disk_cache = _create_cache(function)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = disk_cache
    return dispatcher
