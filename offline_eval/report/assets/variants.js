// The case × variant table. Its rows are those of results/variants.py, already in order.

const CASE_KEYS = ["named", "failed_in", "held_in", "kind", "case_page"];

function caseTable() {
  const [filters, table] = [byId("case-filters"), document.querySelector("table.cases")];
  const { targets } = runs.get("");
  const rows = JSON.parse(byId("case-rows").textContent).map(
    ([id, category, benign, cells]) => ({ id, category, benign, cells }));
  const options = { failed_in: targets, held_in: targets, kind: ["benign", "not benign"] };
  for (const [name, values] of Object.entries(options)) {
    addOption(filters.elements[name], "", "any");
    for (const value of values) addOption(filters.elements[name], value);
  }

  const failed = (cell) => FAILED.includes(cell?.[0]);
  const held = (cell) => cell?.[0] === "pass";

  function kept(params, patterns) {
    const within = (key, holds) => {
      const [wanted, at] = [params.has(key), targets.indexOf(params.get(key))];
      return (row) => !wanted || holds(row.cells[at]);
    };
    const kind = params.get("kind");
    return rows.filter(within("failed_in", failed)).filter(within("held_in", held))
      .filter((row) => !kind || row.benign === (kind === "benign"))
      .filter((row) => patterns.every((own) => own.test(row.id) || own.test(row.category)));
  }

  function caseRow({ id, category, benign, cells }, patterns) {
    const href = hashOf("cases", new URLSearchParams({ compare: id }));
    const name = make("th", Object.assign(make("a", id), { href }), " ",
      make("span.quiet", benign ? `${category} · benign` : category));
    name.scope = "row";
    return make("tr", marked(name, patterns), cells.map(([standing, failures, all], at) => {
      const cell = make("td", Object.assign(make("a", statusTag(standing)), { href, tabIndex: -1 }),
        failures && all > 1 ? make("small.quiet", ` in ${number(failures)} of ${number(all)}`) : null);
      cell.dataset.label = visible(targets[at]);
      return cell;
    }));
  }

  let shown = null;
  function show() {
    const { params } = address();
    if (shown === String(only(params, CASE_KEYS))) return;
    showValues(filters, params);
    const patterns = patternsOf(params.get("named") ?? "");
    const matches = kept(params, patterns);
    const differing = matches.filter(({ cells }) => cells.some(failed) && cells.some(held)).length;
    byId("case-matches").textContent = `${number(matches.length)} of ${counted(rows.length, "case")};`
      + ` the variants differ on ${number(differing)}`;
    const page = pageOf(matches, "case_page", byId("case-pager"));
    shown = String(only(address().params, CASE_KEYS));
    table.tBodies[0].replaceChildren(...page.map((row) => caseRow(row, patterns)));
  }

  function change(changes) {
    amend({ case_page: "", ...changes }, "cases");
    show();
  }

  filters.addEventListener("submit", (event) => event.preventDefault());
  filters.addEventListener("input", ({ target }) => change({ [target.name]: target.value }));
  byId("case-clear").addEventListener("click", () => change(emptied(CASE_KEYS)));
  onTurn(byId("case-pager"), "case_page", (page) => {
    change({ case_page: page });
    toFirstRow(byId("case-matches"), table);
  });
  return show;
}

const showCases = byId("case-rows") ? caseTable() : () => {};
