// What both pages share: making elements, calling the server, and asking for its key.
// Addresses are relative, for a proxy's prefix.
"use strict";

const SLOW_SECONDS = 3;
const TIMEOUT_SECONDS = 60;

const byId = (id) => document.getElementById(id);
const element = (tag, className, ...children) => joined(tag, className, children);
const note = (text) => element("p", "note", text);
const card = (name, about, ...content) =>
  element("section", "card", element("h2", "", name, element("small", "", about)), ...content);
let key = "";

// From a list, which may be longer than the arguments of a call can be.
function joined(tag, className, children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) made.append(child);
  return made;
}

// The status and the text of a reply. It is a POST if it has a body.
async function send(route, body) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const waiting = new AbortController();
  const timer = setTimeout(() => waiting.abort(), 1000 * TIMEOUT_SECONDS);
  try {
    const method = body === undefined ? "GET" : "POST";
    const reply = await fetch(route, { method, headers, body, signal: waiting.signal });
    if (reply.status === 401) showKeyForm(true);
    return { status: reply.status, text: await reply.text() };
  } catch {
    const late = `The server gave no answer in ${TIMEOUT_SECONDS} seconds. Try again.`;
    throw new Error(waiting.signal.aborted ? late : "The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

// The JSON of a reply, or an error that says why there is none.
async function call(route, content) {
  const { status, text } = await send(route, JSON.stringify(content));
  if (status === 401) throw new Error(key ? "That is not the key." : "");
  const reply = await new Response(text).json().catch(() => null);
  if (status === 200 && reply) return reply;
  throw new Error(reply?.detail ?? `The server answered ${status}, with nothing that this page can read.`);
}

function showKeyForm(shown) {
  byId("unlock").hidden = !shown;
  document.querySelector("main").hidden = shown;
  if (shown) byId("key").focus();
}

// A form does one thing at a time, says that it is busy, and shows only its latest failure.
function onSubmit(form, action) {
  const [button, status, problem] = ["button", "[role=status]", "[role=alert]"].map((part) => form.querySelector(part));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    problem.textContent = "";
    status.textContent = "Asking…";
    const slow = setTimeout(() => (status.textContent = "The server is slow. Still waiting…"), 1000 * SLOW_SECONDS);
    await action().catch((error) => (problem.textContent = error.message));
    clearTimeout(slow);
    status.textContent = "";
    button.ariaDisabled = "false";
  });
}

// Opens the page with what a route gives: at once, after the key, or after a failure.
function start(route, show, other) {
  Object.assign(byId("other"), other);
  async function open() {
    byId("retry").hidden = true;
    byId("failure").textContent = "";
    try {
      const content = await call(route);
      showKeyForm(false);
      for (const stale of document.querySelectorAll("[role=alert]")) stale.textContent = "";
      show(content);
    } catch (error) {
      byId("failure").textContent = error.message;
      byId("retry").hidden = !byId("unlock").hidden;
    }
  }
  byId("retry").addEventListener("click", open);
  byId("unlock").addEventListener("submit", (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    if (/^[!-~]+$/.test(key)) open();
    else byId("failure").textContent = "That is not the key.";
  });
  open();
}
