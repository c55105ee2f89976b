"""Trace the shared formulas into the CUDA C++ functions of "formulas.cuh"."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from .. import formulas
from ..formulas import ACTIVATIONS, LOSSES, UPDATE_RULES, LossFormula, UpdateRule
from ..tracing import Emitter, Operand, Value

# Sums the gradient in its moment, so that training steps can compute a full-batch gradient.
ACCUMULATE_RULE = "accumulate"
RULES = UPDATE_RULES | {
    ACCUMULATE_RULE: UpdateRule(lambda xp, grad, rate, total: (0, total + grad), 1, 0)
}
FUNCTION_NAMES = {"sin": "compute_sin", "cos": "compute_cos"}

type Formula = Callable[..., Any]


class FormulaSet(NamedTuple):
    """The formulas that a program contains. A kernel selects one by its index here."""

    activations: tuple[str, ...] = ("identity",)
    losses: tuple[str, ...] = ("squared_error",)


class CudaEmitter(Emitter):
    """Collects one statement for each operation. A value's `raw` is its C type and its name."""

    def __init__(self) -> None:
        self.statements: list[str] = []

    def create_variable(self, type_name: str, name: str) -> Value:
        return Value(self, (type_name, name))

    def binary(self, symbol: str, left: Operand, right: Operand) -> Value:
        type_name = _infer_type(left, right)
        expression = f"{_format(left, type_name)} {symbol} {_format(right, type_name)}"
        return self._assign("bool" if symbol in ("<", ">") else type_name, expression)

    def where(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        type_name = _infer_type(chosen, otherwise)
        choices = f"{_format(chosen, type_name)} : {_format(otherwise, type_name)}"
        return self._assign(type_name, f"{_format(condition, 'bool')} ? {choices}")

    def function(self, name: str, x: Value) -> Value:
        type_name = "double" if _infer_type(x) == "double" else "Real"
        argument = f"{type_name}({_format(x, type_name)})"
        return self._assign(type_name, f"{FUNCTION_NAMES.get(name, name)}({argument})")

    def _assign(self, type_name: str, expression: str) -> Value:
        name = f"t{len(self.statements)}"
        self.statements.append(f"[[maybe_unused]] const {type_name} {name} = {expression};")
        return self.create_variable(type_name, name)


def _infer_type(*operands: Operand) -> str:
    """A condition in arithmetic counts as 0 or 1, as in NumPy."""
    type_names = (str(operand.raw[0]) for operand in operands if isinstance(operand, Value))
    return next((type_name for type_name in type_names if type_name != "bool"), "Real")


def _format(operand: Operand, type_name: str) -> str:
    if isinstance(operand, Value):
        return str(operand.raw[1])
    if type_name == "unsigned":
        return f"{operand}u"
    if math.isfinite(operand):
        return f"{type_name}({float(operand)!r})"
    bits = "0x7fc00000" if math.isnan(operand) else "0xff800000" if operand < 0 else "0x7f800000"
    return f"{type_name}(__uint_as_float({bits}))"


def _trace(formula: Formula, parameters: str) -> list[str]:
    xp = CudaEmitter()
    variables = (xp.create_variable(*declared.split()) for declared in parameters.split(", "))
    result = formula(xp, *variables)
    return [*xp.statements, f"return {_format(result, 'Real')};"]


def _trace_update(rule: UpdateRule) -> list[str]:
    xp = CudaEmitter()
    create_real = partial(xp.create_variable, "Real")
    moments = [create_real(f"moments[{index}]") for index in range(rule.moments)]
    constants = [create_real(f"constants[{index}]") for index in range(rule.constants)]
    value, grad, *coefficients = map(create_real, ("value", "grad", "rate", "l2", "decay"))
    value, *moments = formulas.update(xp, rule, value, grad, moments, constants, *coefficients)
    stores = [f"moments[{index}] = {_format(new, 'Real')};" for index, new in enumerate(moments)]
    return [*xp.statements, *stores, f"return {_format(value, 'Real')};"]


def _define_function(signature: str, body: Sequence[str]) -> str:
    return "\n  ".join([f"DEVICE {signature} {{", *body]) + "\n}"


def _define_switch(signature: str, bodies: Iterable[Sequence[str]]) -> str:
    """A function whose argument `kind` selects a body. A constant `kind` leaves no branch."""
    lines = ["switch (kind) {", "default:"]
    for kind, body in enumerate(bodies):
        lines += [f"case {kind}: {{", *(f"  {line}" for line in body), "}"]
    return _define_function(signature, [*lines, "}"])


def _define_family(name: str, parameters: str, members: Iterable[Formula]) -> str:
    bodies = (_trace(member, parameters) for member in members)
    return _define_switch(f"Real {name}(int kind, {parameters})", bodies)


def _define_lookup(name: str, values: Iterable[int]) -> str:
    return _define_switch(f"int {name}(int kind)", ([f"return {int(x)};"] for x in values))


def _define_formula(result_type: str, name: str, parameters: str, formula: Formula) -> str:
    return _define_function(f"{result_type} {name}({parameters})", _trace(formula, parameters))


def _drop_unused_extras(loss: LossFormula, formula: Formula) -> Formula:
    """Accept both of the extra arguments, `constant` and `partner`, for any loss."""
    return lambda *arguments: formula(*arguments[: len(arguments) - 2 + loss.extra_count])


def _get_loss_gradient(loss: LossFormula) -> Formula:
    return loss.gradient or (lambda xp, z, target, *extra: loss.output(xp, z, *extra) - target)


def _define_activations(names: Sequence[str]) -> list[str]:
    activations = [ACTIVATIONS[name] for name in names]
    gradients = (activation.backward for activation in activations)
    prelu_parameters = "Real z, Real grad, Real slope"
    return [
        _define_family("apply_activation", "Real z", (x.forward for x in activations)),
        _define_family("apply_activation_gradient", "Real saved, Real grad", gradients),
        _define_lookup("saves_input", (x.saves_input for x in activations)),
        _define_formula("Real", "apply_prelu", "Real z, Real slope", formulas.prelu),
        _define_formula(
            *("Real", "compute_prelu_input_gradient", prelu_parameters),
            lambda *arguments: formulas.prelu_backward(*arguments)[0],
        ),
        _define_formula(
            *("Real", "compute_prelu_slope_gradient", prelu_parameters),
            lambda *arguments: formulas.prelu_backward(*arguments)[1],
        ),
    ]


def _define_losses(names: Sequence[str]) -> list[str]:
    losses = [LOSSES[name] for name in names]
    outputs = (_drop_unused_extras(loss, loss.output) for loss in losses)
    terms = (_drop_unused_extras(loss, loss.loss) for loss in losses)
    gradients = (_drop_unused_extras(loss, _get_loss_gradient(loss)) for loss in losses)
    parameters = "Real z, Real target, Real constant, Real partner"
    return [
        _define_family("compute_output", "Real z, Real constant, Real partner", outputs),
        _define_family("compute_loss", parameters, terms),
        _define_family("compute_loss_gradient", parameters, gradients),
        _define_lookup("is_softmax_loss", (name == "softmax" for name in names)),
        _define_lookup("is_sigmoid_loss", (name == "sigmoid" for name in names)),
        _define_lookup("has_loss_constants", (loss.extra_count > 0 for loss in losses)),
    ]


def _define_optimizers() -> list[str]:
    signature = (
        "Real apply_update(int kind, Real value, Real grad, Real* moments, const Real* constants, "
        "Real rate, Real l2, Real decay)"
    )
    average_parameters = "Real average, Real value, Real one_minus_decay, Real step"
    clip_parameters = "double squared_norm, double clip_norm"
    return [
        _define_lookup("get_moment_count", (rule.moments for rule in RULES.values())),
        _define_switch(signature, map(_trace_update, RULES.values())),
        _define_formula("Real", "update_average", average_parameters, formulas.update_average),
        _define_formula("double", "get_clip_factor", clip_parameters, formulas.get_clip_factor),
    ]


def _define_bit_functions() -> list[str]:
    def define(name: str, parameters: str, function: Formula) -> str:
        return _define_formula("unsigned", name, parameters, lambda xp, *args: function(*args))

    counters = "unsigned seed, unsigned step, unsigned layer, unsigned position"
    dropout_parameters = "Real value, unsigned key, unsigned unit, unsigned threshold, Real scale"
    return [
        define("mix_bits", "unsigned bits", formulas.mix_bits),
        define("round_to_bfloat16", "unsigned bits", formulas.round_to_bfloat16),
        define("get_dropout_key", counters, formulas.dropout_key),
        _define_formula("Real", "apply_dropout", dropout_parameters, formulas.dropout),
    ]


def generate_formulas_header(formula_set: FormulaSet) -> str:
    """Return the text of "formulas.cuh"."""
    constants = {
        "ACTIVATION_COUNT": len(formula_set.activations),
        "RULE_COUNT": len(RULES),
        "MAX_MOMENTS": max(rule.moments for rule in RULES.values()),
        "MAX_CONSTANTS": max(rule.constants for rule in RULES.values()),
        "GROUP_LASSO_PERIOD": formulas.GROUP_LASSO_PERIOD,
    }
    parts = [
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        *_define_activations(formula_set.activations),
        *_define_losses(formula_set.losses),
        *_define_optimizers(),
        *_define_bit_functions(),
    ]
    return "\n".join(parts) + "\n"
