// How to read the files where they leave it open, and the question to ask when the service cannot tell.
import { byId, fill, html } from "../dom.js";
import { button, problem } from "../parts.js";

const MAX_BUTTONS = 12;
const ALL_SHEETS = "*";
const LISTED = ["metric", "filter", "provider", "model", "sheet"];
export const ONE_EVALUATION = ["They are parts of one evaluation", { merge: "yes" }];

const form = byId("reading");
const fileList = html("div.file-choices");
form.after(fileList);

let byFile; // the answers for single files, under the names of the form's fields
let history; // the form and `byFile` before each answer
let answered; // by question, so that a file with the same columns is not asked about again
let fileNames;

export function resetReading() {
  fill(form, byId("reading-fields").content.cloneNode(true));
  byId("reading-details").open = false;
  [byFile, history, answered] = [new Map(), [], new Map()];
  listFiles([]);
}

/** The fields of a request, from those of the form or of one file. */
function toRequest(values) {
  const given = Object.entries(values).filter(([, value]) => value !== "");
  const isColumn = ([name]) => name.startsWith("columns.");
  const { low, high, prompts, questions, header, ...names } = Object.fromEntries(given.filter((each) => !isColumn(each)));
  return {
    ...names,
    columns: Object.fromEntries(given.filter(isColumn).map(([name, value]) => [name.split(".")[1], value])),
    header: header?.split(","),
    scale: (low ?? high) === undefined ? undefined : [Number(low ?? 0), Number(high ?? 1)],
    prompts: prompts && Number(prompts),
    questions: questions && Number(questions),
  };
}

const formValues = () => Object.fromEntries(new FormData(form));

export const currentReading = () => ({
  ...toRequest(formValues()),
  by_file: Object.fromEntries([...byFile].map(([file, values]) => [file, toRequest(values)])),
});

/** Other scores may have other marks, and a scale that is too wide gives no error. */
export function resetScaleAfter(name) {
  if (![...LISTED, "columns.score"].includes(name)) return;
  form.elements.low.value = form.elements.high.value = "";
  for (const [file, values] of byFile) byFile.set(file, { ...values, low: "", high: "" });
}

const labelOf = (name) => form.elements[name]?.parentElement.firstChild.textContent.trim();

