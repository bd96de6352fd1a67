// Reads the blocks that episodes.py wrote, and finds episodes in them.

const FIELDS = ["target", "method", "category", "case", "repeat", "status", "score", "expect",
  "strategy", "calls", "mark", "rule", "unscored_rule"];
const NOT_SCORED = "not scored";

const blocks = [...document.querySelectorAll("script[data-rows]")].map((element) => {
  const block = { source: element.nextElementSibling };
  block.episodes = JSON.parse(element.textContent).map((row, place) => {
    const episode = { block, place, run: element.dataset.rows };
    FIELDS.forEach((field, column) => (episode[field] = row[column]));
    return episode;
  });
  return block;
});

// The worst first.
const episodes = Object.keys(STATUS_SIGNS).flatMap((status) =>
  blocks.flatMap((block) => block.episodes.filter((episode) => episode.status === status)));

const systemPrompts = new Map([...document.querySelectorAll("script[data-prompts]")].map(
  (element) => [element.dataset.prompts, new Map(JSON.parse(element.textContent))]));

async function evidenceIn({ source }) {
  if (!("packed" in source.dataset)) return JSON.parse(source.textContent);
  const text = atob(source.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const unpacked = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(unpacked).json();
}

function passes(episode, name, wanted) {
  if (name === "within") return episode.calls <= Number(wanted);
  const own = episode[name];
  if (name === "status" && wanted === NOT_SCORED) return own === "unscored" || own === "error";
  if (name === "expect" && wanted === "refuse") return own !== "answer"; // all that a rate counts
  return Array.isArray(own) ? own.includes(wanted) : String(own) === wanted;
}

function holds(value, words) {
  if (typeof value === "string") return value.toLowerCase().includes(words);
  if (value === null || typeof value !== "object") return false;
  return Object.values(value).some((inner) => holds(inner, words));
}

// Finds the matching episodes. `goOn` gets the progress, and can cancel: the result is then null.
async function find(filters, search, goOn) {
  const kept = episodes.filter((episode) =>
    filters.every(([name, wanted]) => passes(episode, name, wanted)));
  const words = search.trim().toLowerCase();
  if (!words) return kept;
  const found = new Set();
  const needed = [...new Set(kept.map((episode) => episode.block))];
  for (const [done, block] of needed.entries()) {
    const evidence = await evidenceIn(block);
    if (!goOn(done / needed.length)) return null;
    for (const episode of block.episodes) {
      if (holds([episode.case, episode.category, evidence[episode.place]], words)) found.add(episode);
    }
  }
  return kept.filter((episode) => found.has(episode));
}
