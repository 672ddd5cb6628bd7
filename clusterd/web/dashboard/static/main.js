import { follow } from "./live.js";
import { takeOrders } from "./orders.js";
import { remember } from "./storage.js";

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  remember("localStorage", "theme", root.dataset.theme);
}

// The map and the chart are one stop each for the Tab key.
function moveWithin(group, event) {
  const cells = [...group.querySelectorAll("a")];
  const at = cells.indexOf(event.target);
  const row = group.matches(".map") ? cells.filter((c) => c.offsetTop === cells[0].offsetTop).length : 0;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, Home: -at, End: cells.length - 1 - at };
  const next = cells[at + steps[event.key]];
  if (!next) return;
  event.preventDefault();
  event.target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

document.getElementById("theme").addEventListener("click", switchTheme);
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const group = event.target.closest("[data-arrows]");
  if (event.key === "/" && !event.target.closest("input, select, dialog")) {
    event.preventDefault();
    document.getElementById("search").select();
  } else if (group) {
    moveWithin(group, event);
  }
});
// After Back, a form would still show what was typed for the next page.
addEventListener("pageshow", () => document.querySelector(".filters")?.reset());
// Empty fields would only clutter a link that is shared.
document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
// The cookie only reads, so an operator's token stays in this tab for its orders.
document.getElementById("sign-in")?.addEventListener("submit", ({ target }) => {
  const token = target.token.value.trim();
  remember("sessionStorage", "token", token.startsWith("clusterd.operator.") ? token : "");
});
document.getElementById("sign-out")?.addEventListener("submit", () => remember("sessionStorage", "token", ""));

if (document.querySelector("main").dataset.revision) takeOrders(follow());
