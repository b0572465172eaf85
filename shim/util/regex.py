"""Users' regular expressions, in RE2, whose time is linear in the text."""

from typing import Any

import re2


def compile_regex(pattern: str, *, max_bytes: int = 8 << 20, captures: bool = True) -> Any:
    """Raises ValueError with RE2's reason. The default size is RE2's own."""
    options = re2.Options()
    options.log_errors = False
    options.max_mem = max_bytes
    options.never_capture = not captures
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
