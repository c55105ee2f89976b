"""The memory that this process can allocate before the operating system kills it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Callers skip the check for allocations up to this size, which saves importing psutil.
ALWAYS_FITS_BYTES = 2**28

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# By controller name ("" in cgroup v2): the limit file, the usage file, and the prefix of the
# hierarchical counters in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def get_available_memory() -> int:
    """Return the free bytes of the machine or of the process's cgroup, whichever is smaller."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_read_cgroup_headroom()])


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the bytes left under the limit of the process's cgroup and of each ancestor.

    psutil reports the host's memory inside a container. Page cache counts as available, since
    the kernel reclaims it before it kills a process.
    """
    for directory, (limit_name, usage_name, prefix) in _list_memory_cgroups():
        # OSError: the directory is outside the container's mount. ValueError: the limit is "max".
        with suppress(OSError, ValueError):
            limit = int((directory / limit_name).read_text())
            usage = int((directory / usage_name).read_text())
            counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            page_cache = sum(
                int(counters.get(f"{prefix}{name}", 0)) for name in ("active_file", "inactive_file")
            )
            yield max(0, limit - usage + page_cache)


def _list_memory_cgroups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller in _CGROUP_FILES:
            path = PurePosixPath(name.lstrip("/"))
            for group in (path, *path.parents):
                yield CGROUP_ROOT / controller / group, _CGROUP_FILES[controller]
