// The forms, and the requests that they make. Addresses are relative, for a proxy's prefix.

const byId = (id) => document.getElementById(id);
let key = "";
let latest = 0;

async function call(route, body) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const reply = await fetch(route, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (reply.status === 401) {
    showForm("unlock", "key");
    throw new Error(key ? "That is not the key." : "");
  }
  if (reply.ok) return reply.json();
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${reply.status}.`);
}

function showForm(form, field) {
  if (!byId(form).hidden) return;
  for (const one of document.forms) one.hidden = one.id !== form;
  byId(field).focus();
}

// Asked anew for each text, since the server may have swapped its model.
async function readModel() {
  const model = await call("model");
  const all = Object.entries(model.tasks).map(([name, task]) => ({
    ...task,
    name,
    texts: [...task.columns, ...task.optional_columns],
    heads: Object.entries(model.heads).filter(([, head]) => head.task === name),
  }));
  const main = all.filter((task) => !task.auxiliary);
  const tasks = main.length ? main : all;
  const columnsAt = (place) => [...new Set(tasks.flatMap((task) => task.texts[place] ?? []))];
  byId("first-columns").textContent = columnsAt(0).filter((name) => name !== "text").join(", ");
  byId("second-columns").textContent = columnsAt(1).join(", ");
  byId("pair").hidden = !columnsAt(1).length;
  const checksum = model.checksum ? `model ${model.checksum.slice(0, 12)} · ` : "";
  byId("about").textContent = `${checksum}version ${model.version}`;
  showForm("ask", "first");
  return tasks;
}

// A request for each task, as one task's first column may be another's second.
async function cardsOf(task, typed) {
  const card = (name, about, ...content) =>
    element("section", "card", element("h2", "", name, element("small", "", about)), ...content);
  const each = (content) => task.heads.map(([name, head]) => card(name, head.type, ...content(name)));
  if (typed.length < task.columns.length) return each(() => [note("It needs a second text.")]);
  const texts = typed.slice(0, task.texts.length);
  const row = Object.fromEntries(texts.map((text, place) => [task.texts[place], text]));
  const ranked = task.heads.some(([, head]) => head.ranks) ? { top_k: MOST_LABELS } : {};
  try {
    const { predictions, warnings = [] } = await call("predict", { inputs: [row], task: task.name, ...ranked });
    return each((name) => [...warnings.map(note), ...answerView(predictions[0][name], texts)]);
  } catch (error) {
    return each(() => [element("p", "problem", error.message)]);
  }
}

async function ask() {
  const turn = ++latest;
  const [first, second] = [byId("first").value, byId("second").value];
  byId("answers").setAttribute("aria-busy", "true");
  let cards = [];
  try {
    const tasks = await readModel();
    cards = await Promise.all(tasks.map((task) => cardsOf(task, second ? [first, second] : [first])));
  } finally {
    // A slow answer must not replace a later one.
    if (turn === latest) {
      byId("answers").replaceChildren(...cards.flat());
      byId("answers").setAttribute("aria-busy", "false");
    }
  }
}

async function unlock() {
  key = byId("key").value.trim();
  if (!/^[!-~]+$/.test(key)) throw new Error("That is not the key.");
  await readModel();
}

function attempt(action) {
  byId("problem").textContent = "";
  action().catch((error) => (byId("problem").textContent = error.message));
}

for (const [form, action] of [["ask", ask], ["unlock", unlock]]) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(action);
  });
}
byId("ask").addEventListener("keydown", (event) => {
  // Enter also picks a candidate in an input method, where Safari gives only the code 229.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});
attempt(readModel);
