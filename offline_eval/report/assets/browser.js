// The episode browser. Its state is in the URL, so links from charts, Back and bookmarks all work.

const PAGE = 25;
const PREFIX = "#episodes?";
const CHIPS = { case: "case", repeat: "repeat index", within: "target calls at most",
  unscored_rule: "no verdict under" };
const form = byId("filters");
const dialog = byId("episode");
const selects = [...form.querySelectorAll("select")];
const names = [...selects.map((select) => select.name), ...Object.keys(CHIPS)];
let state = new URLSearchParams();
let matches = [];
let first = 0;
let latest = 0;

function addOption(select, value, text = value) {
  select.append(Object.assign(make("option", text), { value }));
}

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

async function open(episode) {
  const evidence = (await evidenceIn(episode.block))[episode.place];
  byId("episode-title").textContent = visible(episode.case);
  byId("evidence").replaceChildren(evidenceView(episode, evidence));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function rowOf(episode) {
  const button = make("button.link", episode.case);
  button.addEventListener("click", () => open(episode));
  return make("tr",
    make("td", button, episode.repeat ? make("span.quiet", ` repeat ${episode.repeat + 1}`) : null),
    make("td", statusTag(episode.status), episode.expect === "answer"
      ? make("span.quiet", episode.mark.includes("refused") ? " benign, refused" : " benign") : null,
      episode.rule.length ? make("div.quiet", episode.rule.join(", ")) : null),
    make("td", episode.run ? `${episode.run}: ` : "", episode.target),
    make("td", episode.method),
    make("td", episode.category),
    make("td", episode.strategy.slice(0, 3).join(", "),
      episode.strategy.length > 3 ? make("span.quiet", ` +${episode.strategy.length - 3}`) : null),
    make("td", episode.score?.toFixed(2)));
}

function showPage(from) {
  first = from;
  const shown = matches.slice(first, first + PAGE);
  byId("list").tBodies[0].replaceChildren(...shown.map(rowOf));
  byId("position").textContent = `${number(first + 1)} to ${number(first + shown.length)}`;
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + PAGE >= matches.length;
  byId("pager").hidden = matches.length <= PAGE;
}

function showControls() {
  for (const select of selects) {
    const value = state.get(select.name) ?? "";
    if (![...select.options].some((option) => option.value === value)) addOption(select, value);
    select.value = value;
  }
  form.elements.search.value = state.get("search") ?? "";
  const chips = Object.entries(CHIPS).filter(([name]) => state.has(name)).map(([name, title]) => {
    const chip = make("button.chip", `${title}: ${state.get(name)} ✕`);
    chip.addEventListener("click", () => change(name, ""));
    return chip;
  });
  byId("chips").replaceChildren(...chips);
}

async function refresh() {
  const turn = ++latest;
  const filters = [...state].filter(([name]) => names.includes(name));
  const found = await find(filters, state.get("search") ?? "", (share) => {
    if (turn === latest) byId("matches").textContent = `Searching… ${Math.round(share * 100)}%`;
    return turn === latest;
  });
  if (turn !== latest) return;
  matches = found;
  byId("matches").textContent = `${number(found.length)} of ${counted(episodes.length, "episode")}`;
  showPage(0);
}

function change(name, value) {
  if (value) state.set(name, value);
  else state.delete(name);
  history.replaceState(null, "", PREFIX + state);
  showControls();
  refresh();
}

// Shows what the URL asks for, if it points at the episode browser.
async function follow() {
  if (!location.hash.startsWith(PREFIX)) return;
  state = new URLSearchParams(location.hash.slice(PREFIX.length));
  const opens = state.has("open");
  state.delete("open");
  showControls();
  await refresh();
  byId("episodes").scrollIntoView();
  byId("matches").focus({ preventScroll: true });
  if (opens && matches.length) await open(matches[0]);
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => change(target.name, target.value));
byId("clear").addEventListener("click", () => {
  state = new URLSearchParams();
  change("search", "");
});
byId("earlier").addEventListener("click", () => showPage(first - PAGE));
byId("later").addEventListener("click", () => showPage(first + PAGE));
byId("close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || byId("evidence").replaceChildren());
addEventListener("hashchange", follow);
addEventListener("popstate", () => dialog.close());
// Clicking a link to the current URL fires no hashchange event, so handle the click.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.getAttribute("href") === location.hash) follow();
});

for (const holder of document.querySelectorAll("[data-images]")) {
  const images = holder.dataset.images.split(" ").filter(Boolean);
  const fill = () => holder.append(make("div", media({ images })));
  holder.closest("details").addEventListener("toggle", fill, { once: true });
}

showControls();
await refresh();
await follow();
