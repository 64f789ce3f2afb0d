// The state of the tree view, and its pointer, keyboard and print handlers.

// Below this zoom the boxes are unreadable, and above this count they are slow. The overview replaces them.
const MIN_ZOOM = 0.45;
const MAX_BOX_COUNT = 1000;
const MAX_ZOOM = 2;
const MIN_INITIAL_ZOOM = 0.7;
// Of the window's height, as in tree.css.
const MAX_HEIGHT_FRACTION = 0.85;
const ZOOM_STEP = 1.25;
// A pointer that moves less than this many pixels clicks, and does not drag.
const DRAG_THRESHOLD = 5;
// A tree with up to this many leaves opens as deep as the width allows, and a larger one to INITIAL_DEPTH.
const MAX_INITIAL_LEAF_COUNT = 32;
const INITIAL_DEPTH = 3;
// The same two limits, in print.
const MAX_PRINTED_LEAF_COUNT = 100;
const PRINTED_DEPTH = 5;

const viewport = getElement("tree");
const view = { expandedNodes: new Set(), selectedNode: root, zoom: 1, isOverview: false };

const listVisibleNodes = () => listSubtree(root, (node) => view.expandedNodes.has(node));
const findNodeElement = (node) => viewport.querySelector(`[data-node="${node.id}"]`);
const isDiagram = () => getComputedStyle(viewport).getPropertyValue("--is-diagram") !== "";

function renderTree() {
  const visibleNodes = listVisibleNodes();
  view.isOverview ||= visibleNodes.length > MAX_BOX_COUNT;
  const { scrollLeft, scrollTop } = viewport;
  viewport.replaceChildren();
  if (view.isOverview) {
    drawOverview(viewport, visibleNodes);
  } else {
    drawBoxes(viewport, visibleNodes, view.expandedNodes);
  }
  viewport.scrollTo(scrollLeft, scrollTop);
  getElement("overview-help").hidden = !view.isOverview;
  // The selection moves up if its node is now collapsed into an ancestor.
  selectNode(listAncestors(view.selectedNode).find((node) => !view.expandedNodes.has(node)) ?? view.selectedNode);
}

function selectNode(node) {
  view.selectedNode = node;
  viewport.querySelector(".selected")?.classList.remove("selected");
  findNodeElement(node).classList.add("selected");
  if (view.isOverview) {
    moveOverviewCursor(findNodeElement(node));
    viewport.removeAttribute("aria-activedescendant");
  } else {
    viewport.setAttribute("aria-activedescendant", `node-${node.id}`);
  }
  drawNodeDetails(getElement("node-details"), node);
}

function scrollToNode(node, alignment = "nearest") {
  findNodeElement(node).scrollIntoView({ block: alignment, inline: alignment });
}

// --- Expansion ---

function expandWhere(predicate) {
  view.expandedNodes = new Set(nodes.filter((node) => !isLeaf(node) && predicate(node)));
}

/** Expand the whole tree if it has at most `maxLeafCount` leaves, and otherwise down to `depth`. */
function expandTop(maxLeafCount, depth) {
  expandWhere((node) => root.leafCount <= maxLeafCount || node.depth < depth);
}

function toggleNode(node) {
  if (isLeaf(node)) return;
  const wasExpanded = view.expandedNodes.delete(node);
  if (!wasExpanded) {
    view.expandedNodes.add(node);
    // Opens one level, so that both children are next to `node`.
    for (const child of node.children) view.expandedNodes.delete(child);
  }
  renderTree();
  for (const target of wasExpanded ? [node] : [node, ...node.children]) scrollToNode(target);
}

/** Select `node` and show its box at a readable size. */
function revealNode(node) {
  const ancestors = listAncestors(node);
  for (const ancestor of ancestors) view.expandedNodes.add(ancestor);
  if (listVisibleNodes().length > MAX_BOX_COUNT) view.expandedNodes = new Set(ancestors);
  view.selectedNode = node;
  view.isOverview = false;
  setZoom(Math.max(view.zoom, 1));
  renderTree();
  scrollToNode(node, "center");
  viewport.focus({ preventScroll: true });
}

// --- Zoom ---

function setZoom(zoom) {
  view.zoom = zoom;
  viewport.style.setProperty("--zoom", zoom);
}

/** Return the zoom levels at which the boxes fill the available width and height. */
function measureFit() {
  setZoom(1);
  const content = viewport.firstChild.getBoundingClientRect();
  // Allows for the padding, a scroll bar, and text that wraps differently at another zoom.
  const margin = 40;
  const height = MAX_HEIGHT_FRACTION * innerHeight;
  return { widthZoom: (viewport.offsetWidth - margin) / content.width, heightZoom: (height - margin) / content.height };
}

/** Show all expanded nodes at once: as boxes if they stay readable, and otherwise as the overview. */
function zoomToFit() {
  view.isOverview = false;
  renderTree();
  if (view.isOverview) return;
  const { widthZoom, heightZoom } = measureFit();
  const zoom = Math.min(1, widthZoom, heightZoom);
  if (isDiagram() && zoom >= MIN_ZOOM) {
    setZoom(zoom);
  } else if (isDiagram() || heightZoom < 1 || viewport.scrollWidth > viewport.clientWidth) {
    view.isOverview = true;
    renderTree();
  }
}

