"""Metrics and bandwidths, as they are typed on the command line."""

from collections.abc import Callable
from typing import Any

from offpolicy.errors import OptionError, require_choice
from offpolicy.evaluation.metrics import Metric
from offpolicy.files.names import find_column
from offpolicy.logs import Logs

_READERS: dict[str, Callable[[str], Any]] = {
    "lower-is-better": lambda text: {"": True, "true": True, "false": False}[text.lower()],
    "margin": float,
    "per": str,
    "quantile": float,
    "cvar": float,
    "reward-range": lambda text: tuple(map(float, text.split(":"))),
}


def typed_metrics(logs: Logs, texts: list[str] | None) -> dict[str, Metric] | None:
    """From [NAME=]COLUMN[,OPTION=VALUE]… for each. A column of that very name wins."""
    metrics = {}
    for text in texts or []:
        first, *options = [text] if find_column(text, logs.names) else text.split(",")
        name, _, column = (
            (first, "", first) if find_column(first, logs.names) else first.partition("=")
        )
        if name in metrics:
            raise OptionError(
                f"Two metrics are called {name!r}. Name each, as in --metric NAME=COLUMN."
            )
        metrics[name] = Metric(column or name, **dict(map(_option, options)))
    return metrics or None


def typed_bandwidth(text: str | None) -> str | float | None:
    try:
        return text and float(text)
    except ValueError:
        return text


def _option(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    require_choice("option of --metric", name := name.replace("_", "-"), _READERS)
    try:
        return name.replace("-", "_"), _READERS[name](value)
    except (KeyError, ValueError):
        raise OptionError(
            f"In --metric, {name} cannot be {value!r}. See evaluate --help."
        ) from None
