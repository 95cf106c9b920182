"""The compiled loop of the neighbor search on a CPU."""

from typing import Any

import numpy as np

from ..._utils.compilation import compile_kernel


@compile_kernel
def select_smallest(values: Any, smallest: Any, columns: Any) -> None:
    """Fill `smallest` and `columns` with each row's least values, ascending."""
    count, width = smallest.shape[1], values.shape[1]
    # The minima of interleaved columns vectorize, and give a limit that few pass.
    minima = np.zeros(min(2 * count, width), values.dtype)
    for row in range(len(values)):
        own, best, best_columns = values[row], smallest[row], columns[row]
        for index in range(len(minima)):
            minima[index] = own[index]
        for start in range(len(minima), width, len(minima)):
            block = own[start : start + len(minima)]
            for index in range(len(block)):
                minima[index] = min(minima[index], block[index])
        limit = np.float32(3e38)
        for value in minima:
            rank = np.int32(0)
            for index in range(len(minima)):
                rank += np.int32(minima[index] <= value)
            if rank >= count:
                limit = min(limit, value)
        size = 0
        for column in range(width):
            value = own[column]
            if value > limit:
                continue
            if size == count and value >= best[count - 1]:
                continue
            position = min(size, count - 1)
            size = position + 1
            while position and best[position - 1] > value:
                best[position] = best[position - 1]
                best_columns[position] = best_columns[position - 1]
                position -= 1
            best[position], best_columns[position] = value, column
