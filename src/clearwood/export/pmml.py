"""A tree as a PMML 4.4 TreeModel."""

import math
import re
import sys
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from clearwood.data.schema import Column, Schema
from clearwood.data.values import to_text
from clearwood.exceptions import InputError
from clearwood.export.input_types import check_float64_precision, describe_input, is_text, make_unique_name
from clearwood.export.normalization import TextNormalizer, list_null_numbers
from clearwood.export.paths import Branch, Condition, list_branches
from clearwood.tree.nodes import EXACT_FLOAT_LIMIT, Tree
from clearwood.utils.version import __version__

# Deeper leaves are listed flat, since evaluators and ElementTree's writer recurse on nested elements.
_MAX_NESTING = 60
_NAMESPACE = "http://www.dmg.org/PMML-4_4"
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNQUOTED_ARRAY_ITEM = re.compile(r"[A-Za-z0-9_.\-]+")


def export_pmml(tree: Tree, schema: Schema) -> str:
    check_float64_precision(tree, schema, "PMML")
    document = _DocumentBuilder(tree, schema).build_document()
    ElementTree.indent(document, space="")
    # ElementTree leaves a carriage return in text as it is, which a parser would read as a line feed.
    content = ElementTree.tostring(document, encoding="unicode").replace("\r", "&#13;")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{content}\n'


class _DocumentBuilder:
    def __init__(self, tree: Tree, schema: Schema) -> None:
        self.tree = tree
        self.schema = schema
        self.columns = [schema.columns[index] for index in tree.list_used_columns() or [0]]
        self.is_leaf = (tree.left < 0).tolist()
        self.labels = list(map(to_text, schema.target.categories))
        self.label_type = _choose_label_type(schema.target)
        column_names = {column.name for column in self.columns}
        self.target_name = make_unique_name(schema.target.name, column_names)
        self.field_names = column_names | {self.target_name}
        self.normalizers = {column.name: TextNormalizer(column) for column in self.columns if is_text(column)}
        self.derived_names = {name: self._reserve_name(f"{name} (normalized)") for name in self.normalizers}

    def _reserve_name(self, name: str) -> str:
        name = make_unique_name(name, self.field_names)
        self.field_names.add(name)
        return name

    def build_document(self) -> Element:
        header = _make_element("Header", _make_element("Application", name="Clearwood", version=__version__))
        target_field = _make_element(
            "DataField",
            *(_make_element("Value", value=label) for label in self.labels),
            name=self.target_name,
            optype="categorical",
            dataType=self.label_type,
        )
        fields = [target_field, *map(_build_data_field, self.columns)]
        dictionary = _make_element("DataDictionary", *fields, numberOfFields=len(fields))
        return _make_element("PMML", header, dictionary, self._build_model(), xmlns=_NAMESPACE, version="4.4")

    def _build_model(self) -> Element:
        mining_schema = _make_element(
            "MiningSchema",
            _make_element("MiningField", name=self.target_name, usageType="target"),
            *(_make_element("MiningField", name=column.name) for column in self.columns),
        )
        model = _make_element(
            "TreeModel",
            mining_schema,
            self._build_output(),
            functionName="classification",
            missingValueStrategy="none",
            splitCharacteristic="multiSplit",
        )
        derived_fields = [
            _build_derived_field(self.derived_names[name], normalizer)
            for name, normalizer in self.normalizers.items()
        ]
        if derived_fields:
            model.append(_make_element("LocalTransformations", *derived_fields))
        model.append(self._build_node(Branch(0, [], self.is_leaf[0]), depth=0))
        return model

    def _build_output(self) -> Element:
        def make_field(name: str, feature: str, data_type: str, value: str | None = None) -> Element:
            return _make_element(
                "OutputField",
                name=self._reserve_name(name),
                optype="continuous" if feature == "probability" else "categorical",
                dataType=data_type,
                feature=feature,
                value=value,
            )

        return _make_element(
            "Output",
            make_field("prediction", "predictedValue", self.label_type),
            *(
                make_field(f"probability_{label}", "probability", "double", value=label)
                for label in self.labels
            ),
            make_field("leaf", "entityId", "string"),
        )

    def _build_node(self, branch: Branch, depth: int) -> Element:
        tree = self.tree
        node = branch.node
        element = _make_element(
            "Node",
            _combine_predicates("and", list(map(self._build_predicate, branch.conditions))),
            id=node,
            score=self.labels[tree.predicted_class[node]],
            recordCount=float(tree.counts[node].sum()),
        )
        if not branch.is_leaf:
            children = list_branches(tree, self.schema, node, self.is_leaf, flatten=depth >= _MAX_NESTING)
            element.extend([self._build_node(child, depth + 1) for child in children])
            return element
        scores = zip(self.labels, tree.counts[node].tolist(), tree.probabilities[node].tolist(), strict=True)
        for label, count, probability in scores:
            element.append(
                _make_element("ScoreDistribution", value=label, recordCount=count, probability=probability)
            )
        return element

    def _build_predicate(self, condition: Condition) -> Element:
        """A comparison with a missing value is unknown, which missingValueStrategy="none" treats as false."""
        name = condition.column.name
        field = self.derived_names.get(name, name)
        if name in self.normalizers:
            values = self.normalizers[name].list_keys(condition.codes)
        else:
            values = [repr(float(category)) for category in condition.list_categories()]
        comparisons = _build_bound_predicates(field, condition)
        if values:
            comparisons.append(_build_set_predicate(field, values, condition))
        disjuncts = [_make_predicate(field, "isMissing")] if condition.allows_missing else []
        if condition.allows_values:
            disjuncts.append(
                _combine_predicates("and", comparisons or [_make_predicate(field, "isNotMissing")])
            )
        return _combine_predicates("or", disjuncts)


