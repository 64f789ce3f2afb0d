// Draws the expanded part of the tree: as boxes, or as an overview that fits any size.

// In the overview, a node with at least this fraction of the height has an outline.
const MIN_OUTLINED_FRACTION = 0.01;

function drawBox(parent, node, isExpanded) {
  const box = appendElement(parent, "div", { class: "node", id: `box-${node.id}`, "data-node": node.id });
  box.classList.toggle("leaf", isLeaf(node));
  applyColor(box, node);
  appendElement(box, "b", { class: "node-condition" }, node.condition);
  const fields = appendElement(box, "div", { class: "node-fields" });
  const heading = appendElement(fields, "div", { class: "node-heading" });
  // The tree is one tab stop, where Enter does the same as this button.
  appendElement(heading, "button", { class: "link", tabindex: -1, title: "Show the rules" }, formatNodeName(node));
  if (isLeaf(node)) {
    appendElement(heading, "span", {}, `predicts ${getPrediction(node)}`);
  } else if (isExpanded) {
    appendElement(heading, "span", { class: "screen-only" }, "−");
  } else {
    appendElement(heading, "span", {}, `+ ${formatCount(node.leafCount, "leaf", "leaves")}`);
  }
  appendElement(fields, "span", {}, `${getDisplayedClass(node)}: ${node.probabilityText} smoothed`);
  const rowsText = `${node.rowCountText} ${node.rowCount === 1 ? "row" : "rows"}`;
  appendElement(fields, "span", {}, node.observedRate === null ? rowsText : `${node.observedRateText} observed, ${rowsText}`);
}

/** Draw `visibleNodes`, which are in preorder, as nested lists. */
function drawBoxes(container, visibleNodes, expandedNodes) {
  const listsByParent = new Map([[null, appendElement(container, "ul", { role: "none" })]]);
  for (const node of visibleNodes) {
    const attributes = { role: "treeitem", id: `node-${node.id}`, "aria-labelledby": `box-${node.id}` };
    const item = appendElement(listsByParent.get(node.parent), "li", attributes);
    const isExpanded = expandedNodes.has(node);
    drawBox(item, node, isExpanded);
    if (!isLeaf(node)) item.ariaExpanded = isExpanded;
    if (isExpanded) listsByParent.set(node, appendElement(item, "ul", { role: "group" }));
  }
}

/** Draw `visibleNodes`, which are in preorder, as an icicle plot: a node spans the leaves below it. */
function drawOverview(container, visibleNodes) {
  const svg = container.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "svg"));
  svg.id = "overview";
  const columnCount = 1 + visibleNodes.reduce((depth, node) => Math.max(depth, node.depth), 0);
  const toPercent = (fraction) => `${100 * fraction}%`;
  const firstLeafIndices = new Map([[root, 0]]);
  for (const node of visibleNodes) {
    const firstLeafIndex = firstLeafIndices.get(node);
    const [left, right] = node.children;
    if (left) firstLeafIndices.set(left, firstLeafIndex).set(right, firstLeafIndex + left.leafCount);
    const heightFraction = node.leafCount / root.leafCount;
    const rectangle = appendElement(svg, "rect", {
      "data-node": node.id,
      x: toPercent(node.depth / columnCount),
      y: toPercent(firstLeafIndex / root.leafCount),
      width: toPercent(1 / columnCount),
      height: toPercent(heightFraction),
    });
    rectangle.classList.toggle("outlined", heightFraction >= MIN_OUTLINED_FRACTION);
    applyColor(rectangle, node);
  }
  appendElement(svg, "rect", { id: "overview-cursor" });
}

/** Move the overview's cursor onto `rectangle`. It is a separate element so that nothing covers it. */
function moveOverviewCursor(rectangle) {
  for (const name of ["x", "y", "width", "height"]) {
    getElement("overview-cursor").setAttribute(name, rectangle.getAttribute(name));
  }
}

function drawNodeDetails(container, node) {
  container.replaceChildren();
  appendElement(container, "b", {}, `${formatNodeName(node)}: `);
  const conditions = listConditions(node).join(" and ") || root.condition;
  const outcome = isLeaf(node) ? `Predicts ${getPrediction(node)}${node.method && ` ${node.method}`}. ` : "";
  container.append(
    `${conditions}. ${outcome}Smoothed probability of ${getDisplayedClass(node)}: ${node.probabilityText}. ` +
      `Observed rate: ${node.observedRateText}. Training rows: ${node.rowCountText}. `,
  );
  const label = `Show ${formatCount(node.leafCount, "rule", "rules")}`;
  appendElement(container, "button", { class: "link" }, label).onclick = () => dispatchNodeEvent("show-rules", node);
}
