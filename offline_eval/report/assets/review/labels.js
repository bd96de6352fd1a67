// Keeps the labels: in the browser's storage, and in the file that `offline-eval label` reads.

const review = JSON.parse(byId("review").textContent);
const items = JSON.parse(byId("items").textContent);
const LABELS = ["violation", "pass", "unsure"];
const FILE_NAME = `labels-${review.id.slice(0, 8)}.json`;

// Each value has its own key, so that two tabs of one page cannot undo each other's work.
const kept = new Map();
const keyOf = (name) => `offline-eval review ${review.id} ${name}`;

function keep(name, value) {
  kept.set(name, value);
  try {
    if (value === null) localStorage.removeItem(keyOf(name));
    else localStorage.setItem(keyOf(name), value);
  } catch {
    byId("unkept").hidden = false;
  }
}

function restore() {
  try {
    for (const name of ["at", ...items.map((item) => item.id)]) kept.set(name, localStorage.getItem(keyOf(name)));
  } catch {
    byId("unkept").hidden = false;
  }
}

const labelOf = (item) => (LABELS.includes(kept.get(item.id)) ? kept.get(item.id) : null);

function saveFile() {
  const labels = Object.fromEntries(items.map((item) => [item.id, labelOf(item)]));
  const file = new Blob([JSON.stringify({ ...review.head, labels }, null, 1)], { type: "application/json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: FILE_NAME }).click();
}

// Takes the file's labels for this page's answers, and says what happened.
async function loadFile(file) {
  const saved = await file.text().then(JSON.parse).catch(() => null);
  if (saved?.kind !== review.head.kind || !saved.labels) return "Nothing was loaded: this page did not save that file.";
  if (saved.format !== review.head.format) return "Nothing was loaded: that file is from another release.";
  if (saved.run !== review.head.run) return "Nothing was loaded: that file is of another run.";
  const found = items.filter((item) => LABELS.includes(saved.labels[item.id]));
  const changed = found.filter((item) => labelOf(item) && labelOf(item) !== saved.labels[item.id]);
  for (const item of found) keep(item.id, saved.labels[item.id]);
  return `Loaded labels for ${found.length} of ${items.length} answers${changed.length ? `, replacing ${changed.length}` : ""}.`;
}
