"""Copies between flat parameter vectors and the padded layout that programs use."""

import numpy as np

from .jit_cache import kernel


@kernel
def copy_state(table: np.ndarray, flat: np.ndarray, padded: np.ndarray, to_padded: bool) -> None:
    """Copy each row of `flat` to that row of `padded`, or the reverse.

    A row of `table` describes one matrix, in elements: its offset in `flat`, its offset in
    `padded`, its shape, and its strides in `padded`.
    """

    def copy_elements(target: np.ndarray, source: np.ndarray, count: int) -> None:
        for index in range(count):
            target[index] = source[index]

    for copy_index in range(len(flat)):
        for index in range(len(table)):
            flat_start, padded_start, row_count, column_count, row_stride, stride = table[index]
            for row in range(row_count):
                flat_row = flat[copy_index, flat_start + row * column_count :]
                padded_row = padded[copy_index, padded_start + row * row_stride :]
                if stride == 1:  # LLVM vectorizes only this case
                    if to_padded:
                        copy_elements(padded_row, flat_row, column_count)
                    else:
                        copy_elements(flat_row, padded_row, column_count)
                elif to_padded:
                    copy_elements(padded_row[::stride], flat_row, column_count)
                else:
                    copy_elements(flat_row, padded_row[::stride], column_count)
