"""Reading a job file, and telling all its mistakes at once."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offpolicy.errors import FileError, OptionError, counted, suggestion
from offpolicy.files.formats import reading
from offpolicy.files.tables import FilePath
from offpolicy.jobs.sections import Dates, Gate, MetricKeys, RoleColumns, Section
from offpolicy.jobs.spec import Job
from offpolicy.jobs.variables import Variables

_MOST_BYTES = 10_000_000
_SECTIONS: dict[str, type[Section]] = {
    "": Job,
    "columns": RoleColumns,
    "window": Dates,
    "gates": Gate,
    "metrics": MetricKeys,
}
_LOGS_TABLES = 'Write it as {table = "...", version = 12} or as {query = "...", uri = "..."}.'
_EXAMPLES = {"logs": 'logs = "logs/"', "out": 'out = "results/"'}


@dataclass(frozen=True, repr=False)
class JobFile:
    """A job, its keys as they were written, and the variables that they name."""

    spec: Job
    written: dict[str, Any]
    variables: Variables


def load_job(path: FilePath, has_logs: bool = False) -> JobFile:
    """With `has_logs`, the caller brings the logs, and the file's key is passed over."""
    written = _parsed(file := Path(os.path.expanduser(path)))  # noqa: PTH111 (does not raise)
    written |= {"logs": []} if has_logs else {}
    variables, unset, mistakes = Variables(), dict[str, str](), {}
    content = variables.filled(written, unset)
    try:
        spec = Job.model_validate(content, context={"folder": file.absolute().parent})
        if not unset:
            return JobFile(spec, written, variables)
    except ValidationError as error:
        # Values are left out, since a mistaken one may be a secret.
        mistakes = dict(map(_mistake, error.errors(include_input=False)))
    # Whatever else is wrong with such a key follows from its variable.
    at_fault = {re.split(r"[.\[]", place)[0] for place in unset}
    mistakes = {
        p: words for p, words in mistakes.items() if re.split(r"[.\[]", p)[0] not in at_fault
    }
    lines = [
        f"\n  {place}: {variables.hidden(words)}" for place, words in (unset | mistakes).items()
    ]
    raise OptionError(f"{path} has {counted(len(lines), 'mistake')}:{''.join(lines)}")


def _parsed(path: Path) -> dict[str, Any]:
    with reading(str(path), "Give the path of a job file."), path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise FileError(
            f"{path} is too large for a job file. Give a TOML file that names the logs."
        )
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(f"{path} is not valid TOML: {error}. {_syntax_hint(data)}") from None


def _syntax_hint(data: bytes) -> str:
    if b"\0" in data:
        return "It is not UTF-8 text. Save it with the UTF-8 encoding."
    if b"\r" in data.replace(b"\r\n", b""):
        return "Its lines end in a lone carriage return. Save it with LF or CRLF line ends."
    if data.lstrip().startswith(b"```"):
        return "Remove the lines of ``` that were copied with it."
    if any(mark.encode() in data for mark in "“”‘’\u00a0"):
        return "It has curly quotes or no-break spaces. Type plain ones."
    return (
        'Write each key once, as key = value: text in quotes as "logs/new" (with /, not \\), '
        "numbers as 0.5, and true or false in small letters."
    )


def _mistake(error: Any) -> tuple[str, str]:
    """The key at fault, and what is wrong with it."""
    keys = error["loc"]
    if keys[0] == "logs" and len(keys) > 1:
        kind, keys = keys[1], (keys[0], *keys[2:])
        if kind != "Files" and error["type"] in ("missing", "extra_forbidden"):
            return "logs", _LOGS_TABLES
    if keys[0] in ("cache", "report", "q_hat", "v_hat") and len(keys) > 1:
        kinds = "true, false or a name" if keys[0] in ("cache", "report") else "a column's name"
        return keys[0], f"Give {kinds}."
    place = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
    is_no_text = error["type"] == "string_type" or "column's name" in error["msg"]
    if keys[0] in ("policies", "targets") and len(keys) > 1 and is_no_text:
        moved = f" {_unknown(keys[1], keys[0])}" if keys[1] in Job.model_fields else ""
        return place, f'Write name = "text", with quotes also around a name with dots.{moved}'
    match error["type"]:
        case "extra_forbidden":
            return place, _unknown(keys[-1], keys[0] if len(keys) > 1 else "")
        case "missing" if keys[0] == "metrics":
            return place, 'It is missing. Write name = {column = "NAME", ...}.'
        case "missing":
            return place, f"It is missing. Add a line such as {_EXAMPLES[place]} above all tables."
        case "value_error":
            return place, re.sub("^(where|sql): ", "", str(error["ctx"]["error"].args[0]))
        case "model_type" | "dict_type":
            return place, f"Write a table: a line [{keys[0]}], and under it key = value."
    return place, f"{error['msg'].replace('Input', 'It', 1)}."


def _unknown(key: str, section: str) -> str:
    for name, model in _SECTIONS.items():
        if key in model.model_fields and section != "metrics":
            return f"This key belongs {f'under [{name}]' if name else 'above all tables'}."
    return f"Unknown key. {suggestion(key, _SECTIONS[section].model_fields)}"
