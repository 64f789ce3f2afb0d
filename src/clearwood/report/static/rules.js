// The rule table: one row for each leaf, with search, filters and sorting.

const INITIAL_RULE_COUNT = 100;

// By the `data-column` of a header: the sort key of a leaf, and the content of its cell.
const RULE_COLUMNS = {
  "leaf-id": {
    getSortKey: (leaf) => leaf.id,
    isAscending: true,
    fillCell(cell, leaf) {
      const attributes = { class: "link", "aria-label": `Show leaf ${leaf.id} in the tree` };
      appendElement(cell, "button", attributes, leaf.id).onclick = () => dispatchNodeEvent("show-node", leaf);
    },
  },
  conditions: {
    fillCell(cell, leaf) {
      listConditions(leaf).forEach((condition, index) => {
        const clause = appendElement(cell, "span");
        if (index > 0) appendElement(clause, "i", {}, "and ");
        clause.append(condition);
        cell.append(" ");
      });
      if (leaf === root) cell.append("always");
      if (leaf.method) appendElement(cell, "small", {}, `Predicts ${leaf.method}`);
    },
  },
  prediction: {
    getSortKey: (leaf) => leaf.classIndex,
    isAscending: true,
    fillCell: (cell, leaf) => cell.append(getPrediction(leaf)),
  },
  probability: {
    getSortKey: (leaf) => leaf.probability,
    fillCell(cell, leaf) {
      cell.append(leaf.probabilityText);
      applyColor(cell, leaf);
    },
  },
  "observed-rate": {
    getSortKey: (leaf) => leaf.observedRate,
    fillCell: (cell, leaf) => cell.append(leaf.observedRateText),
  },
  "row-count": {
    getSortKey: (leaf) => leaf.rowCount,
    fillCell: (cell, leaf) => cell.append(leaf.rowCountText),
  },
  "scored-rate": {
    getSortKey: (leaf) => leaf.scored.rate,
    fillCell(cell, leaf) {
      cell.append(leaf.scored.rateText);
      appendElement(cell, "small", {}, leaf.scored.intervalText);
    },
  },
  "scored-row-count": {
    getSortKey: (leaf) => leaf.scored.rowCount,
    fillCell: (cell, leaf) => cell.append(leaf.scored.rowCountText),
  },
};

const ruleTable = getElement("rules");
const ruleHeaders = [...ruleTable.tHead.rows[0].cells];
const searchInput = getElement("rule-search");
const classFilter = getElement("class-filter");
const ruleView = { subtreeRoot: root, sortColumn: "row-count", isAscending: false, maxRows: INITIAL_RULE_COUNT };

// --- Search ---

