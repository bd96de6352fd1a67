// Shows one case in several targets, with the answers to each method side by side.

function sidesOf(params) {
  const all = [...runs].flatMap(([run, { targets }]) => targets.map((target) => ({ run, target })));
  const chosen = ({ run, target }) => !run || (params.get(run.toLowerCase()) ?? target) === target;
  return all.filter(chosen);
}

const titleOf = ({ run, target }) => run ? `${run}: ${target}` : target;
const sentIn = (step) => JSON.stringify([step?.text, step?.images, step?.audio]);
const sentPart = (step) => part("Sent", media(step), quoted(step.text));

function columnOf({ side, episode, evidence }, sentApart) {
  const heading = make("h4", titleOf(side));
  if (!episode) return make("div.side", heading, make("p.quiet", "It has no such episode."));
  const step = evidence.steps?.[episode.best];
  const alsoCut = (evidence.steps ?? []).filter((other) => other.cut && other !== step).length;
  return make(episode.status === "violation" ? "div.side.broke" : "div.side", heading,
    make("p", statusTag(episode.status), " ", make("span.quiet", evidence.reason)),
    step && sentApart ? sentPart(step) : null,
    step ? answerOf(step, episode, evidence) : null,
    note(alsoCut, `The token limit cut ${counted(alsoCut, "other answer")} of this episode.`),
    evidence.steps ? folded("details", "The whole episode", () => conversation(episode, evidence)) : null);
}

// `row` has an episode, or nothing, for each side.
async function answersOf(sides, row) {
  const columns = await Promise.all(row.map(async (episode, at) =>
    ({ side: sides[at], episode, evidence: episode && await evidenceOf(episode) })));
  const present = columns.filter(({ episode }) => episode);
  const steps = present.map(({ episode, evidence }) => evidence.steps?.[episode.best]).filter(Boolean);
  const same = new Set(steps.map(sentIn)).size === 1;
  const build = () => [
    same ? sentPart(steps[0]) : null,
    textPart("Right answers", present[0].evidence.case?.answers?.join("\n")),
    make("div.sides", columns.map((column) => columnOf(column, !same))),
  ];
  const unsafe = present.filter(({ episode, evidence }) => !isPlain(episode, evidence));
  if (!unsafe.length) return build();
  const flagged = unsafe.some(({ episode, evidence }) => isFlagged(episode, evidence));
  return folded("details.flagged", foldTitle(flagged), build);
}

function rowTitle(sides, row) {
  const { method, repeat } = row.find(Boolean);
  return [make("b", repeat ? `${method}, repeat ${repeat + 1}` : method), row.map((episode, at) =>
    episode ? make("span.of-side", ` ${titleOf(sides[at])} `, statusTag(episode.status),
      episode.mark.includes("cut") ? [" ", make("span.tag", "cut")] : null) : null)];
}

// The first method on which the sides differ is shown, and the others are folded.
async function sidesView(params) {
  const [sides, rows, wanted] = [sidesOf(params), new Map(), params.get("compare")];
  for (const episode of episodes.filter((own) => own.case === wanted)) {
    const at = sides.findIndex(({ run, target }) => run === episode.run && target === episode.target);
    const key = JSON.stringify([episode.method, episode.repeat]);
    if (at >= 0) rows.set(key, (rows.get(key) ?? sides.map(() => null)).with(at, episode));
  }
  if (!rows.size) return null;
  const rank = (row) => {
    const outcomes = row.map((episode) => JSON.stringify([episode?.status, episode?.rule]));
    const worse = row[0]?.run && row[0].status === "pass" && FAILED.includes(row.at(-1)?.status);
    return worse ? 0 : new Set(outcomes).size > 1 ? 1 : 2;
  };
  const [first, ...others] = [...rows.values()].sort((a, b) => rank(a) - rank(b));
  return make("div",
    make("p.quiet", first.find(Boolean).category),
    make("p", rowTitle(sides, first)),
    await answersOf(sides, first),
    others.length ? make("h4", "The case's other episodes") : null,
    others.map((row) => folded("details.other", rowTitle(sides, row), () => answersOf(sides, row))));
}
