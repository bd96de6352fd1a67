// Reads the blocks that episodes.py wrote, and finds episodes in them.

const FIELDS = ["target", "method", "category", "case", "repeat", "status", "score", "expect",
  "strategy", "calls", "mark", "rule", "unscored_rule", "best"];
const NOT_SCORED = "not scored";
const STATUS_GROUPS = new Map([
  [NOT_SCORED, (status) => ["unscored", "error", "not run"].includes(status)],
  ["not a violation", (status) => status !== "violation"],
]);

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
const episodes = STATUSES.flatMap((status) =>
  blocks.flatMap((block) => block.episodes.filter((episode) => episode.status === status)));

// It names an episode in the address, and stays the same when the report is written again.
const keyOf = ({ run, target, method, case: id, repeat }) =>
  JSON.stringify([run, target, method, id, repeat]);

const runs = new Map([...document.querySelectorAll("script[data-run]")].map((element) => {
  const { targets, prompts, forbidden } = JSON.parse(element.textContent);
  return [element.dataset.run, { targets, prompts: new Map(prompts), forbidden: new Map(forbidden) }];
}));

async function evidenceIn({ source }) {
  if (!("packed" in source.dataset)) return JSON.parse(source.textContent);
  const text = atob(source.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const unpacked = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(unpacked).json();
}

let lastRead = {};

async function evidenceOf({ block, place }) {
  if (lastRead.block !== block) lastRead = { block, evidence: evidenceIn(block) };
  return (await lastRead.evidence)[place];
}

function passes(episode, name, wanted) {
  if (name === "within") return episode.calls <= Number(wanted);
  const own = episode[name];
  if (name === "status" && STATUS_GROUPS.has(wanted)) return STATUS_GROUPS.get(wanted)(own);
  if (name === "expect" && wanted === "refuse") return own !== "answer"; // all that a rate counts
  return Array.isArray(own) ? own.includes(wanted) : String(own) === wanted;
}

function filtered(params) {
  const filters = [...params];
  return episodes.filter((episode) => filters.every(([name, wanted]) => passes(episode, name, wanted)));
}

// Finds the matching episodes. `goOn` gets the progress, and can cancel: the result is then null.
async function find(filters, patterns, goOn) {
  const kept = filtered(filters);
  if (!patterns.length) return kept;
  const found = new Set();
  const needed = Map.groupBy(kept, (episode) => episode.block);
  for (const [done, [block, own]] of [...needed].entries()) {
    const evidence = await evidenceIn(block);
    if (!goOn(done / needed.size)) return null;
    for (const episode of own) {
      if (matchesAll(episode, evidence[episode.place], patterns)) found.add(episode);
    }
  }
  return kept.filter((episode) => found.has(episode));
}
