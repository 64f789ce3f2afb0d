"""Loading the model file that `clearwood stream` resumes from, and reconciling it with the options."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clearwood.data.roles import RoleSpec
from clearwood.data.values import normalize_text
from clearwood.exceptions import InputError
from clearwood.learners.stream.fit import StreamConfig
from clearwood.learners.stream.model import StreamModel
from clearwood.serialization.container import ModelFileError, is_model_file
from clearwood.serialization.model_file import load_model
from clearwood.serialization.parameters import to_json_value
from clearwood.stream_runner.checkpoint import Checkpoint, StreamOptions, deserialize_checkpoint


@contextmanager
def lock_checkpoint(path: Path) -> Iterator[None]:
    """Raise if another process streams into `path`, since each would overwrite what the other learned."""
    if path.exists() and not path.is_file():  # A device such as /dev/null stores nothing.
        yield
        return
    path = path.resolve()
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is streaming into {path.name}. Wait until it ends.") from None
    with lock:
        yield


def load_previous_model(path: Path, resume: bool, overwrite: bool, target: str | None) -> StreamModel | None:
    """Return the model to resume from. A stream's rows may be gone, so only --overwrite replaces it."""
    if resume and overwrite:
        raise InputError("--resume and --overwrite are mutually exclusive.")
    if overwrite or not path.is_file():
        return None
    try:
        model = load_model(path)
    except ModelFileError as error:
        if resume or is_model_file(path):
            raise InputError(f"{error} To start from scratch, pass --overwrite.") from None
        return None
    if not isinstance(model, StreamModel):
        if resume:
            raise InputError(
                f"{path} is not a stream tree. To start from a batch tree, pass it as --initial-tree."
            )
        return None
    n_rows = model.online_tree.grower.n_rows
    stored_target = model.online_tree.target.name
    if n_rows == 0 and normalize_text(target or stored_target) != normalize_text(stored_target):
        return None  # Its target was mistyped.
    if not resume:
        raise InputError(
            f"{path} is a stream tree that has learned {n_rows:,} rows. Pass --resume to continue from it, "
            "or --overwrite to start from scratch."
        )
    return model


def get_checkpoint(model: StreamModel, user_options: dict[str, Any]) -> Checkpoint:
    """Return the model's checkpoint, or an empty one if `clearwood stream` has never trained it."""
    if model.checkpoint is None:
        return Checkpoint(StreamOptions(**{"target": model.online_tree.target.name, **user_options}))
    checkpoint = deserialize_checkpoint(*model.checkpoint)
    if checkpoint.n_learned_rows != model.online_tree.grower.n_rows:
        checkpoint.rollback_id = None  # That copy lacks the rows that were learned in Python.
    for name, value in user_options.items():
        stored = getattr(checkpoint.options, name)
        is_column_index = name == "target" and value.lstrip("-").isdecimal()
        if normalize_text(str(stored)) != normalize_text(str(value)) and not is_column_index:
            description = f"with --{name} {stored}" if stored else f"without --{name}"
            raise InputError(f"The checkpoint was made {description}, which --resume cannot change.")
    return checkpoint


def reconfigure_model(
    model: StreamModel, user_params: dict[str, Any], user_roles: RoleSpec, memory_limit: str | int | None
) -> StreamConfig:
    """Apply the tree's parameters that the user passed again. Raise if the column roles differ."""
    online_tree = model.online_tree
    roles = RoleSpec.from_parameters(model.parameters)
    for name, value in vars(user_roles).items():
        if value and value != getattr(roles, name):
            raise InputError(f"The checkpoint was made with another --{name}, which --resume cannot change.")
    config = StreamConfig(
        replace(online_tree.params, **user_params),
        memory_limit or model.parameters["memory_limit"],
        limits_entire_process=True,
    )
    is_unchanged = to_json_value(config.params.to_dict()) == to_json_value(online_tree.params.to_dict())
    online_tree.configure(online_tree.params if is_unchanged else config.params, config.budget)
    model.parameters.update(config.to_parameters())
    return config
