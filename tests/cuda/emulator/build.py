"""Compile CUDA source for the CPU."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent
COMPILER = ["g++", "-std=c++17", "-fPIC", "-fcf-protection=none", "-fno-strict-aliasing"]
SANITIZER_FLAGS = {
    None: ["-O1"],
    "asan": ["-O0", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "tsan": ["-O0", "-g1", "-fsanitize=thread"],
}


def build_library(code, sanitizer, cache_directory):
    """Return a shared library with the kernels of `code` and its own scheduler."""
    kernel_names = re.findall(r"\nKERNEL\([^)]*\)\s+(\w+)", code)
    text = f'#include "cuda.h"\n{code}\n' + "".join(f"EXPORT({name})\n" for name in kernel_names)
    flags = ["-O2", *([f"-D{sanitizer.upper()}"] if sanitizer else []), "-c"]
    scheduler = _compile(flags, (SOURCE_DIRECTORY / "scheduler.cpp").read_text(), cache_directory)
    flags = [
        *SANITIZER_FLAGS[sanitizer],
        "-shared",
        "-fno-gnu-unique",
        "-Wl,-Bsymbolic",
        str(scheduler),
    ]
    return ctypes.CDLL(str(_compile(flags, text, cache_directory)))


def find_sanitizer_runtime(sanitizer):
    """Python is not linked with the runtime, so the caller must preload it."""
    command = ["g++", f"-print-file-name=lib{sanitizer}.so"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _compile(flags, text, cache_directory):
    headers = [path.read_text() for path in sorted(SOURCE_DIRECTORY.glob("*.h"))]
    digest = hashlib.sha256(repr((flags, text, headers)).encode()).hexdigest()[:16]
    output_path = cache_directory / f"{digest}.o"
    if not output_path.exists():
        partial_path = output_path.with_suffix(f".{os.getpid()}")
        # A sanitizer preloaded into this process must not be preloaded into the compiler.
        command = ["env", "-u", "LD_PRELOAD", *COMPILER, f"-I{SOURCE_DIRECTORY}", *flags]
        command += ["-o", partial_path, "-x", "c++", "-"]
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        partial_path.replace(output_path)
    return output_path
