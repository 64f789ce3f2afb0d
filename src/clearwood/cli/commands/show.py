"""clearwood show."""

from clearwood.cli.console import print_text
from clearwood.cli.options import PathArgument


def show(model: PathArgument, /, *, max_depth: int | None = None, json: bool = False) -> None:
    """Print a model: its class distribution, its feature importances and its splits.

    Parameters
    ----------
    model
        A model file.
    max_depth
        The maximum depth to print.
    json
        Print the tree as canonical JSON.
    """
    from clearwood.export.models import export_model, format_overview
    from clearwood.serialization.model_file import load_model

    loaded_model = load_model(model)
    print_text(export_model(loaded_model, "json") if json else format_overview(loaded_model, max_depth))
