"""Read arrays and mixed tables as numeric matrices: kinds, scaling, imputation."""

from ._columns import (
    USED_KINDS,
    Column,
    format_values,
    infer_column,
    is_identifier,
    read_column,
)
from ._encoder import (
    MAX_FIT_ROW_COUNT,
    as_table,
    build_column_report,
    decode_table,
    get_columns,
    is_numeric_frame,
    to_float_array,
    to_table,
)
from ._input import convert_input, fit_input, read_training_input, to_host

__all__ = [
    "MAX_FIT_ROW_COUNT",
    "USED_KINDS",
    "Column",
    "as_table",
    "build_column_report",
    "convert_input",
    "decode_table",
    "fit_input",
    "format_values",
    "get_columns",
    "infer_column",
    "is_identifier",
    "is_numeric_frame",
    "read_column",
    "read_training_input",
    "to_float_array",
    "to_host",
    "to_table",
]