/** The service names the fields of its request; here they have labels. */
export function inOwnWords(message) {
  return message
    .replace(/ \(for this file alone, .*/s, "")
    .replace(/, give it with `scale` LOW HIGH/, ", choose it")
    .replace(/give `questions` a file that lists all/, "give each an empty row")
    .replace(/give it a column model/, "name its model under “How to read the files”")
    .replace(/^target: new_prompts/, "“New prompts”")
    .replace(/(?:\b(?:give|add) )?`([\w.]+)`/g, (text, name) =>
      labelOf(name) ? `${text[0] === "`" ? "" : "set "}“${labelOf(name)}”` : text,
    );
}

const reread = (field = form) => field.dispatchEvent(new Event("change", { bubbles: true }));

function setFields(values) {
  for (const [name, value] of Object.entries(values)) {
    form.elements[name].value = value;
    if (value !== "") form.elements[name].parentElement.hidden = false;
  }
}

/** Answers a question, for one file or else for all. */
export function choose(values, file) {
  history.push([formValues(), new Map(byFile)]);
  if (file) byFile.set(file, { ...byFile.get(file), ...values });
  else setFields(values);
  reread(file ? form : form.elements[Object.keys(values)[0]]);
}

function undo() {
  const [values, before] = history.pop();
  setFields(values);
  byFile = before;
  answered.clear();
  reread();
}

/** Lists the files that were read, each with its own answers and a field for its model. */
export function listFiles(names = fileNames) {
  fileNames = names;
  const all = [...new Set([...names, ...byFile.keys()])];
  const row = (file) => {
    const { model = "", ...values } = byFile.get(file) ?? {};
    const answers = Object.entries(values)
      .filter(([, value]) => value !== "")
      .map(([name, value]) => (name === "skip" ? "Left out" : `${labelOf(name)}: ${value}`));
    const onchange = ({ target }) => choose({ model: target.value.trim() }, file);
    const forget = () => {
      byFile.delete(file);
      answered.clear();
      reread();
    };
    return html(
      "div.row",
      html("label.field", `Model in ${file}`, html("input", { value: model, placeholder: "automatic", onchange, "data-key": file })),
      answers.length > 0 && [html("span.note", answers.join("; ")), button("Ask again", forget)],
    );
  };
  fill(fileList, (all.length > 1 || byFile.size > 0) && all.map(row));
}

/** Turn a field into a list of what the files have, which stays so that the choice can be changed. */
function offer(option, choices) {
  const field = form.elements[option];
  const options = choices.map((value) => html("option", { value }, value));
  if (option === "sheet") options.push(html("option", { value: ALL_SHEETS }, "all"));
  field.parentElement.hidden = false;
  field.replaceWith(html("select", { name: option }, html("option", { value: "" }, "automatic"), options));
}

/** The answers that name one of `choices`, and the others. Each is `[label, values]`. */
function answersTo({ option, choices = [], file, is_matrix: isMatrix }) {
  const [first] = choices;
  const named = choices.map((value) => [String(value) || "automatic", { [option]: value }]);
  const matrix = ["prompt", "question"].map((row) => [`It is a matrix, with a row for each ${row}`, { rows: `${row}s` }]);
  const asOne = file ? { model: file.replace(/\.\w+$/, "") } : { merge: "yes" };
  const others = {
    sheet: choices.length > 1 && [
      ["Compare the sheets, as models", { sheet: ALL_SHEETS }],
      ["Merge the sheets, as one evaluation", { sheet: ALL_SHEETS, ...asOne }],
    ],
    header: [...(isMatrix ? matrix : []), ["Its first row is the header", { header: "first-row" }]],
    repeats: [
      ["They are two models", { merge: "" }],
      ["One model was run twice", { repeats: "yes" }],
    ],
    model: file && [["It is another model", { model: file }]],
    "columns.prompt": [["All scores are of one prompt", { [option]: "none" }]],
    "columns.question": isMatrix && matrix,
    "columns.ignore": [["Keep every column", { rows: "prompts" }]],
  };
  const special = {
    scale: () => choices.map(([low, high]) => [`${low} to ${high}`, { low, high }]),
    header: () => choices.map((header) => [`Its columns are ${header.replaceAll(",", ", ")}`, { header }]),
    tasks: () => [
      ["Each task is a prompt", { tasks: "{prompt}" }],
      ["Each task is a subtask", { tasks: "{subtask}" }],
    ],
    "columns.model": () =>
      choices.length === 1 && [
        [`${first} is the model`, { [option]: first }],
        [`${first} is the subtask`, { "columns.subtask": first }],
        ["Average over it", { repeats: "yes" }],
      ],
  };
  return [special[option]?.() || named, others[option] || []];
}

/** The buttons take the place of the message's advice. */
const asQuestion = (message, option) =>
  inOwnWords(
    message
      .replace(/^(.*) has no column (prompt|question|score); its columns are: .*/s, "Which column of $1 has the $2s?")
      .replace(/; its columns are: .*/s, option === "columns.ignore" ? ". Is it to be left out?" : ". Which one is it?")
      .replace(/\. (Choose with|Say which with|Say how|To read it,|If they are) .*/s, ". Which do you mean?"),
  );

/** The ways on from any fault in the files: without the file that has it, or a step back. */
export const waysBack = ({ details }) => [
  details?.file && button(`Leave out ${details.file}`, () => choose({ skip: true }, details.file)),
  history.length > 0 && button("Undo the last answer", undo),
];

const keyOf = ({ option, choices }) => option?.startsWith("columns.") && JSON.stringify([option, choices]);

/** Answers as before, if another file raised the same question. Returns whether it did. */
export function answerAgain({ details = {} }) {
  const [values, files] = answered.get(keyOf(details)) ?? [];
  if (!values || !details.file || files.has(details.file)) return false;
  files.add(details.file);
  byFile.set(details.file, { ...byFile.get(details.file), ...values });
  return true;
}

/** The error's message with the ways to settle it; null if it is not about the reading. */
export function questionAbout(error) {
  const { option, choices = [] } = error.details ?? {};
  if (option !== "scale" && !form.elements[option]) return null;
  // Models are compared by the same metric, so it is chosen for all files until one lacks it.
  const isForAll = option === "provider" || (["metric", "filter"].includes(option) && !form.elements[option].value);
  const file = isForAll ? undefined : error.details.file;
  if (!file && LISTED.includes(option)) offer(option, choices);

  function answer(values) {
    if (file && keyOf(error.details)) answered.set(keyOf(error.details), [values, new Set([file])]);
    choose(values, "repeats" in values ? undefined : file);
  }
  const toButton = ([label, values]) => button(label, () => answer(values));
  const [named, others] = answersTo(error.details);
  const more = named.slice(MAX_BUTTONS);
  const list = html("select", { "aria-label": "Further choices" }, more.map(([label]) => html("option", label)));
  const notice = problem(
    { message: asQuestion(error.message, option) },
    html(
      "div.row",
      named.slice(0, MAX_BUTTONS).map(toButton),
      more.length > 0 && [list, button("Use this one", () => answer(more[list.selectedIndex][1]))],
      others.map(toButton),
      waysBack(error),
    ),
  );
  notice.classList.replace("error", "warning");
  return notice;
}
