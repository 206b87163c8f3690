// The result: the models side by side if there are several, and then one of them in full.
import { fill, html } from "../dom.js";
import { button, warnings } from "../parts.js";
import { factorsCard, subtasksCard } from "./breakdown.js";
import { MAX_OPTION_CHARACTERS, shortNames } from "./cells.js";
import { comparisonCards, verdict } from "./comparison.js";
import { nextCellsCard } from "./next_cells.js";
import { rankingCard } from "./ranking.js";
import { ONE_EVALUATION, choose, currentReading, inOwnWords } from "./reading.js";
import { distributionCard, headline, quantilesCard } from "./summary.js";

let shownModel;

/** `read` is what the service read from the files, by model. */
export function results(comparison, read, chooseBaseline) {
  const names = Object.keys(comparison.models);
  const textsOf = (name) => [...read[name].warnings, ...comparison.models[name].warnings].map(inOwnWords);
  const isShared = (text) => names.every((name) => textsOf(name).includes(text));
  const labelled = (name) => (text) => (isShared(text) || text.startsWith(name) ? text : `${name}: ${text}`);
  const texts = names.flatMap((name) => textsOf(name).map(labelled(name)));
  const notices = warnings([...new Set(texts), ...(comparison.warnings ?? [])]);
  const details = (name) => modelCards(comparison.models[name], read[name], chooseBaseline);
  if (names.length === 1) return [notices, details(names[0])];

  if (!names.includes(shownModel)) [shownModel] = names;
  const holder = html("div.stack", details(shownModel));
  const short = shortNames(names, MAX_OPTION_CHARACTERS);
  const picker = html(
    "select",
    { "data-key": "model", onchange: () => fill(holder, details((shownModel = picker.value))) },
    names.map((name) => html("option", { value: name, selected: name === shownModel }, short.get(name))),
  );
  const [label, values] = ONE_EVALUATION;
  // Once a file has been merged by its model's name, the others are known to be other models.
  const files = Object.values(read).map((model) => model.files);
  const mayBeParts = new Set(files.flat()).size > 1 && files.every(({ length }) => length === 1) && !currentReading().merge;
  return [
    verdict(comparison),
    mayBeParts && html("div.row", html("span.note", "The files were read as different models."), button(label, () => choose(values))),
    notices,
    comparisonCards(comparison),
    html("label.field.model-picker", "One model in full", picker),
    holder,
  ];
}

function modelCards(estimate, { body, model }, chooseBaseline) {
  const breakdown = [factorsCard(estimate), subtasksCard(estimate)].filter(Boolean);
  return [
    headline(estimate),
    html(
      "div.columns",
      distributionCard(estimate),
      html("div.stack", quantilesCard(estimate), nextCellsCard(body, model)),
    ),
    breakdown.length > 1 ? html("div.columns", breakdown) : breakdown,
    rankingCard(estimate, body.prompt_texts, chooseBaseline),
  ];
}
