// The dialog behind every button that changes something.
import { recall, remember } from "./storage.js";

const PATIENCE = 15000;
const UNKNOWN = "its outcome is unknown. See the journal before you give it again";

const dialog = document.getElementById("order");
const problem = document.getElementById("order-error");
const send = document.getElementById("order-send");
const cancel = document.getElementById("order-cancel");
const toast = document.getElementById("toast");
let order, fading;

function tell(text) {
  toast.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.textContent = ""), 4000 + 100 * text.length);
}

// An order that is on its way cannot be called back.
function setWaiting(waiting) {
  send.disabled = waiting;
  cancel.textContent = waiting ? "Close" : "Cancel";
}

function open(button) {
  const form = dialog.querySelector("form");
  order = { name: button.dataset.order, title: button.dataset.title, fields: JSON.parse(button.dataset.fields) };
  form.reset();
  form.who.value = recall("localStorage", "who");
  if (form.token) form.token.value = recall("sessionStorage", "token");
  for (const part of form.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(order.name);
  }
  if ("untimed" in button.dataset) form.seconds.closest("label").hidden = true;
  document.getElementById("order-device").hidden = !(order.name === "isolate" && order.fields.device);
  setWaiting(false);
  document.getElementById("order-title").textContent = button.dataset.title;
  send.textContent = button.textContent;
  problem.hidden = true;
  dialog.showModal();
}

async function post(form, { name, fields }) {
  const body = { ...fields, who: form.who.value, reason: form.reason.value };
  if (form.seconds.value) body.seconds = Number(form.seconds.value);
  if (form.evict.checked) body.evict = true;
  const headers = { "Content-Type": "application/json" };
  // As UTF-8: `fetch` sends nothing at all if a header holds a curly quote.
  const token = new TextEncoder().encode(form.token?.value.trim());
  if (form.token) headers.Authorization = `Bearer ${String.fromCharCode(...token)}`;
  const request = { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE) };
  remember("localStorage", "who", form.who.value);
  const typed = form.token?.value;
  const answer = await fetch(`/api/v1/${name}`, request)
    .then((response) => response.json())
    .catch(() => ({ error: { message: `the server did not answer, so ${UNKNOWN}` } }));
  if (answer.error) throw new Error(answer.error.message);
  if (form.token) remember("sessionStorage", "token", typed);
  return answer.message;
}

export function takeOrders(refresh) {
  // From the link of `clusterd dashboard`.
  if (location.hash.startsWith("#token=")) {
    remember("sessionStorage", "token", location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname + location.search);
  }
  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-order]");
    if (button) open(button);
  });
  cancel.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => {
    if (send.disabled) tell(`${order.title}: the order has been sent, and may still be carried out.`);
  });
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    const sent = order;
    const isShown = () => dialog.open && order === sent;
    setWaiting(true);
    try {
      tell(await post(event.target, sent));
      if (order === sent) setWaiting(false);
      if (isShown()) dialog.close();
      refresh();
    } catch (error) {
      if (order === sent) setWaiting(false);
      if (!isShown()) return tell(`${sent.title}: ${error.message}.`);
      problem.textContent = error.message;
      problem.hidden = false;
    }
  });
}
