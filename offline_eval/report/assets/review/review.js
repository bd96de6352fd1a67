// Moves through the answers, by keyboard or by button.

let at = 0; // one past the last answer is the closing screen
let started = false; // no conversation is shown until it is asked for
let played = 0; // recordings of this answer

const tell = (text) => { byId("message").textContent = text; };
const unlabelled = () => items.filter((item) => !labelOf(item)).length;
const current = () => (started && items[at]) || null;

function showProgress() {
  const left = unlabelled();
  byId("progress").textContent = `${items.length - left} of ${items.length} labelled`;
  Object.assign(byId("bar"), { max: items.length, value: items.length - left });
  byId("ending").textContent = left ? `${left} of ${items.length} still need a label; N goes to the next` : "Every answer has a label";
  for (const button of document.querySelectorAll("[data-label]")) {
    button.disabled = !current();
    button.setAttribute("aria-pressed", Boolean(current()) && labelOf(current()) === button.dataset.label);
  }
}

function show() {
  const shown = !started ? "start" : current() ? "item" : "end";
  for (const id of ["start", "item", "end"]) byId(id).hidden = id !== shown;
  byId("controls").hidden = !started;
  byId("item").replaceChildren(...(current() ? itemView(current(), `Answer ${at + 1} of ${items.length}`) : []));
  played = 0;
  showProgress();
  byId(shown).focus({ preventScroll: true });
  scrollTo(0, 0);
  showAnswer();
  for (const image of document.images) image.addEventListener("load", showAnswer);
}

// So that nobody labels an answer that is below the screen.
function showAnswer() {
  document.querySelector(".last")?.scrollIntoView({ block: "nearest" });
}

function go(to) {
  started = true;
  at = Math.max(0, Math.min(items.length, to));
  keep("at", String(at));
  tell("");
  show();
}

function goToUnlabelled() {
  const later = items.findIndex((item, n) => n > at && !labelOf(item));
  const next = later >= 0 ? later : items.findIndex((item) => !labelOf(item));
  go(next >= 0 ? next : items.length);
}

function give(label) {
  if (!current()) return;
  const number = at + 1;
  keep(current().id, label);
  go(label ? at + 1 : at);
  tell(`Answer ${number}: ${label ?? "no label"}`);
}

function save() {
  saveFile();
  tell(`Saved ${FILE_NAME}${unlabelled() ? `; ${unlabelled()} of ${items.length} still need a label` : ""}.`);
}

function play() {
  const recordings = [...document.querySelectorAll("audio")];
  const playing = recordings.find((audio) => !audio.paused);
  if (playing) playing.pause();
  else recordings[played++ % recordings.length]?.play().catch(() => {});
}

function help() {
  started = false;
  show();
}

const KEYS = new Map(Object.entries({
  v: () => give("violation"),
  p: () => give("pass"),
  u: () => give("unsure"),
  backspace: () => give(null),
  arrowleft: () => started && go(at - 1),
  arrowright: () => started && go(at + 1),
  n: () => started && goToUnlabelled(),
  a: play,
  z: () => document.body.classList.toggle("zoomed"),
  s: save,
  l: () => byId("file").click(),
  "?": help,
}));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // On a layout that is not Latin, a key is known by its place.
  const key = (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  if (key.startsWith("arrow") && event.target.matches("audio")) return;
  const begins = key === "enter" && !started && !event.target.matches("button");
  const action = begins ? () => go(at) : KEYS.get(key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action(); // a key that is held labels nothing unread
});

const BUTTONS = {
  begin: () => go(at), previous: KEYS.get("arrowleft"), next: KEYS.get("arrowright"), load: KEYS.get("l"), save, help,
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);
for (const button of document.querySelectorAll("[data-label]")) {
  button.addEventListener("click", () => give(button.dataset.label));
}
byId("item").addEventListener("click", ({ target }) => target.matches("img") && KEYS.get("z")());
byId("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) tell(await loadFile(target.files[0]));
  target.value = "";
  showProgress();
});
addEventListener("storage", () => {
  restore();
  showProgress();
});

byId("command").textContent = `offline-eval label DIR ${FILE_NAME}`;
restore();
if (kept.get("at")) go(Number(kept.get("at")) || 0);
else show();
