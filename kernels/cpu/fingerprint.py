"""Traces of the formulas that an operation uses, which are part of its disk cache key.

A trace lists every operation and constant that a formula emits, including those that come from its
closure, its globals and the functions that it calls.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import sub
from typing import Any

from .. import formulas
from ..tracing import list_operations


def _trace(formula: Callable[..., Any] | None, argument_count: int) -> str | None:
    def combine_results(*arguments: Any) -> Any:
        assert formula is not None
        result = formula(*arguments)
        return reduce(sub, result) if isinstance(result, tuple) else result

    return formula and list_operations(combine_results, argument_count)


def _apply_rule(rule: formulas.UpdateRule, xp: Any, value: Any, grad: Any, *others: Any) -> Any:
    moments, constants = others[3 : 3 + rule.moments], others[3 + rule.moments :]
    return formulas.update(xp, rule, value, grad, moments, constants, *others[:3])


@cache
def _trace_unnamed_formulas() -> list[str | None]:
    """The formulas that operations use without a variant that names them."""
    return [
        _trace(formulas.dropout, 5),
        _trace(lambda xp, *counters: formulas.dropout_key(*counters), 4),
        _trace(formulas.prelu, 2),
        _trace(formulas.prelu_backward, 3),
        _trace(formulas.update_average, 4),
        _trace(formulas.get_clip_factor, 2),
        _trace(lambda xp, bits: formulas.round_to_bfloat16(bits), 1),
    ]


def trace_variant(name: str) -> list[object]:
    """The traces of any activation, loss and update rule that has this name."""
    traces: list[object] = [name, *_trace_unnamed_formulas()]
    if activation := formulas.ACTIVATIONS.get(name):
        traces += [_trace(activation.forward, 1), _trace(activation.backward, 2)]
        traces.append(activation.saves_input)
    if loss := formulas.LOSSES.get(name):
        count = 2 + loss.extra_count
        traces += [_trace(loss.output, count - 1), _trace(loss.loss, count)]
        traces.append(_trace(loss.gradient, count))
    if rule := formulas.UPDATE_RULES.get(name):
        traces.append(_trace(partial(_apply_rule, rule), 5 + rule.moments + rule.constants))
    return traces
