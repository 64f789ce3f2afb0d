"""A self-contained HTML page: a header, summary cards, and sections that macros render."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple

from clearwood.evaluation.templating import get_environment


class SummaryCard(NamedTuple):
    """A headline figure at the top of the page."""

    label: str
    value: str
    caption: str


@dataclass(frozen=True)
class ReportSection:
    """A section whose body is `macro(**arguments)`. The macro escapes the text in `arguments`."""

    title: str
    macro: str
    arguments: Mapping[str, Any]
    # The file in `templates` that defines `macro`.
    template: str = "sections.html.jinja"
    # The files in `static` that the section needs. The page's scripts share one scope, and run in order.
    assets: Sequence[str] = ()


_COMMON_ASSETS = ("page.css", "tables.css", "charts.css")


def render_page(
    *,
    title: str,
    subtitle: str,
    notes: str | None,
    cards: Sequence[SummaryCard],
    sections: Sequence[ReportSection],
) -> str:
    asset_names = dict.fromkeys([*_COMMON_ASSETS, *(name for section in sections for name in section.assets)])

    def concatenate_assets(suffix: str) -> str:
        directory = files("clearwood.report") / "static"
        return "".join((directory / name).read_text("utf-8") for name in asset_names if name.endswith(suffix))

    template = get_environment("clearwood.report").get_template("page.html.jinja")
    return template.render(
        title=title,
        subtitle=subtitle,
        notes=notes,
        cards=cards,
        sections=sections,
        style_sheet=concatenate_assets(".css"),
        script=concatenate_assets(".js"),
    )
