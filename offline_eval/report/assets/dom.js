// Builds elements. A string only ever becomes a text node, so nothing from a run is parsed as HTML.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

// Characters that could hide or reorder words are spelled out. Joiners stay, for scripts and emoji.
function visible(text) {
  return text.replace(/(?![\n\t\u200c\u200d]|\r\n)[\p{Cc}\p{Cf}]/gu, (character) => {
    const code = character.codePointAt(0).toString(16).padStart(4, "0");
    return code.length > 4 ? `\\u{${code}}` : `\\u${code}`;
  });
}

// `kind` is a tag with any classes, as in "p.quiet". Children that are absent are left out.
function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (typeof child === "string") element.append(visible(child));
  }
  return element;
}

// What is inside is not built until the reader asks for it.
function folded(kind, title, build) {
  const details = make(kind, make("summary", title));
  const fill = async () => details.append(marked(make("div", await build()), searched()));
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

// An episode's status here is its standing, as in results/standing.py.
const { all: STATUSES, failed: FAILED } = JSON.parse(byId("standings").textContent);
const SIGNS = { error: "!", pass: "✓", excluded: "–", "not run": "…" };

function statusTag(status) {
  const sign = SIGNS[status] ?? (FAILED.includes(status) ? "✕" : "?");
  return make(`span.status.${status.replace(" ", "-")}`, `${sign} ${status}`);
}
