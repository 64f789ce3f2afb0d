"""clearwood explain."""

from json import dumps

from clearwood.cli.console import open_progress, print_text
from clearwood.cli.options import DataArgument, FileFlags, HandleUnknownFlag, PathArgument
from clearwood.exceptions import InputError


def explain(
    model: PathArgument,
    data: DataArgument,
    /,
    *,
    row: list[int] | None = None,
    handle_unknown: HandleUnknownFlag = None,
    file: FileFlags = FileFlags(),
    json: bool = False,
) -> None:
    """Explain the prediction for a row: its decision path, or its nearest neighbors.

    Parameters
    ----------
    model
        A model file.
    row
        The index of the row, from 0. The default is 0. May be repeated.
    json
        Print one line of JSON for each row.
    """
    from clearwood.cli.models import load_models
    from clearwood.explain.rows import explain_rows

    row_indices = sorted(set(row or [0]))
    if row_indices[0] < 0:
        raise InputError(f"--row must be at least 0; got {row_indices[0]}.")
    [loaded_model] = load_models(model, handle_unknown=handle_unknown)
    with open_progress(quiet=True) as progress:
        source = file.make_source(data)
        explanations = explain_rows(loaded_model, source, n_jobs=None, progress=progress, rows=row_indices)
    for index, explanation in zip(row_indices, explanations, strict=True):
        if json:
            print_text(dumps({"row": index} | explanation.to_dict(), ensure_ascii=False, default=str) + "\n")
        else:
            separator = "\n" if index > row_indices[0] else ""
            print_text(f"{separator}Row {index}. {explanation}\n")
