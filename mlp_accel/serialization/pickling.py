"""Pickle support for the public classes: plain, versioned state under a public class name."""

from typing import Any

from .version import FORMAT_VERSION, check_format_version


def export_class[T: type](cls: T) -> T:
    """Make pickle refer to the class as `mlp_accel.NAME`, whichever module defines it."""
    cls.__module__ = "mlp_accel"
    return cls


class VersionedState:
    """Pickles the result of `_get_pickle_state` together with the format version.

    The state must hold only built-in types, NumPy objects and instances of public classes.
    `_set_pickle_state` always receives the current format: `migrations.py` converts older ones.
    """

    def _get_pickle_state(self) -> dict[str, Any]:
        return dict(vars(self))

    def _set_pickle_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "state": self._get_pickle_state()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if pickled.keys() == {"format_version", "state"}:
            check_format_version(pickled["format_version"], f"the pickled {type(self).__name__}")
            self._set_pickle_state(pickled["state"])
        else:
            from .migrations import upgrade_format1_pickle  # imports NumPy

            self._set_pickle_state(upgrade_format1_pickle(type(self), pickled))
