"""Properties of an activation's trace that decide how the planner may apply it."""

from functools import cache

from .. import formulas
from ..tracing import list_operations
from . import vector_math
from .target import UNIT

# The operands of each operation that keep a value linear: "L" is linear, "c" constant, "0" zero.
_LINEAR_PATTERNS = {
    "*": ("Lc", "cL"),
    "/": ("Lc",),
    "+": ("LL",),
    "-": ("LL",),
    "where": ("cLL", "cL0", "c0L"),
    "return": ("L",),
}


@cache
def is_backward_linear(name: str) -> bool:
    """Whether an activation's `backward` is `grad` times a derivative that is independent of it."""
    linear = {"%2"}  # the values that are proportional to `grad`
    lines = list_operations(formulas.ACTIVATIONS[name].backward, 2).splitlines()
    for number, (operation, *operands) in enumerate(map(str.split, lines), 1):
        pattern = "".join("L" if x in linear else "0" if x == "0.0" else "c" for x in operands)
        if pattern in _LINEAR_PATTERNS.get(operation, ()):
            linear.add(f"%{number}")
        elif "L" in pattern:
            return False
    return f"%{len(lines)}" in linear


@cache
def should_fuse_activation(name: str) -> bool:
    """Whether to apply it in a product's epilogue, where the accumulators fill most registers."""
    formula = formulas.ACTIVATIONS[name]
    if name == "identity" or formula.saves_input:
        return False
    operations = {line.split()[0] for line in list_operations(formula.forward, 1).splitlines()}
    return UNIT.register_count > 16 or operations.isdisjoint(vector_math.FUNCTIONS)
