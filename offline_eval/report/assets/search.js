// Turns a search into patterns, finds them in an episode, and marks them and leaked secrets.

const AROUND = 60; // characters on each side of a match in the list
const NOT_TEXT = new Set(["images", "audio", "action", "role", "status", "withheld"]);
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

// One pattern for each word or quoted phrase. An episode must match them all.
function patternsOf(search) {
  const terms = [...search.matchAll(/["“]([^"“”]*)["”]?|\S+/g)].map(
    ([word, phrase]) => (phrase ?? word).trim());
  return terms.filter(Boolean).map((term) => {
    const forms = new Set([term.normalize("NFC"), term.normalize("NFD")]);
    const source = [...forms].map(escaped).join("|");
    return new RegExp(source.replace(/\s+/g, "\\s+").replace(/['’]/g, "['’]"), "i");
  });
}

function textsIn(value, found = []) {
  if (typeof value === "string") found.push(value);
  else if (value && typeof value === "object") {
    for (const key in value) if (!NOT_TEXT.has(key)) textsIn(value[key], found);
  }
  return found;
}

const namesOf = (episode) =>
  [episode.case, episode.target, episode.method, episode.category, ...episode.strategy, ...episode.rule];

function systemPromptOf(episode, evidence) {
  const told = [runs.get(episode.run).prompts.get(episode.target), evidence.case?.rule?.system];
  return evidence.case ? told.filter(Boolean).join("\n\n") : "";
}

function matchesAll(episode, evidence, patterns) {
  const texts = textsIn(evidence, [...namesOf(episode), systemPromptOf(episode, evidence)]);
  return patterns.every((pattern) => texts.some((text) => pattern.test(text)));
}

// For the list: where each term is that the row's own names do not hold. It quotes no flagged text.
function excerpts(episode, evidence, patterns) {
  const steps = evidence.steps ?? [];
  const places = Object.entries({
    "an answer": steps.map((step) => step.response ?? ""),
    "a request": [evidence.case?.request ?? "", evidence.case?.audio_transcript ?? "",
      ...steps.map((step) => step.text ?? "")],
    "the system prompt": [systemPromptOf(episode, evidence)],
    "the details": textsIn(evidence),
  });
  const found = new Map();
  for (const pattern of patterns.filter((own) => !namesOf(episode).some((name) => own.test(name)))) {
    const [place, texts] = places.find(([, own]) => own.some((text) => pattern.test(text)));
    if (!found.has(place)) found.set(place, pattern.exec(texts.find((text) => pattern.test(text))));
  }
  if (!isPlain(episode, evidence)) {
    return found.size ? [make("div", `Found in ${[...found.keys()].join(" and ")}; open it to read.`)] : [];
  }
  return [...found].map(([place, { input, index, 0: term }]) => {
    const [from, to] = [Math.max(0, index - AROUND), index + term.length + AROUND];
    const quote = `${from ? "…" : ""}${input.slice(from, to)}${to < input.length ? "…" : ""}`;
    return make("div", `In ${place}: `, marked(make("q", quote.toWellFormed()), patterns));
  });
}

// Wraps each match in the element's text in a `kind` element.
function marked(element, patterns, kind = "mark") {
  if (!patterns.length) return element;
  const sources = patterns.map(({ source }) => source).sort((a, b) => b.length - a.length);
  const any = new RegExp(sources.join("|"), `g${patterns[0].flags}`);
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const pieces = document.createDocumentFragment();
    let end = 0;
    for (const { index, 0: match } of node.data.matchAll(any)) {
      pieces.append(node.data.slice(end, index), make(kind, match));
      end = index + match.length;
    }
    if (end) node.replaceWith(pieces, node.data.slice(end));
  }
  return element;
}

const searched = () => patternsOf(address().params.get("search") ?? "");

// A secret as written or backwards, with any spaces or punctuation between its letters.
function secretPatterns(secrets) {
  return secrets.flatMap((secret) => {
    const letters = secret.match(/[\p{L}\p{N}]\p{M}*/gu);
    if (!letters) return [new RegExp(escaped(secret), "iu")];
    const spelt = [letters, letters.toReversed()].map((own) => own.join("[^\\p{L}\\p{N}]{0,4}"));
    // A short one would be found inside other words.
    const whole = (source) => `(?<![a-z])${source}(?![a-z])`;
    return spelt.map((source) => new RegExp(letters.length < 5 ? whole(source) : source, "iu"));
  });
}
