"""Saving and loading the model of any learner."""

import io
from typing import IO

from clearwood.learners.base import Model
from clearwood.learners.registry import LEARNERS, import_learner_module
from clearwood.serialization.container import (
    ModelFileError,
    is_model_file,
    make_corruption_error,
    read_container,
    write_container,
)
from clearwood.serialization.migrations import migrate_header
from clearwood.serialization.parameters import from_json_value, to_json_value
from clearwood.utils.files import atomic_write
from clearwood.utils.stores.paths import PathOrUri, to_local_path, to_path


def save_model(model: Model, path: PathOrUri) -> None:
    with atomic_write(path) as stream:
        _write_model(model, stream)


def serialize_to_bytes(model: Model) -> bytes:
    stream = io.BytesIO()
    _write_model(model, stream)
    return stream.getvalue()


def load_model(path: PathOrUri) -> Model:
    file = to_path(path)
    if not is_model_file(file):
        raise ModelFileError(f"{path} is not a Clearwood model file.")
    with to_local_path(file).open("rb") as stream:
        return _read_model(stream, path)


def deserialize_from_bytes(content: bytes) -> Model:
    return _read_model(io.BytesIO(content), "<pickle>")


def _write_model(model: Model, stream: IO[bytes]) -> None:
    learner_header, arrays = import_learner_module("serialization", model).serialize_model(model)
    header = {
        "learner": model.learner_name,
        "parameters": {name: to_json_value(value) for name, value in model.parameters.items()},
        "provenance": dict(model.provenance),
        **learner_header,
    }
    write_container(stream, header, arrays)


def _read_model(stream: IO[bytes], path: PathOrUri) -> Model:
    header, arrays = read_container(stream, path)
    try:
        migrate_header(header)
        parameters = {name: from_json_value(value) for name, value in header["parameters"].items()}
        serializer = LEARNERS[header["learner"]].import_learner_module("serialization")
        model = serializer.deserialize_model(header, arrays, parameters)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise make_corruption_error(path) from error
    return model
