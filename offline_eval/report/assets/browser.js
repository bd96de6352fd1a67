// Keeps the page as the address describes it, and turns each link and button into a new address.

const dialog = byId("episode");
const TABLES = new Map([
  ["episodes", { keys: LIST_KEYS, heading: byId("matches") }],
  ["cases", { keys: CASE_KEYS, heading: byId("case-matches") }],
]);
let inDialog = "";
let leaving = false;

async function dialogContent(params) {
  if (params.has("compare")) return [params.get("compare"), await sidesView(params)];
  const key = params.get("episode");
  const episode = episodes.find((own) => keyOf(own) === key);
  return episode ? [episode.case, evidenceView(episode, await evidenceOf(episode))] : [];
}

async function showDialog() {
  const { params } = address();
  const wanted = opensDialog(params) ? String(only(params, DIALOG_KEYS)) : "";
  if (wanted === inDialog) return;
  inDialog = wanted;
  byId("episode-title").replaceChildren();
  byId("evidence").replaceChildren();
  if (!wanted) return dialog.close();
  if (!dialog.open) dialog.showModal();
  byId("close").focus();
  dialog.classList.toggle("wide", params.has("compare"));
  const [title, content] = await dialogContent(params);
  if (wanted !== inDialog) return;
  byId("episode-title").textContent = content ? visible(title) : "Not found";
  byId("evidence").replaceChildren(content
    ? marked(content, searched())
    : make("p.banner", "The address names an episode or a case that this report does not have."));
}

function show() {
  showCases();
  return Promise.all([showDialog(), showList()]);
}

function goTo(place, toRows) {
  const section = byId(place);
  if (!section) return;
  const heading = (toRows && TABLES.get(place)?.heading) || section;
  section.scrollIntoView();
  // On a phone, the filters alone fill the screen.
  if (heading.getBoundingClientRect().top > innerHeight / 2) heading.scrollIntoView();
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
}

// A link with `open` stands for the first episode that its filters keep.
function resolved(params) {
  if (!params.has("open")) return params;
  const [first] = filtered(only(params, FILTER_KEYS));
  return joined(without(params, ["open", ...DIALOG_KEYS]), [["episode", first ? keyOf(first) : ""]]);
}

// A link changes only what it names. The rest of the address, such as the filters, stays.
function follow(link) {
  const [now, to] = [address(), parse(link.getAttribute("href"))];
  const params = resolved(to.params);
  const kept = without(now.params, DIALOG_KEYS);
  if (dialog.contains(link)) {
    history.replaceState(history.state, "", hashOf(now.place, joined(kept, params)));
  } else if (opensDialog(params)) {
    advance(link.closest("#cases, section").id, joined(kept, only(params, DIALOG_KEYS)), link);
  } else {
    const replaced = (to.hasQuery && TABLES.get(to.place)?.keys) || [];
    advance(to.place, joined(without(kept, replaced), params), link);
  }
  show();
  if (!opensDialog(params)) goTo(to.place, to.hasQuery);
}

// For an address that was typed, pasted or bookmarked. Back must close its dialog like any other.
function enter() {
  const { place, hasQuery, params: asked } = address();
  const params = resolved(asked);
  showCases();
  goTo(place, hasQuery);
  if (opensDialog(params)) {
    const link = hashOf(place, only(params, DIALOG_KEYS));
    const state = { name: params.get("episode") ?? link, nth: 0 };
    history.replaceState(state, "", hashOf(place, without(params, DIALOG_KEYS)));
    history.pushState({}, "", hashOf(place, params));
  } else history.replaceState({}, "");
  return show();
}

async function revisit() {
  const [wasOpen, hash] = [Boolean(inDialog), location.hash];
  await show();
  if (dialog.open || hash !== location.hash) return;
  const control = lastControl();
  control?.focus({ preventScroll: true });
  if (!wasOpen) return;
  await new Promise(requestAnimationFrame); // by then the browser has restored its own position
  if (dialog.open || hash !== location.hash) return;
  if (control) control.scrollIntoView({ block: "nearest" });
  else goTo(address().place, true);
}

// A dialog always has an entry of its own in the history, so to close it is to go back.
function leave() {
  if (leaving || !opensDialog(address().params)) return;
  leaving = true;
  history.back();
}

addEventListener("popstate", () => {
  leaving = false;
  if (history.state) revisit();
  else enter();
});
byId("close").addEventListener("click", leave);
dialog.addEventListener("cancel", (event) => {
  event.preventDefault();
  leave();
});
dialog.addEventListener("close", () => dialog.open || leave());
byId("list").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-key]");
  if (!button) return;
  const kept = without(address().params, DIALOG_KEYS);
  advance("episodes", joined(kept, [["episode", button.dataset.key]]), button);
  show();
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  follow(link);
});

for (const holder of document.querySelectorAll("[data-images]")) {
  const images = holder.dataset.images.split(" ").filter(Boolean);
  const fill = () => holder.append(make("div", media({ images })));
  holder.closest("details").addEventListener("toggle", fill, { once: true });
}

await (history.state ? show() : enter());
