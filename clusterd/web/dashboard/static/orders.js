// The dialog behind every button that changes something.
import { recall, remember } from "./storage.js";

const dialog = document.getElementById("order");
const problem = document.getElementById("order-error");
const send = document.getElementById("order-send");
const toast = document.getElementById("toast");
let order, fading;

function open(button) {
  const form = dialog.querySelector("form");
  order = { name: button.dataset.order, fields: JSON.parse(button.dataset.fields) };
  form.reset();
  form.who.value = recall("localStorage", "who");
  if (form.token) form.token.value = recall("sessionStorage", "token");
  for (const part of form.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(order.name);
  }
  document.getElementById("order-title").textContent = button.dataset.title;
  send.textContent = button.textContent;
  problem.hidden = true;
  dialog.showModal();
}

async function post(form) {
  const body = { ...order.fields, who: form.who.value, reason: form.reason.value };
  if (form.seconds.value) body.seconds = Number(form.seconds.value);
  if (form.evict.checked) body.evict = true;
  const headers = { "Content-Type": "application/json" };
  // As UTF-8: `fetch` sends nothing at all if a header holds a curly quote.
  const token = new TextEncoder().encode(form.token?.value.trim());
  if (form.token) headers.Authorization = `Bearer ${String.fromCharCode(...token)}`;
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  const answer = await fetch(`/api/v1/${order.name}`, request).then(
    (response) => response.json(),
    () => ({ error: { message: "the server did not answer; see the journal before trying again" } }),
  );
  if (answer.error) throw new Error(answer.error.message);
  remember("localStorage", "who", form.who.value);
  if (form.token) remember("sessionStorage", "token", form.token.value);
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
  document.getElementById("order-cancel").addEventListener("click", () => dialog.close());
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    send.disabled = true;
    try {
      toast.textContent = await post(event.target);
      clearTimeout(fading);
      fading = setTimeout(() => (toast.textContent = ""), 6000);
      dialog.close();
      refresh();
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
    }
    send.disabled = false;
  });
}
