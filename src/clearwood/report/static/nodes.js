// The tree's nodes, and the DOM helpers of its views. User data reaches the DOM only as text, never as HTML.

const getElement = (id) => document.getElementById(id);
const formatCount = (count, singular, plural) => `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

/** Append an element to `parent`, in the same namespace. */
function appendElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** Build linked nodes from `columns`, an object of arrays that are indexed by node id. */
function buildNodes(columns) {
  const nodes = columns.leftChild.map((_, id) => ({ id, parent: null, children: [], depth: 0, leafCount: 1 }));
  for (const [name, values] of Object.entries(columns)) {
    for (const node of nodes) node[name] = values[node.id];
  }
  // A parent precedes its children, and the right child follows the left one.
  for (const node of nodes) {
    if (node.leftChild < 0) continue;
    node.children = [nodes[node.leftChild], nodes[node.leftChild + 1]];
    for (const child of node.children) {
      child.parent = node;
      child.depth = node.depth + 1;
    }
  }
  for (const node of nodes.toReversed()) {
    if (node.leftChild >= 0) node.leafCount = node.children[0].leafCount + node.children[1].leafCount;
  }
  return nodes;
}

const treeData = JSON.parse(getElement("tree-data").textContent);
const nodes = buildNodes(treeData.nodes);
const root = nodes[0];
const isLeaf = (node) => node.children.length === 0;
const formatNodeName = (node) => `${isLeaf(node) ? "Leaf" : "Node"} ${node.id}`;
const getPrediction = (node) => treeData.classes[node.classIndex].label;
/** Return the class whose probability and observed rate `node` shows. */
const getDisplayedClass = (node) => treeData.positiveClass ?? getPrediction(node);

/** List `node` and its descendants in preorder, entering only the nodes that satisfy `shouldEnter`. */
function listSubtree(node, shouldEnter = () => true) {
  const result = [];
  const stack = [node];
  while (stack.length > 0) {
    const current = stack.pop();
    result.push(current);
    if (shouldEnter(current)) stack.push(...current.children.toReversed());
  }
  return result;
}

/** List the ancestors of `node`, from the root down. */
function listAncestors(node) {
  const ancestors = [];
  for (let ancestor = node.parent; ancestor; ancestor = ancestor.parent) ancestors.push(ancestor);
  return ancestors.reverse();
}

/** List the conditions of the rule for `node`, one for each column on its path. */
function listConditions(node) {
  const conditionsByColumn = new Map();
  for (const step of [...listAncestors(node), node].slice(1)) {
    conditionsByColumn.set(step.parent.splitColumn, step.clause || step.condition);
  }
  return [...conditionsByColumn.values()];
}

/** Color `element` by the risk of `node` or, without a positive class, by its predicted class. */
function applyColor(element, node) {
  element.classList.add("tinted");
  element.style.setProperty("--shade", Math.abs(node.shade));
  if (treeData.positiveClass === null) {
    element.style.setProperty("--color", treeData.classes[node.classIndex].color);
  } else {
    element.classList.add(node.shade > 0 ? "high-risk" : "low-risk");
  }
}

/** Ask the tree view ("show-node") or the rule table ("show-rules") to show `node`. */
function dispatchNodeEvent(type, node) {
  document.dispatchEvent(new CustomEvent(type, { detail: node }));
}
