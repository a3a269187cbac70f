"""Plain data as bytes and back: JSON for the structure, and raw or Arrow bytes for the numbers.

Unlike a pickle, the bytes can name no code to run: only this package's dataclasses are rebuilt.
"""

import json
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import polars as pl

_WORD = 8


def encode(value: object) -> list[bytes | memoryview]:
    """Chunks that `decode` takes once they are joined. Each starts at a whole word."""
    buffers: list[bytes | memoryview] = []
    tree = _tree(value, buffers)
    header = json.dumps([tree, [len(buffer) for buffer in buffers]]).encode()
    chunks = [len(header).to_bytes(_WORD, "little"), header, *buffers]
    return [part for chunk in chunks for part in (chunk, bytes(-len(chunk) % _WORD))]


def decode(data: memoryview) -> Any:
    """The value. Its arrays are views of `data`."""
    end = _WORD + int.from_bytes(data[:_WORD], "little")
    tree, sizes = json.loads(bytes(data[_WORD:end]))
    buffers = []
    for size in sizes:
        start = end + -end % _WORD
        buffers.append(data[start : (end := start + size)])
    return _value(tree, buffers)


def _tree(value: object, buffers: list[bytes | memoryview]) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return ["array", value.dtype.str, value.shape, len(buffers) - 1]
    if isinstance(value, pl.DataFrame):
        if not value.width:
            return ["no columns", value.height]
        buffers.append(value.write_ipc_stream(None).getvalue())
        return ["frame", len(buffers) - 1]
    if isinstance(value, tuple | list):
        return [type(value).__name__, [_tree(item, buffers) for item in value]]
    if isinstance(value, dict):
        return ["dict", [[_tree(part, buffers) for part in item] for item in value.items()]]
    if is_dataclass(value):
        members = {
            field.name: _tree(getattr(value, field.name), buffers) for field in fields(value)
        }
        return ["dataclass", type(value).__module__, type(value).__name__, members]
    raise TypeError(f"A {type(value).__name__} is not plain data.")


def _value(tree: Any, buffers: list[memoryview]) -> Any:
    match tree:
        case ["array", dtype, shape, number]:
            return np.frombuffer(buffers[number], dtype).reshape(shape)
        case ["no columns", height]:
            return pl.DataFrame(height=height)
        case ["frame", number]:
            return pl.read_ipc_stream(bytes(buffers[number]))
        case ["tuple" | "list" as kind, items]:
            return (tuple if kind == "tuple" else list)(_value(item, buffers) for item in items)
        case ["dict", items]:
            return {_value(key, buffers): _value(item, buffers) for key, item in items}
        case ["dataclass", module, name, members]:
            return _dataclass(module, name)(**{n: _value(m, buffers) for n, m in members.items()})
    return tree


def _dataclass(module: str, name: str) -> type:
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if isinstance(found, type) and is_dataclass(found) and found.__module__[:10] == "offpolicy.":
        return found
    raise ValueError(f"{module}.{name} is not a dataclass of this package.")
