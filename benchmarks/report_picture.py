"""Write the README's picture of a report. It needs Playwright and Chromium.

Run `python benchmarks/report_picture.py [OUTPUT]`. The default output is docs/images/report.png.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import clearwood as cw

DEFAULT_OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH_PIXELS = 1280
# Of the sections below the scores, the picture shows only the tree.
STYLE = "section:not(:has(#tree)), #node-details, #tree-help { display: none }"


def write_report(path: Path) -> None:
    X, y = cw.datasets.agrawal(100_000, function=2)
    X_test, y_test = cw.datasets.agrawal(20_000, function=2, seed=1)
    tree = cw.TreeClassifier(max_leaf_nodes=14).fit(X, y)
    tree.report(path, X_test, y_test, title="Which loan applicants are in group B?")


def write_screenshot(report_path: Path, output_path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH_PIXELS, "height": 1100}, offline=True)
        page.goto(report_path.as_uri())
        page.add_style_tag(content=STYLE)
        page.get_by_role("button", name="fit").click()
        page.screenshot(path=output_path, full_page=True)


def main() -> None:
    output_path = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_OUTPUT_PATH
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory) / "report.html"
        write_report(report_path)
        write_screenshot(report_path, output_path)


if __name__ == "__main__":
    main()
