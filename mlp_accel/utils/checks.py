"""Argument checks. `name` is the keyword that the user passed, which the message quotes."""

import math
from collections.abc import Callable, Collection
from functools import wraps
from numbers import Integral, Real

from mlp_accel.errors import InputError


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown `{name}` {value!r}; choose from {', '.join(choices)}")


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be an integer >= {minimum}, got {value!r}")


def check_number(
    name: str, value: object, below: float = math.inf, allow_zero: bool = True
) -> None:
    """Require a real number in [0, below), or in (0, below) without `allow_zero`."""
    is_in_range = isinstance(value, Real) and 0 <= float(value) < below
    if not is_in_range or (value == 0 and not allow_zero):
        lower = ">= 0" if allow_zero else "> 0"
        upper = "finite" if below == math.inf else f"< {below:g}"
        raise InputError(f"`{name}` must be {lower} and {upper}, got {value!r}")


def check_boolean(name: str, value: object) -> None:
    """Reject values such as "no", whose truth value is not what they say."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"`{name}` must be True or False, got {value!r}")


def check_keywords(keywords: Collection[str], valid: Collection[str]) -> None:
    """Reject an unknown keyword, and suggest the nearest valid one."""
    for keyword in keywords:
        if keyword not in valid:
            from difflib import get_close_matches

            synonyms = [name for name in _SYNONYMS.get(keyword, ()) if name in valid]
            nearest = synonyms or get_close_matches(keyword, valid, n=1, cutoff=0)
            raise UnknownKeywordError(f"unknown keyword {keyword!r}; did you mean {nearest[0]!r}?")


def suggest_keywords[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Apply `check_keywords` to each call of `function`, which keeps its signature."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    valid = [name for name in names if name != "self"]

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        check_keywords(keywords, valid)
        return function(*arguments, **keywords)

    return call


def suggest_constructor_keywords[Class: type](cls: Class) -> Class:
    """Apply `suggest_keywords` to the `__init__` that a dataclass generates."""
    setattr(cls, "__init__", suggest_keywords(vars(cls)["__init__"]))  # noqa: B010
    return cls


class UnknownKeywordError(InputError, TypeError):
    """Also a `TypeError`, which Python raises for an unexpected keyword argument."""


# Names from scikit-learn, PyTorch, Keras and pandas that do not resemble ours, and the reverse.
_SYNONYMS = {
    "random_state": ("seed",),
    "seed": ("random_state",),
    "hidden_layer_sizes": ("layers",),
    "layers": ("hidden_layer_sizes",),
    "max_iter": ("epochs",),
    "epochs": ("max_iter",),
    "lr": ("learning_rate_init", "learning_rate"),
    "solver": ("optimizer",),
    "optimizer": ("solver",),
    "alpha": ("l2",),
    "l2": ("alpha",),
    "n_jobs": ("threads",),
    "threads": ("n_jobs",),
    "n_estimators": ("models",),
    "sample_weight": ("weight",),
    "groups": ("group",),
    "n_iter_no_change": ("patience",),
    "early_stopping": ("patience", "stopping"),
    "min_delta": ("tolerance", "tol"),
    "tol": ("tolerance",),
    "label": ("target",),
    "device": ("backend",),
    "sep": ("separator",),
    "delimiter": ("separator",),
    "na_values": ("missing",),
}
