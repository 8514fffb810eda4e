// The form that asks the model, and a card for each head that answers.

const isBlank = (text) => /^[\s\p{Cf}]*$/u.test(text);
const textsOf = (task) => [...task.columns, ...task.optional_columns];

function showModel(model) {
  const all = Object.values(model.tasks);
  const main = all.filter((task) => !task.auxiliary);
  const columnsAt = (place) => [...new Set((main.length ? main : all).flatMap((task) => textsOf(task)[place] ?? []))];
  byId("first-columns").textContent = columnsAt(0).filter((name) => name !== "text").join(", ");
  byId("second-columns").textContent = columnsAt(1).join(", ");
  byId("pair").hidden = !columnsAt(1).length;
  const checksum = model.checksum ? `model ${model.checksum.slice(0, 12)} · ` : "";
  byId("about").textContent = `${checksum}version ${model.version}`;
}

function headCard({ name, answer, warnings, error }, model, texts) {
  const { type, task } = model.heads[name];
  const read = texts.slice(0, textsOf(model.tasks[task]).length);
  const said = warnings.map((text) => element("p", "warning", text));
  if (error) said.push(element("p", "problem", error));
  return card(name, type, ...said, ...(answer ? answerView(answer, read) : []));
}

async function ask() {
  const [first, second] = [byId("first").value, byId("second").value];
  let [cards, links] = [[], []];
  byId("answers").ariaBusy = "true";
  try {
    if (isBlank(first)) throw new Error("Type a text first.");
    const texts = isBlank(second) ? [first] : [first, second];
    // The model comes with each reply, since the server may have swapped it.
    const { model, heads } = await call("try", { texts });
    showModel(model);
    cards = heads.map((head, at) => Object.assign(headCard(head, model, texts), { id: `head-${at}` }));
    links = heads.map(({ name }, at) => Object.assign(element("a", "", name), { href: `#head-${at}` }));
  } finally {
    byId("heads").replaceChildren(...(links.length > 1 ? links : []));
    byId("answers").replaceChildren(...cards);
    byId("answers").ariaBusy = "false";
  }
}

onSubmit(byId("ask"), ask);
byId("ask").addEventListener("input", ({ target }) => directed(target, target.value));
byId("ask").addEventListener("keydown", (event) => {
  // Enter also picks a candidate in an input method, where Safari gives only the code 229.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});
start(
  "model",
  (model) => {
    showModel(model);
    byId("first").focus();
  },
  { href: "docs", textContent: "HTTP reference" },
);
