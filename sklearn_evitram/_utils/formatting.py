"""Format values for a page or a plot."""

import textwrap
from datetime import datetime, timedelta
from typing import Any

# A label of this many lines is prose, not a name.
MAX_LINE_COUNT = 4


def format_value(value: Any) -> str:
    """Return a mean or a cell as short text."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}"
    if isinstance(value, timedelta):
        return f"{value / timedelta(days=1):.3g} d"
    if value is None or value != value:
        return "none"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def wrap_label(value: Any, width: int) -> str:
    """Return `value` on lines of at most `width` characters."""
    lines = textwrap.wrap(" ".join(str(value).split()), width)
    return "\n".join(lines[:MAX_LINE_COUNT]) + "\u2026" * (len(lines) > MAX_LINE_COUNT)