def _choose_label_type(target: Column) -> str:
    """Return a dataType that holds every class exactly. In JPMML, an integer has 32 bits."""
    labels = target.categories
    if type(labels[0]) is not int:
        return {str: "string", bool: "boolean"}.get(type(labels[0]), "double")
    if all(-(2**31) <= int(label) < 2**31 for label in labels):
        return "integer"
    return "double" if all(abs(int(label)) <= EXACT_FLOAT_LIMIT for label in labels) else "string"


def _check_xml_text(text: str) -> str:
    if _INVALID_XML_CHARACTER.search(text):
        raise InputError(f"PMML is XML, which cannot hold the control character in {text!r}.")
    return text


def _make_element(tag: str, *children: Element, text: str | None = None, **attributes: object) -> Element:
    """An attribute whose value is None is left out."""
    element = Element(tag)
    for name, value in attributes.items():
        if value is not None:
            element.set(name, _check_xml_text(str(value)))
    element.text = text and _check_xml_text(text)
    element.extend(children)
    return element


def _make_predicate(field: str, operator: str, value: str | float | None = None) -> Element:
    return _make_element("SimplePredicate", field=field, operator=operator, value=value)


def _combine_predicates(operator: str, predicates: list[Element]) -> Element:
    if not predicates:
        return _make_element("True" if operator == "and" else "False")
    if len(predicates) == 1:
        return predicates[0]
    return _make_element("CompoundPredicate", *predicates, booleanOperator=operator)


def _build_set_predicate(field: str, values: list[str], condition: Condition) -> Element:
    if is_text(condition.column) and len(values) > 1 and all(map(_UNQUOTED_ARRAY_ITEM.fullmatch, values)):
        array = _make_element("Array", text=" ".join(values), type="string", n=len(values))
        operator = "isNotIn" if condition.excludes_codes else "isIn"
        return _make_element("SimpleSetPredicate", array, field=field, booleanOperator=operator)
    if condition.excludes_codes:
        return _combine_predicates("and", [_make_predicate(field, "notEqual", value) for value in values])
    return _combine_predicates("or", [_make_predicate(field, "equal", value) for value in values])


def _build_bound_predicates(field: str, condition: Condition) -> list[Element]:
    predicates = []
    for threshold, operator, infinity_operator in (
        (condition.low, "greaterThan", "greaterOrEqual"),
        (condition.high, "lessOrEqual", "lessThan"),
    ):
        if threshold == -math.inf:  # Evaluators disagree on the literal for infinity.
            predicates.append(_make_predicate(field, infinity_operator, -sys.float_info.max))
        elif threshold is not None:
            predicates.append(_make_predicate(field, operator, float(threshold)))
    return predicates


def _build_data_field(column: Column) -> Element:
    null_sentinels = [] if is_text(column) else list_null_numbers(column)
    return _make_element(
        "DataField",
        _make_element("Extension", name="holds", value=describe_input(column)),
        *(_make_element("Value", value=float(number), property="missing") for number in null_sentinels),
        name=column.name,
        optype="categorical" if is_text(column) else "continuous",
        dataType="string" if is_text(column) else "double",
    )


def _build_derived_field(name: str, normalizer: TextNormalizer) -> Element:
    """Return a field with the key of each value. An `if` with no third argument gives a missing value."""

    def make_call(function: str, *arguments: Element) -> Element:
        return _make_element("Apply", *arguments, function=function)

    def make_constants(texts: list[str]) -> list[Element]:
        return [_make_element("Constant", text=text, dataType="string") for text in texts]

    value = _make_element("FieldRef", field=normalizer.column.name)
    trimmed = make_call("trimBlanks", value)
    key = make_call("lowercase", trimmed)
    if normalizer.case_sensitive_keys:
        is_case_sensitive = make_call("isIn", key, *make_constants(normalizer.case_sensitive_keys))
        key = make_call("if", is_case_sensitive, trimmed, key)
    # An empty constant is itself a missing value, so each token is compared behind a prefix.
    prefixed = make_call("concat", *make_constants(["="]), trimmed)
    null_tokens = make_constants([f"={token}" for token in normalizer.null_tokens])
    key = make_call("if", make_call("isNotIn", prefixed, *null_tokens), key)
    if normalizer.padded_values:
        key = make_call("if", make_call("isIn", value, *make_constants(normalizer.padded_values)), value, key)
    key = make_call("if", make_call("isNotMissing", value), key)
    return _make_element("DerivedField", key, name=name, optype="categorical", dataType="string")
