"""The SVG and DOT exports."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest


def test_svg_has_one_box_per_node_and_escapes_text(case):
    tree, _ = case
    svg = ElementTree.fromstring(tree.export("svg"))
    assert len(svg.findall("{*}g")) == 2 * tree.get_n_leaves() - 1
    tags = {element.tag.split("}")[1] for element in svg.iter()}
    assert tags <= {"svg", "g", "rect", "text", "title", "path"}


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed.")
def test_dot_has_as_many_nodes_as_svg(case):
    tree, _ = case
    source = tree.export("dot", max_depth=5).encode()
    rendered = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    expected = len(ElementTree.fromstring(tree.export("svg", max_depth=5)).findall("{*}g"))
    assert len(ElementTree.fromstring(rendered).findall(".//{*}g[@class='node']")) == expected


def test_option_of_another_format_raises(case):
    tree, _ = case
    with pytest.raises(ValueError, match="no option 'table'"):
        tree.export("svg", table="rows")