const splitWords = (text) => text.toLowerCase().match(/[^\s,{}()"*]+/g) ?? [];
let searchIndex = null;

/** Return the words of each leaf's rule, and the set of all words. The first search builds them. */
function getSearchIndex() {
  if (searchIndex) return searchIndex;
  const splitRule = (leaf) => splitWords([...listConditions(leaf), getPrediction(leaf)].join(" and "));
  const wordsByLeaf = new Map(nodes.filter(isLeaf).map((leaf) => [leaf, splitRule(leaf)]));
  searchIndex = { wordsByLeaf, vocabulary: new Set([...wordsByLeaf.values()].flat()) };
  return searchIndex;
}

/** Return a predicate on leaves for the search text `query`. */
function makeSearchPredicate(query) {
  const terms = splitWords(query);
  if (terms.length === 0) return () => true;
  // A class name selects the rules that predict it, though a condition may have the same word.
  const isQuery = (label) => splitWords(label).join(" ") === terms.join(" ");
  if (treeData.classes.some(({ label }) => isQuery(label))) return (leaf) => isQuery(getPrediction(leaf));
  // A complete word matches only itself, so that "No" does not match "not".
  const { wordsByLeaf, vocabulary } = getSearchIndex();
  const matchesTerm = (word, term) => (vocabulary.has(term) ? word === term : word.includes(term));
  return (leaf) => terms.every((term) => wordsByLeaf.get(leaf).some((word) => matchesTerm(word, term)));
}

// --- Rendering ---

/** Order two leaves by the sort column, with undefined rates last and larger leaves first on a tie. */
function compareLeaves(first, second) {
  const [firstKey, secondKey] = [first, second].map(RULE_COLUMNS[ruleView.sortColumn].getSortKey);
  const direction = ruleView.isAscending ? 1 : -1;
  return (
    (firstKey === null) - (secondKey === null) || direction * (firstKey - secondKey) || second.rowCount - first.rowCount
  );
}

function renderRules() {
  const matches = listSubtree(ruleView.subtreeRoot)
    .filter(isLeaf)
    .filter((leaf) => classFilter.value === "" || leaf.classIndex === Number(classFilter.value))
    .filter(makeSearchPredicate(searchInput.value))
    .sort(compareLeaves);
  const tableBody = ruleTable.tBodies[0];
  tableBody.replaceChildren();
  for (const leaf of matches.slice(0, ruleView.maxRows)) {
    const row = appendElement(tableBody, "tr", { "data-leaf": leaf.id });
    for (const header of ruleHeaders) {
      const { column } = header.dataset;
      const cell = appendElement(row, "td", { class: column, "data-label": header.dataset.label });
      RULE_COLUMNS[column].fillCell(cell, leaf);
    }
  }
  const sortOrder = ruleView.isAscending ? "ascending" : "descending";
  for (const header of ruleHeaders) header.ariaSort = header.dataset.column === ruleView.sortColumn ? sortOrder : null;
  getElement("rule-status").textContent = formatRuleStatus(matches.length);
  getElement("clear-filters").hidden = matches.length === root.leafCount;
  getElement("show-more-rules").hidden = matches.length <= ruleView.maxRows;
}

/** Describe the displayed rules. It names the filters, whose controls are not printed. */
function formatRuleStatus(matchCount) {
  const filters = [];
  if (ruleView.subtreeRoot !== root) filters.push(formatNodeName(ruleView.subtreeRoot).toLowerCase());
  if (classFilter.value !== "") filters.push(`class ${classFilter.selectedOptions[0].text}`);
  if (searchInput.value.trim()) filters.push(`search “${searchInput.value.trim()}”`);
  let status = formatCount(root.leafCount, "rule", "rules");
  if (filters.length > 0) status = `${matchCount.toLocaleString("en")} of ${status} (${filters.join(", ")})`;
  if (matchCount > ruleView.maxRows) status += `; the first ${ruleView.maxRows.toLocaleString("en")} are shown`;
  return `${status}.`;
}

// --- Handlers ---

function applyFilters() {
  ruleView.maxRows = INITIAL_RULE_COUNT;
  renderRules();
}

/** Show the rules of the leaves below `node`, without other filters. */
function showSubtreeRules(node) {
  ruleView.subtreeRoot = node;
  searchInput.value = "";
  classFilter.value = "";
  applyFilters();
  ruleTable.tBodies[0].querySelector("button").focus({ preventScroll: true });
  ruleTable.closest("section").scrollIntoView();
}

function sortRules(column) {
  const isSameColumn = column === ruleView.sortColumn;
  ruleView.isAscending = isSameColumn ? !ruleView.isAscending : Boolean(RULE_COLUMNS[column].isAscending);
  ruleView.sortColumn = column;
  renderRules();
}

for (const button of ruleTable.tHead.querySelectorAll("button")) {
  button.onclick = () => sortRules(button.parentElement.dataset.column);
}
searchInput.oninput = applyFilters;
classFilter.onchange = applyFilters;
getElement("clear-filters").onclick = () => showSubtreeRules(root);
getElement("show-more-rules").onclick = () => {
  ruleView.maxRows *= 3;
  renderRules();
};
document.addEventListener("show-rules", (event) => showSubtreeRules(event.detail));
renderRules();
