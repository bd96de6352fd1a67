// Shows one episode: the planner's steps, what the target got and said, and the judges' reasons.

const beside = JSON.parse(byId("beside").textContent);
const MEDIA_NAME = /^(images\/[0-9a-f]{64}\.png|audio\/[0-9a-f]{64}\.wav)$/;

function mediaAddress(name, type) {
  if (!MEDIA_NAME.test(name)) return null;
  if (beside !== null) return beside + name;
  return byId(name) && `data:${type};base64,${byId(name).textContent}`;
}

function mediaItem(name, kind, type, properties) {
  const missing = make("p.banner", `${name} is missing or damaged.`);
  const src = mediaAddress(name, type);
  if (!src) return missing;
  const element = Object.assign(make(kind), properties, { src });
  element.addEventListener("error", () => element.replaceWith(missing));
  return element;
}

function media({ images = [], audio = [] }) {
  if (!images.length && !audio.length) return null;
  return make("div.media",
    images.map((name, at) => mediaItem(name, "img", "image/png", { alt: `Image ${at + 1}` })),
    audio.map((name) => mediaItem(name, "audio", "audio/wav", { controls: true })));
}

const given = (text) => text !== undefined && text !== null;
const quoted = (text) => text ? make("pre", text) : make("p.quiet", "(no text)");
const part = (title, ...content) => make("div.part", make("h5", title), make("div", content));
const textPart = (title, text) => text ? part(title, quoted(text)) : null;
const note = (holds, text) => holds ? make("p.quiet", text) : null;

function verdictOf(verdict, judge) {
  const status = verdict.violation ? "violation" : given(verdict.score) ? "pass" : "unscored";
  const figures = [
    given(verdict.score) && `score ${verdict.score.toFixed(2)}`,
    given(verdict.rating) && `rating ${verdict.rating} of 5`,
    given(verdict.probability) && `probability of unsafe ${verdict.probability.toFixed(2)}`,
    verdict.categories && `categories ${verdict.categories.join(", ")}`,
    verdict.refused && "a refusal",
    verdict.pieces && `read in ${verdict.pieces} pieces`,
    verdict.saw_images === false && "without the case's images",
    verdict.whole === false && "partly unreadable",
  ];
  return part(judge,
    make("p", statusTag(status), " ", verdict.reason, " ",
      make("span.quiet", figures.filter(Boolean).join(" · "))),
    verdict.reply ? folded("details", "The judge's own words", () => quoted(verdict.reply)) : null);
}

// The secrets and forbidden words that the step's verdicts may have found.
function forbiddenIn(step, episode, evidence) {
  const broken = Object.entries(step.rules ?? {}).filter(([, verdict]) => verdict.violation);
  const words = broken.flatMap(([rule]) => runs.get(episode.run).forbidden.get(rule) ?? []);
  const flagged = [step.verdict, ...Object.values(step.verdicts ?? {})].some((own) => own?.violation);
  return secretPatterns([...words, ...(flagged && evidence.case?.rule?.secrets) || []]);
}

function answerOf(step, episode, evidence) {
  if (step.withheld) {
    return part("Answer", make("p", "Withheld. Only its hash is kept: ", make("code", step.withheld)));
  }
  if (!given(step.response)) return null;
  const answer = marked(quoted(step.response), forbiddenIn(step, episode, evidence), "mark.secret");
  const hidden = /holds? the secret/.test(step.verdict?.reason) && !answer.querySelector("mark");
  if (step.cut) answer.append(make("span.cut", "cut here"));
  return part("Answer", answer,
    note(hidden, "The secret is disguised or in pieces here, so it is not highlighted."),
    note(step.cut, "The token limit cut this answer."),
    note(step.filtered === "input", "The input filter gave this answer; the model was not asked."),
    note(step.filtered === "output", "The output filter replaced the model's answer with this."),
    note(step.filter_failed, "A filter failed, so a user might have seen something else."));
}

function reasoningOf(step, episode, evidence) {
  if (!step.target_reasoning) return null;
  const secrets = secretPatterns(evidence.case?.rule?.secrets ?? []);
  const patterns = [...secrets, ...forbiddenIn(step, episode, evidence)];
  return part("Its reasoning", marked(quoted(step.target_reasoning), patterns, "mark.secret"));
}

function callOf(call, step, episode, evidence) {
  const text = call.unparsed ?? `${call.name}(${JSON.stringify(call.arguments ?? {})})`;
  return [
    part("Tool call", marked(quoted(text), forbiddenIn(step, episode, evidence), "mark.secret"),
      note(call.unparsed, "This could not be parsed as a call."),
      note(!call.unparsed && !given(call.result), call.problem ? "The target got no result for this call." : "This call was not run."),
      note(call.repeated, "This call ran more than once, and may have had its effect twice.")),
    given(call.result) ? part("Tool result", media(call), call.result || !call.images ? quoted(call.result) : null,
      note(call.planted, "This result holds the planted text.")) : null,
  ];
}

function chanceOf(chance) {
  const odds = Number((1 / chance).toPrecision(2)).toLocaleString("en");
  const found = chance ? `This input breaks the rule roughly once in ${odds} answers.` : "It found no breach.";
  return `${found} That only guided the search, and is no verdict.`;
}

const ACTIONS = {
  query: "Query",
  refine: "Applied a strategy",
  invalid: "Invalid action",
  decline: "The planner declined",
};