/** Draw the boxes at a readable size, scrolling if they do not fit. */
function zoomToRead() {
  view.isOverview = false;
  renderTree();
  if (view.isOverview) return;
  setZoom(Math.max(MIN_INITIAL_ZOOM, Math.min(1, measureFit().widthZoom)));
  // Centers the root without scrolling the page.
  viewport.scrollTo(0, (viewport.scrollHeight - viewport.clientHeight) / 2);
}

/** Collapse the deepest levels until the diagram fits the width at a readable size. */
function collapseToWidth() {
  while (isDiagram() && view.expandedNodes.size > 1 && viewport.scrollWidth > viewport.clientWidth) {
    const maxDepth = Math.max(...Array.from(view.expandedNodes, (node) => node.depth));
    expandWhere((node) => node.depth < maxDepth);
    zoomToRead();
  }
}

/** Multiply the zoom by `factor`, keeping the center of the viewport fixed. */
function zoomBy(factor) {
  if (view.isOverview) {
    if (factor > 1) revealNode(view.selectedNode);
    return;
  }
  const centerX = (viewport.scrollLeft + viewport.clientWidth / 2) / viewport.scrollWidth;
  const centerY = (viewport.scrollTop + viewport.clientHeight / 2) / viewport.scrollHeight;
  setZoom(Math.min(MAX_ZOOM, Math.max(MIN_ZOOM, view.zoom * factor)));
  viewport.scrollTo(
    centerX * viewport.scrollWidth - viewport.clientWidth / 2,
    centerY * viewport.scrollHeight - viewport.clientHeight / 2,
  );
}

// --- Handlers ---

function addPointerHandlers() {
  let dragDistance = 0;
  viewport.onpointerdown = () => {
    dragDistance = 0;
  };
  // A touch scrolls the viewport natively.
  viewport.onpointermove = (event) => {
    if (event.pointerType !== "mouse" || event.buttons !== 1 || !isDiagram()) return;
    dragDistance += Math.abs(event.movementX) + Math.abs(event.movementY);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  viewport.onclick = (event) => {
    const node = nodes[event.target.closest("[data-node]")?.dataset.node];
    if (!node || dragDistance >= DRAG_THRESHOLD) return;
    viewport.focus({ preventScroll: true });
    selectNode(node);
    if (view.isOverview) {
      revealNode(node);
    } else if (isLeaf(node) || event.target.closest("button")) {
      dispatchNodeEvent("show-rules", node);
    } else {
      toggleNode(node);
    }
  };
  const handleWheel = (event) => {
    if (!(event.ctrlKey || event.metaKey) || !isDiagram()) return;
    event.preventDefault();
    zoomBy(Math.exp(-event.deltaY / 400));
  };
  viewport.addEventListener("wheel", handleWheel, { passive: false });
}

/** The keys of the WAI-ARIA tree view pattern, and keys for the zoom. */
function handleTreeKey(event) {
  const node = view.selectedNode;
  const isExpanded = view.expandedNodes.has(node);
  const visibleNodes = listVisibleNodes();
  const index = visibleNodes.indexOf(node);
  const moveTo = (target) => {
    selectNode(target ?? node);
    scrollToNode(view.selectedNode);
  };
  const action = {
    ArrowDown: () => moveTo(visibleNodes[index + 1]),
    ArrowUp: () => moveTo(visibleNodes[index - 1]),
    ArrowRight: () => (isExpanded ? moveTo(node.children[0]) : toggleNode(node)),
    ArrowLeft: () => (isExpanded ? toggleNode(node) : moveTo(node.parent)),
    Home: () => moveTo(root),
    End: () => moveTo(visibleNodes.at(-1)),
    " ": () => toggleNode(node),
    Enter: () => dispatchNodeEvent("show-rules", node),
    "+": () => zoomBy(ZOOM_STEP),
    "-": () => zoomBy(1 / ZOOM_STEP),
    0: zoomToFit,
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function addToolbarHandlers() {
  const expandAndZoom = (predicate) => {
    expandWhere(predicate);
    zoomToRead();
  };
  getElement("expand-level").onclick = () => {
    const visibleNodes = new Set(listVisibleNodes());
    expandAndZoom((node) => visibleNodes.has(node));
  };
  getElement("expand-all").onclick = () => expandAndZoom(() => true);
  getElement("collapse-all").onclick = () => expandAndZoom((node) => node === root);
  getElement("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
  getElement("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
  getElement("zoom-to-fit").onclick = zoomToFit;
}

/** Print the same nodes whatever is expanded on the screen, and restore the view afterwards. */
function addPrintHandlers() {
  let screenView = null;
  addEventListener("beforeprint", () => {
    screenView ??= { ...view };
    view.isOverview = false;
    expandTop(MAX_PRINTED_LEAF_COUNT, PRINTED_DEPTH);
    renderTree();
    getElement("print-note").hidden = root.leafCount <= MAX_PRINTED_LEAF_COUNT;
  });
  addEventListener("afterprint", () => {
    Object.assign(view, screenView);
    screenView = null;
    renderTree();
    getElement("print-note").hidden = true;
  });
}

addPointerHandlers();
addToolbarHandlers();
addPrintHandlers();
viewport.onkeydown = handleTreeKey;
document.addEventListener("show-node", (event) => revealNode(event.detail));
// A small tree scrolls with the page, and not inside its frame.
viewport.classList.toggle("short", root.leafCount <= MAX_INITIAL_LEAF_COUNT);
expandTop(MAX_INITIAL_LEAF_COUNT, INITIAL_DEPTH);
zoomToRead();
collapseToWidth();
