// The list of episodes, with its filters and its search.

const CHIPS = { case: "case", repeat: "repeat index", within: "target calls at most",
  unscored_rule: "no verdict under" };
const MARKS_SHOWN = ["cut", "disputed", "withheld", "filtered"];
const form = byId("filters");
const selects = [...form.querySelectorAll("select")];
const FILTER_KEYS = [...selects.map((select) => select.name), ...Object.keys(CHIPS)];
const LIST_KEYS = [...FILTER_KEYS, "search", "page"];
let finding = {}; // the latest query, and a promise of its episodes
let drawn = null; // the query and page that the list shows

for (const select of selects) {
  addOption(select, "", "all");
  const values = new Set(episodes.flatMap((episode) => episode[select.name]));
  if (select.name === "status") values.add(NOT_SCORED);
  const hasRules = select.name === "expect" && values.delete("rules");
  if (hasRules) values.add("refuse");
  for (const value of [...values].sort()) {
    addOption(select, value, hasRules && value === "refuse" ? "refuse, or keep to the rules" : value);
  }
}

async function rowOf(episode, patterns) {
  const button = make("button.link", episode.case);
  button.dataset.key = keyOf(episode);
  const marks = episode.mark.filter((mark) => MARKS_SHOWN.includes(mark));
  const named = (...content) => marked(make("td", content), patterns);
  const first = named(button, episode.repeat ? make("span.quiet", ` repeat ${episode.repeat + 1}`) : null);
  if (patterns.length) {
    first.append(make("div.excerpts", excerpts(episode, await evidenceOf(episode), patterns)));
  }
  return make("tr", first,
    make("td", statusTag(episode.status),
      episode.expect === "answer" ? make("span.quiet", " benign") : null,
      marks.map((mark) => [" ", make("span.tag", mark)]),
      episode.rule.length ? marked(make("div.quiet", episode.rule.join(", ")), patterns) : null),
    named(titleOf(episode)),
    named(episode.method),
    named(episode.category),
    named(episode.strategy.slice(0, 3).join(", "),
      episode.strategy.length > 3 ? make("span.quiet", ` +${episode.strategy.length - 3}`) : null),
    make("td.score", episode.score?.toFixed(2)));
}

function showChips(params) {
  const chips = Object.entries(CHIPS).filter(([name]) => params.has(name)).map(([name, title]) => {
    const chip = make("button.chip", `${title}: ${params.get(name)} ✕`);
    chip.addEventListener("click", () => {
      changeList({ [name]: "" });
      byId("matches").focus();
    });
    return chip;
  });
  byId("chips").replaceChildren(...chips);
}

function found(params) {
  const query = String(only(params, [...FILTER_KEYS, "search"]));
  if (finding.query === query) return finding.episodes;
  const own = (finding = { query });
  own.episodes = find(only(params, FILTER_KEYS), searched(), (share) => {
    if (finding !== own) return false;
    byId("matches").textContent = `Searching… ${Math.round(share * 100)}%`;
    return true;
  });
  return own.episodes;
}

// A list that is already right is left alone, so that it keeps the focus.
async function showList() {
  const { params } = address();
  const wanted = String(only(params, LIST_KEYS));
  if (wanted === drawn?.wanted) return drawn.done;
  const own = (drawn = { wanted });
  showValues(form, params);
  showChips(params);
  own.done = (async () => {
    const matches = await found(params);
    if (drawn !== own) return;
    const [shown, patterns] = [pageOf(matches, "page", byId("pager")), searched()];
    own.wanted = String(only(address().params, LIST_KEYS)); // the page may have been corrected
    const rows = [];
    for (const episode of shown) rows.push(await rowOf(episode, patterns));
    if (drawn !== own) return;
    byId("list").tBodies[0].replaceChildren(...rows);
    byId("matches").textContent = `${number(matches.length)} of ${counted(episodes.length, "episode")}`;
  })();
  return own.done;
}

function changeList(changes) {
  amend({ page: "", ...changes }, "episodes");
  return showList();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => changeList({ [target.name]: target.value }));
byId("clear").addEventListener("click", () => changeList(emptied(LIST_KEYS)));
onTurn(byId("pager"), "page", async (page) => {
  await changeList({ page });
  toFirstRow(byId("matches"), byId("list"));
});
