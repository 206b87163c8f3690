// Evaluate: takes files, has the service read them, and shows the estimate.
import { call, newestOnly } from "../api.js";
import { announce, byId, download, fill, html } from "../dom.js";
import { button, empty, loading, problem } from "../parts.js";
import { EXAMPLE_NOTE, exampleFile } from "./example.js";
import { resetRanking } from "./ranking.js";
import {
  answerAgain,
  currentReading,
  inOwnWords,
  listFiles,
  questionAbout,
  resetReading,
  resetScaleAfter,
  waysBack,
} from "./reading.js";
import { results } from "./results.js";

// The service takes less by default; this only keeps the tab from running out of memory first.
const MAX_BYTES = 250e6;

const [view, panel, picker, method] = ["evaluate-view", "estimate", "files", "method"].map(byId);
const newest = newestOnly();
let files, encoded, models, baseline;
let isCorrection = false; // the picker was opened to replace files that had a fault

// The files and the result are the user's own. An error, or a request under way, was the old key's.
export const evaluateView = {
  forgetKey: () => files && (panel.ariaBusy === "true" || panel.querySelector(".error")) && update(),
};

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.onerror = () =>
      reject(new Error(`${file.name} cannot be read. If it is a folder, give the files in it.`));
    reader.readAsDataURL(file);
  });
}

async function read(signal) {
  if (files.reduce((sum, { size }) => sum + size, 0) > MAX_BYTES) {
    throw new Error(`These files are over ${MAX_BYTES / 1e6} MB. Read them with “modi eval estimate”.`);
  }
  // Read once: a browser cannot read a chosen file again after it has been edited.
  encoded ??= Promise.all(files.map(async (file) => ({ name: file.name, content: await base64Of(file) })));
  for (;;) {
    try {
      const reply = await call("eval/read", { files: await encoded, ...currentReading(), compare: true }, signal);
      return Object.keys(reply.models).length ? reply.models : { "": reply };
    } catch (error) {
      if (signal.aborted || !answerAgain(error)) throw error;
    }
  }
}

/** A comparison, which for one model has just that model. */
async function estimate(signal) {
  const settings = { ...Object.fromEntries(new FormData(method)), level: Number(method.elements.level.value) };
  const bodies = Object.entries(models).map(([name, { body }]) => [
    name,
    { ...body, ...settings, ...(body.prompts.includes(baseline) && { baseline }) },
  ]);
  if (bodies.length > 1) return call("eval/compare", { models: Object.fromEntries(bodies) }, signal);
  return { models: { "": await call("eval/estimate", bodies[0][1], signal) } };
}

/** Shows a result or a question. The focus stays on its control, or goes to what took its place. */
function show(content, hadFocus) {
  const active = document.activeElement;
  const { key } = active.dataset;
  fill(panel, content);
  listFiles(models ? Object.values(models).flatMap((model) => model.files) : undefined);
  if (active.isConnected && !(hadFocus && active === document.body)) return;
  const same = key && [...view.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key);
  (same || panel.querySelector("[role=alert] button") || panel).focus({ preventScroll: true });
  if (same?.type === "search") same.setSelectionRange(active.selectionStart, active.selectionEnd);
}

async function update() {
  const signal = newest();
  const hadFocus = panel.contains(document.activeElement);
  panel.ariaBusy = true;
  if (!panel.querySelector(".plot")) fill(panel, html("div.card.placeholder", loading("Estimating…")));
  try {
    models ??= await read(signal);
    show(results(await estimate(signal), models, chooseBaseline), hadFocus);
    announce("The estimate is ready.");
  } catch (error) {
    if (signal.aborted) return;
    const message = inOwnWords(error.message);
    show(questionAbout(error) ?? problem({ message }, html("div.row", remedy(error), waysBack(error))), hadFocus);
    panel.firstChild.scrollIntoView({ block: "nearest" });
  }
  if (!signal.aborted) panel.ariaBusy = false;
}

function remedy(error) {
  const isFilesFault = !models && (!error.details || error.details.code === "invalid_request");
  const chooseAgain = () => {
    isCorrection = true;
    picker.click();
  };
  return isFilesFault ? button("Choose the corrected files", chooseAgain) : button("Try again", update);
}

function chooseBaseline(id) {
  baseline = id;
  update();
}

/** The service numbers files of one name in order, and a plan must find its file again under that number. */
function olderFirst(list) {
  const place = (file) => list.findIndex(({ name }) => name === file.name);
  return list.toSorted((a, b) => place(a) - place(b) || a.lastModified - b.lastModified);
}

function open(chosen, ...note) {
  if (!chosen.length) return;
  const namesOf = (list) => [...list].map(({ name }) => name).join("/");
  if (!isCorrection || namesOf(chosen) !== namesOf(files)) resetReading();
  [files, encoded, models, baseline, isCorrection] = [olderFirst([...chosen]), null, null, undefined, false];
  resetRanking();
  byId("source-name").textContent = files.length > 1 ? `${files.length} files` : files[0].name;
  fill(byId("source-note"), note.length ? note : "Drop other files here to replace the scores.");
  byId("evaluate-options").hidden = false;
  byId("drop").classList.add("filled");
  fill(panel);
  update();
}

fill(
  panel,
  empty(
    "No scores yet",
    "A few hundred scored answers are enough to begin. The service keeps none of your files.",
  ),
);
panel.tabIndex = -1;
byId("choose-files").addEventListener("click", () => picker.click());
picker.addEventListener("change", () => {
  open(picker.files);
  picker.value = ""; // so that the same file, once edited, can be chosen again
});
byId("load-example").addEventListener("click", () => {
  const file = exampleFile();
  open([file], EXAMPLE_NOTE, " ", html("button.link", { onclick: () => download(file) }, "Download it"));
});
method.addEventListener("change", update);
byId("reading").addEventListener("change", ({ target }) => {
  resetScaleAfter(target.name);
  models = null;
  update();
});

// The whole page takes the drop, since a near miss would otherwise open the file in its place.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (view.hidden || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") open(event.dataTransfer.files);
  });
}
