// The answer, with how sure the router is of it and what it saved.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, warnings } from "../parts.js";
import { sourceOf } from "./candidates.js";
import { reworded } from "./wording.js";

export function answerCard(reply, saving) {
  const source = sourceOf(reply);
  return card(
    "Answer",
    [
      reply.finish_reason === "length" && badge("cut short", "caution"),
      reply.finish_reason === "content_filter" && badge("filtered", "caution"),
      reply.refusal && badge("declined", "caution"),
      reply.model && confidence(source, reply.predictor),
      saving && badge(saving.headline, saving.tone),
      reply.model ? `From ${reply.model}` : `Written by ${source?.model ?? reply.fuser}`,
    ],
    html("div.output.answer", { dir: "auto" }, reply.text),
    html("p.reason", html("strong", "Why this answer"), reply.reason),
    warnings(reply.warnings.map(reworded)),
  );
}

/** A lone answer is not scored, so only the prediction is known. */
function confidence(source, predictor) {
  if (source?.score != null) return badge(`confidence ${format.share(source.score)}`);
  return source && predictor === "router" && badge(`predicted ${format.share(source.predicted_quality)}`);
}
