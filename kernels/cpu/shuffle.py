"""`RandomState.permutation`, with the same random draws, without NumPy's overhead."""

import numpy as np
from llvmlite import ir

from ..tracing import Value
from .control_flow import INT64
from .emitter import INT32, VectorEmitter
from .jit_cache import kernel
from .operation import inline_intrinsic


@inline_intrinsic
def _draw_uint32(xp: VectorEmitter, function: Value, state: Value) -> Value:
    target = xp.builder.inttoptr(function.raw, ir.FunctionType(INT32, [INT64]).as_pointer())
    return Value(xp, xp.builder.zext(xp.builder.call(target, [state.raw]), INT64))


@kernel
def shuffle_epochs(function: int, state: int, orders: np.ndarray, draws: np.ndarray) -> None:
    """Fill each row of `orders` after the first with a Fisher-Yates shuffle of its predecessor.

    `draws` is a uint32 buffer as long as a row. Interleaving draws and swaps is slower.
    """
    count = orders.shape[1]
    for epoch in range(1, len(orders)):
        order = orders[epoch]
        for index in range(count):
            order[index] = orders[epoch - 1, index]
        mask = 1
        while mask < count - 1:
            mask = 2 * mask + 1
        last = count - 1
        while last > 0:
            while last > mask >> 1:
                # A draw beyond `last` is rejected, and the next one overwrites it.
                draws[np.uint64(last)] = draw = _draw_uint32((function, state)) & mask
                last -= draw <= last
            mask >>= 1
        for last in range(count - 1, 0, -1):
            i, j = np.uint64(last), draws[np.uint64(last)]
            order[i], order[j] = order[j], order[i]
