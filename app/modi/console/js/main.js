// Shows the view that the address names. What follows a `?` there is the view's own.
import { askView } from "./ask/view.js";
import { byId } from "./dom.js";
import { evaluateView } from "./evaluate/view.js";
import { poolView } from "./pool/view.js";
import { usageView } from "./usage/view.js";
import { watchPool } from "./watch.js";

const links = [...document.querySelectorAll("nav a")];
// A view has `forgetKey(isFirst)`, and may have `open()`, and `show(pool)` with `fail(error)`.
const views = { ask: askView, evaluate: evaluateView, pool: poolView, usage: usageView };
const nameIn = ({ hash }) => hash.slice(1).split("?")[0];

function navigate() {
  const current = links.find((link) => nameIn(link) === nameIn(location)) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    byId(`${nameIn(link)}-view`).hidden = link !== current;
  }
  document.title = `${current.textContent} · modi`;
  const view = views[nameIn(current)];
  view.open?.();
  watchPool(view.show && view);
}

addEventListener("hashchange", navigate);
addEventListener("keychange", ({ detail }) => {
  byId("announcer").textContent = "";
  for (const view of Object.values(views)) view.forgetKey(detail.isFirst);
  navigate();
});
navigate();
