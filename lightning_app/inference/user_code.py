"""Storing and loading the code of a user-defined network or head.

A class or function that can be imported is stored as its import path. Anything else, such as a
module instance or a class from a notebook, is pickled without the weights.
"""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn

from lightning_app.errors import ConfigError, ModelError, get_first_line

PICKLE_SUFFIX = ".pickle"


def store_code(code: Any, name: str, write_file: Callable[[str, bytes], None]) -> str:
    """Return the reference to `code` for the manifest: an import path, or a file name.

    Args:
        code: A class, a function or an `nn.Module`.
        name: The stem of the pickle file, if one is needed.
        write_file: Writes a file, given its name and content, into the model directory.
    """
    with suppress(AttributeError, ImportError, ValueError):  # It has no importable name.
        import_path = f"{code.__module__}:{code.__qualname__}"
        if code.__module__ != "__main__" and resolve_name(import_path) is code:
            return import_path
    write_file(name + PICKLE_SUFFIX, pickle_code(code))
    return name + PICKLE_SUFFIX


def pickle_code(code: Any) -> bytes:
    """Pickle `code`. Of an `nn.Module`'s state, only the shapes and types are included."""
    import cloudpickle

    state = code.state_dict(keep_vars=True) if isinstance(code, nn.Module) else {}
    state_ids = {id(tensor) for tensor in state.values()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) not in state_ids:
                return super().reducer_override(value)
            is_parameter = isinstance(value, nn.Parameter)
            return create_placeholder, (value.shape, value.dtype, is_parameter)

    try:
        Pickler(stream := io.BytesIO()).dump(code)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise ConfigError(
            f"Cannot save {type(code).__name__}: {get_first_line(error)}. Pass a class that can "
            "be imported instead of an instance."
        ) from error
    return stream.getvalue()


def create_placeholder(shape: torch.Size, dtype: torch.dtype, is_parameter: bool) -> torch.Tensor:
    """Return a tensor for `load_state_dict` to fill. Stored pickles name this function."""
    tensor = torch.zeros(shape, dtype=dtype)
    return nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor


def load_code(reference: str, model_directory: Path) -> Any:
    """Import or unpickle what `store_code` returned `reference` for. This runs that code."""
    try:
        if reference.endswith(PICKLE_SUFFIX):
            return pickle.loads((model_directory / reference).read_bytes())
        return resolve_name(reference)
    except Exception as error:  # Importing a module can raise anything.
        raise ModelError(
            f"Cannot load {reference} for the model in {model_directory}: {get_first_line(error)}. "
            "Its code must be in the working directory or on PYTHONPATH."
        ) from error
