"""Registration of users' own formulas, which then run fused on every backend."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from mlp_accel.errors import InputError
from mlp_accel.kernels import formulas
from mlp_accel.kernels.tracing import list_operations
from mlp_accel.utils.checks import check_choice

from .activations import Activation
from .losses import NamedLoss

type Formula = Callable[..., Any]

_listings: dict[tuple[str, str], tuple[str, ...]] = {}  # by kind and name


def register_activation(
    name: str, forward: Formula, backward: Formula, saves: str = "input"
) -> Callable[[], Activation]:
    """Add an element-wise activation, which is then valid wherever an activation is named.

    A formula may use arithmetic, comparisons, positive integer powers, and these functions of
    `xp`: where, maximum, minimum, abs, sqrt, exp, expm1, log, log1p, tanh, sin, cos and erf. A
    process must register the formula before it loads a model that uses it.

    Parameters
    ----------
    name : str
        A new name of lowercase letters, digits and underscores.
    forward : callable
        `forward(xp, x)` returns the output.
    backward : callable
        `backward(xp, saved, grad)` returns `grad` times the derivative.
    saves : {"input", "output"}, default "input"
        Which of the two `backward` receives as `saved`. "output" uses less memory.

    Returns
    -------
    callable
        A constructor of the layer, equal to `partial(Activation, name)`.
    """
    check_choice("saves", saves, ("input", "output"))
    listing = _trace("forward", forward, 1), _trace("backward", backward, 2), saves
    if _reserve_name("activation", name, listing, formulas.ACTIVATIONS):
        formulas.ACTIVATIONS[name] = formulas.ActivationFormula(forward, backward, saves == "input")
    return partial(Activation, name)


def register_loss(name: str, forward: Formula, backward: Formula) -> Callable[[], NamedLoss]:
    """Add an element-wise regression loss, which is then valid wherever a loss is named.

    The formulas follow the rules of `register_activation`. A row's loss is the sum of its outputs'
    terms, and its predictions are the last layer's outputs.

    Parameters
    ----------
    name : str
        A new name of lowercase letters, digits and underscores.
    forward : callable
        `forward(xp, x, target)` returns one output's term of the loss.
    backward : callable
        `backward(xp, x, target)` returns the derivative of that term in `x`.

    Returns
    -------
    callable
        A constructor of the loss, equal to `partial(NamedLoss, name)`.
    """
    listing = _trace("forward", forward, 2), _trace("backward", backward, 2)
    if _reserve_name("loss", name, listing, formulas.LOSSES):
        formulas.LOSSES[name] = formulas.LossFormula(formulas.identity, forward, backward)
    return partial(NamedLoss, name)


def _trace(keyword: str, formula: Formula, argument_count: int) -> str:
    try:
        return list_operations(formula, argument_count)
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"`{keyword}` cannot be compiled ({error}); it must take xp and {argument_count} "
            "more arguments, and use only the operations that `register_activation` lists"
        ) from None


def _reserve_name(kind: str, name: str, listing: tuple[str, ...], table: dict[str, Any]) -> bool:
    """Whether `name` is new. Networks and compiled code refer to a formula by its name."""
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise InputError(f"`name` must be lowercase letters, digits and underscores, got {name!r}")
    if name in table and _listings.get((kind, name)) != listing:
        raise InputError(f"the {kind} {name!r} already has another formula; choose another `name`")
    _listings[kind, name] = listing
    return name not in table
