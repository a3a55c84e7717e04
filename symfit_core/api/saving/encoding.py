"""Numbers, arrays and mappings as strict JSON, bit for bit, in a file that is whole or absent."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from symfit_core.support.errors import DataError, ModelError

# An object in a saved file, whose values may be arrays too. `schema.py` gives the type of each
# field, and checks it before any is used.
Record: TypeAlias = dict[str, Any]

FORMAT = "symfit_core.fit"
VERSION = 1
# The key of an object that stands for what JSON lacks.
_KIND = "$"
# A longer array is written as its bytes, in base 64.
_MOST_LISTED = 1_000
_TYPES = {"float64": "<f8", "int64": "<i8"}


def write(path: str | os.PathLike[str], content: Record) -> None:
    """Replace the file in one step, so that a failure leaves any earlier one as it was."""
    body = _encoded(content)
    whole = {"format": FORMAT, "version": VERSION, "sha256": _digest(body), "fit": body}
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            file.write(json.dumps(whole, allow_nan=False))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Record:
    """What `write` was given, with lists in place of tuples."""
    try:
        whole = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not complete JSON ({error})") from None
    if not isinstance(whole, dict) or whole.get("format") != FORMAT:
        raise DataError(f"{os.fspath(path)!r} is not a fit that symfit_core saved.")
    version = whole.get("version")
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{os.fspath(path)!r} has format version {version}, which is newer than the {VERSION} "
            "that this symfit_core reads. Upgrade symfit_core."
        )
    if (
        type(version) is not int
        or version != VERSION
        or whole.get("sha256") != _digest(whole.get("fit"))
    ):
        raise damaged(path, "its content does not match its version or its checksum")
    content: Record = _decoded(whole["fit"])
    return content


def damaged(path: str | os.PathLike[str], reason: str) -> DataError:
    """The error for a file that cannot be what was saved."""
    return DataError(
        f"{os.fspath(path)!r} is damaged: {reason}. Restore it, or save the fit again."
    )


def _digest(body: object) -> str:
    return hashlib.sha256(json.dumps(body, separators=(",", ":")).encode()).hexdigest()


def _encoded(value: object) -> object:
    """A value as strict JSON. What that lacks becomes an object with the key `_KIND`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {_KIND: str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        kind = "float64" if value.dtype.kind == "f" else "int64"
        flat = value.astype(_TYPES[kind], copy=False).ravel()
        is_short = value.size <= _MOST_LISTED
        values = _encoded(flat.tolist()) if is_short else base64.b64encode(flat.data).decode()
        return {_KIND: kind, "shape": list(value.shape), "values": values}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _KIND for key in value):
            return {key: _encoded(item) for key, item in value.items()}
        return {_KIND: "mapping", "items": _encoded(list(value.items()))}
    if isinstance(value, list | tuple | np.ndarray):
        return [_encoded(item) for item in value]
    raise ModelError(f"The fit holds {value!r}, a {type(value).__name__}, which cannot be saved.")


def _decoded(value: object) -> Any:
    """The reverse of `_encoded`."""
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (kind := value.get(_KIND)) is None:
        return {key: _decoded(item) for key, item in value.items()}
    if kind == "mapping":
        return dict(_decoded(value["items"]))
    if kind in ("nan", "inf", "-inf"):
        return float(kind)
    return _array(kind, value["shape"], value["values"])


def _array(kind: str, shape: list[int], values: object) -> np.ndarray:
    if isinstance(values, str):
        flat = np.frombuffer(base64.b64decode(values, validate=True), _TYPES[kind])
    else:
        flat = _decoded(values)
        allowed = {int} if _TYPES[kind] == "<i8" else {int, float}
        if type(flat) is not list or not set(map(type, flat)) <= allowed:
            raise ValueError(f"an array of {kind} holds something else")
    if not all(type(size) is int and size >= 0 for size in shape) or math.prod(shape) != len(flat):
        raise ValueError(f"an array of {len(flat)} values has another shape")
    return np.array(flat, kind).reshape(shape)