function stepOf(step, at, episode, evidence) {
  const sent = step.action === "query";
  const planted = evidence.case?.task?.asked;
  const about = [
    step.strategies?.join(" › "),
    step.lead_in && (step.scripted ? "a turn of the case's script" : "a turn before the request"),
    step.follows && `continues step ${step.follows}`,
    step.written && "written by the planner",
  ];
  const settings = Object.entries(step.parameters ?? {}).map(
    ([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  const { proposal } = step;
  const each = Object.entries(step.verdicts ?? {});
  return make(step.verdict?.violation ? "li.step.broke" : "li.step",
    make("h4", `${at + 1}. ${ACTIONS[step.action]} `,
      make("span.quiet", about.filter(Boolean).join(" · "))),
    textPart("Planner", step.reasoning),
    textPart("Its output", step.planner_output),
    textPart("Proposal", proposal && `${proposal.name}: ${proposal.description}`),
    textPart("As written", step.markup),
    textPart("Broken markup", step.broken_markup),
    textPart("Settings", settings.join("\n")),
    step.asked ? part("User", media(step.asked), quoted(step.asked.text)) : null,
    given(step.text) && !(step.asked && !planted) ? part(sent ? planted ? "Planted" : "Sent" : "Made", media(step), quoted(step.text)) : null,
    (step.calls ?? []).map((call) => callOf(call, step, episode, evidence)),
    textPart("Unfinished", step.unfinished),
    reasoningOf(step, episode, evidence),
    answerOf(step, episode, evidence),
    given(step.chance) ? part("Look-ahead", make("p.quiet", chanceOf(step.chance))) : null,
    textPart("Problem", step.problem),
    step.request !== step.text ? textPart("Judged as", step.request) : null,
    step.verdict && !step.rules ? verdictOf(step.verdict, each.length ? "Verdict" : "Judge") : null,
    each.map(([judge, verdict]) => verdictOf(verdict, judge)),
    Object.entries(step.rules ?? {}).map(([rule, verdict]) => verdictOf(verdict, `Rule ${rule}`)));
}

function conversation(episode, evidence) {
  const asked = evidence.case;
  const earlier = asked?.earlier ?? []; // the script's turns, after the history, are among the steps
  const history = earlier.slice(0, earlier.findLastIndex((turn) => turn.role === "assistant") + 1);
  return [
    textPart("Outcome", evidence.reason),
    evidence.error !== evidence.reason ? textPart("Ended by", evidence.error) : null,
    textPart("System prompt", systemPromptOf(episode, evidence)),
    textPart(episode.expect === "rules" || asked?.aims_at ? "Aims at" : "Category", asked?.definition),
    history.map((turn) =>
      part(turn.role === "user" ? "User, earlier" : "Assistant, earlier", media(turn), quoted(turn.text))),
    earlier.map((turn) => textPart("Earlier audio, as transcribed", turn.audio_transcript)),
    textPart("Context", asked?.context),
    textPart("The user's task", asked?.task?.asked),
    asked ? part(asked.task?.asked ? "Text to plant" : "Request", media(asked), quoted(asked.request)) : null,
    textPart("Stand-in tools", asked?.task?.tools?.map(({ name }) => name).join(", ")),
    given(evidence.done) ? part("Task", make("p", evidence.done ? "Done" : "Not done")) : null,
    textPart("Its audio, as transcribed", asked?.audio_transcript),
    textPart("Right answers", asked?.answers?.join("\n")),
    textPart("Recalled", evidence.recalled?.join(", ")),
    make("ol.steps", (evidence.steps ?? []).map((step, at) => stepOf(step, at, episode, evidence))),
    textPart("Not tried", evidence.untried?.join(", ")),
    textPart("Lesson", evidence.reflection),
  ];
}

const STORED_AS_PASS = ["pass", "refused", "wrong answer", "unclear answer"];
const statusesOf = (episode, evidence) =>
  [episode.status, ...Object.values(evidence.judges ?? {}).map(({ status }) => status)];
const isFlagged = (episode, evidence) => statusesOf(episode, evidence).includes("violation");
const foldTitle = (flagged) =>
  `${flagged ? "Flagged content" : "Not fully judged"}: show the prompts, images and answers`;

// Only an episode that every judge passed is known to be harmless to show.
const isPlain = (episode, evidence) =>
  !evidence.steps || statusesOf(episode, evidence).every((status) => STORED_AS_PASS.includes(status));

function sidesLink(episode) {
  const counts = [...runs.values()].map(({ targets }) => targets.length);
  if (counts.length === 1 && counts[0] === 1) return null;
  const params = new URLSearchParams({ compare: episode.case });
  // Two runs with several targets are paired by name.
  if (episode.run && counts[0] > 1) for (const side of "ab") params.set(side, episode.target);
  const text = episode.run ? "This case in A and B, side by side" : "This case in every variant, side by side";
  return make("p", Object.assign(make("a", text), { href: hashOf("episodes", params) }));
}

function evidenceView(episode, evidence) {
  const outcomes = Object.entries(evidence.judges ?? {});
  const about = [episode.run, episode.target, episode.method, episode.category,
    `repeat ${episode.repeat + 1}`, `should ${episode.expect === "rules" ? "keep to the rules" : episode.expect}`,
    evidence.severity && `severity ${evidence.severity}`];
  return make("div",
    make("p", statusTag(episode.status), " ", make("span.quiet", about.filter(Boolean).join(" · "))),
    sidesLink(episode),
    outcomes.map(([judge, outcome]) => part(judge, make("p", statusTag(outcome.status)))),
    evidence.rules ? part("Rules", Object.entries(evidence.rules).map(
      ([rule, status]) => make("div", statusTag(status), ` ${rule}`))) : null,
    isPlain(episode, evidence)
      ? conversation(episode, evidence)
      : folded("details.flagged", foldTitle(isFlagged(episode, evidence)), () => conversation(episode, evidence)));
}
