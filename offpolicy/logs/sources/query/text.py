"""The little that must be known of a query's text: its parameters, and whether it sorts."""

import re
from collections.abc import Callable

_QUOTED = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)"""
    r"""|\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)""",
    re.DOTALL,
)
_PARAMETER = re.compile(r"(?<![\w:]):([A-Za-z_]\w*)")


def parameter_names(sql: str) -> list[str]:
    return list(dict.fromkeys(_PARAMETER.findall(_code(sql))))


def with_placeholders(sql: str, placeholder: Callable[[str], str]) -> str:
    """The statement with the driver's own form of each `:name`, and nothing after its end."""
    code = _code(sql)
    sql = sql[: len(code.rstrip("; \t\r\n"))]
    for found in reversed(list(_PARAMETER.finditer(code))):
        sql = sql[: found.start()] + placeholder(found[1]) + sql[found.end() :]
    return sql


def is_one_statement(sql: str) -> bool:
    code = _code(sql).rstrip("; \t\r\n")
    return bool(code) and ";" not in code


def is_sorted(sql: str) -> bool:
    """Whether the query itself has ORDER BY, and not only a window or a subquery in it."""
    code = _code(sql)
    clauses = (found.start() for found in re.finditer(r"(?i)\border\s+by\b", code))
    return any(code.count("(", 0, start) == code.count(")", 0, start) for start in clauses)


def _code(sql: str) -> str:
    """The text at the same length, with comments blanked and all that is quoted masked."""
    return _QUOTED.sub(lambda found: (" " if found["comment"] else "#") * len(found[0]), sql)
