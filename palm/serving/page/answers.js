// Drawing one head's answer. A view is chosen by the answer's fields, so a plug-in gets those that
// fit it. Text only ever becomes a text node or an attribute's value.

const MOST_LABELS = 5;
const MOST_BARS = 200;
const MOST_WORDS_IN_A_TREE = 200;
const SMALLEST_TREE_SCALE = 0.75;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const isNumber = (value) => typeof value === "number";
const rounded = (value) => String(Number(value.toPrecision(6)));
const isolated = (text) => element("bdi", "", text);
const verdict = (...content) => element("p", "verdict", ...content);
const kind = (label) => element("bdi", "kind", label);

// By the share of its words, since an Arabic sentence may well begin with a Latin name.
function directionOf(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return words.filter((word) => RIGHT_TO_LEFT.test(word)).length > 0.4 * words.length ? "rtl" : "ltr";
}

function directed(made, text) {
  made.dir = directionOf(text);
  return made;
}

// A box of bounded size that says when it holds more than it shows, and opens at its first mark,
// or at the words under a tree.
function scrolling(content) {
  const box = element("div", "scroll", content);
  const cue = element("p", "note cue", "Scroll to see the rest.");
  box.dir = content.getAttribute("dir") ?? "ltr";
  new ResizeObserver(() => {
    cue.hidden = box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight;
    const wanted = content.matches(".tree") ? box.scrollHeight : box.querySelector("mark")?.offsetTop;
    box.scrollTop ||= (wanted ?? 0) - box.clientHeight / 3;
  }).observe(box);
  return element("div", "", box, cue);
}

function barList(items, draw) {
  const rest = items.length > MOST_BARS ? note(`The JSON has ${items.length - MOST_BARS} more.`) : "";
  return scrolling(element("div", "", ...items.slice(0, MOST_BARS).map(draw), rest));
}

function bar(name, score, className = "") {
  const fill = element("div", "fill");
  fill.style.width = `${100 * Math.min(Math.max(score, 0), 1)}%`;
  const figure = element("output", "", score.toFixed(3));
  const parts = [element("span", "name", ...name), element("div", "track", fill), figure];
  return element("div", `bar ${className}`, ...parts);
}

// Spans nest where they can. One that crosses another goes onto a further copy of the text.
function marked(text, spans, toneOf) {
  const crosses = (early, late) => late.start < early.end && early.end < late.end;
  const layers = [[]];
  for (const span of [...spans].sort((a, b) => a.start - b.start || b.end - a.end)) {
    const free = layers.find((layer) => !layer.some((other) => crosses(other, span)));
    if (free) free.push(span);
    else layers.push([span]);
  }
  // Offsets count code points, and a string's own indices count UTF-16 units.
  const characters = Array.from(text);
  return layers.map((waiting) => {
    const fill = (parent, at, end) => {
      while (waiting.length && waiting[0].start < end) {
        const span = waiting.shift();
        const mark = directed(element("mark", toneOf(span.label)), characters.slice(span.start, span.end).join(""));
        if (span.label !== undefined) mark.dataset.label = span.label;
        const placed = element("span", mark.dir, fill(mark, span.start, span.end));
        parent.append(characters.slice(at, span.start).join(""), placed);
        at = span.end;
      }
      parent.append(characters.slice(at, end).join(""));
      return parent;
    };
    return scrolling(fill(directed(element("p", "marked"), text), 0, characters.length));
  });
}

// Of a pair, the text that a span's offsets count in. A passage comes second.
function textOf(span, texts) {
  const holds = (text) => Array.from(text).slice(span.start, span.end).join("") === span.text;
  return texts.findLast(holds) ?? texts[0];
}

function labelsView(answer) {
  const given = answer.labels ?? [answer.label];
  const listed = answer.scores ? Object.entries(answer.scores) : answer.top?.map((one) => [one.label, one.score]);
  const ranked = (listed ?? (isNumber(answer.score) ? [[answer.label, answer.score]] : []))
    .sort((a, b) => b[1] - a[1])
    .filter(([label], place) => place < MOST_LABELS || given.includes(label));
  const headline = answer.abstain
    ? element("p", "verdict abstains", "Abstains", element("small", "", `its best guess is ${answer.label}`))
    : verdict(...(given.length ? given.flatMap((label) => [", ", isolated(label)]).slice(1) : ["No label"]));
  const isGiven = (label) => given.includes(label) && !answer.abstain;
  return [headline, barList(ranked, ([label, score]) => bar([label], score, isGiven(label) ? "" : "muted"))];
}

function entitiesView({ spans, relations = [], tokens, tags }, texts, toneOf) {
  if (!spans.length) {
    const plain = tags?.some((tag) => tag !== "O");
    return plain ? [wordsView(tokens, tags, toneOf)] : [...marked(texts[0], [], toneOf), note("No entities.")];
  }
  const entity = (span) => bar([isolated(span.text), kind(span.label)], span.score, toneOf(span.label));
  const link = ({ head, tail, label, score }) =>
    bar([isolated(spans[head].text), element("span", "kind", isolated(label), " →"), isolated(spans[tail].text)], score, "link");
  return [
    ...marked(textOf(spans[0], texts), spans, toneOf),
    barList(spans.filter((span) => isNumber(span.score)), entity),
    ...(relations.length ? [note("Relations"), barList(relations, link)] : []),
  ];
}

function wordsView(tokens, tags, toneOf) {
  const words = tokens.map((token, at) => element("span", toneOf(tags[at]), isolated(token), kind(tags[at])));
  return scrolling(directed(joined("div", "words", words), tokens.join(" ")));
}

function treeView({ tokens, heads, relations }, texts, toneOf) {
  if (tokens.length > MOST_WORDS_IN_A_TREE) return [note(`${tokens.length} words are too many to draw. The JSON has the tree.`)];
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `15px ${getComputedStyle(document.body).fontFamily}`;
  let width = 0;
  const fromStart = tokens.map((token, at) => {
    const own = Math.max(ruler.measureText(token).width, ruler.measureText(relations[at]).width + 12) + 22;
    width += own;
    return width - own / 2;
  });
  const dir = directionOf(tokens.join(" "));
  const centres = fromStart.map((centre) => (dir === "rtl" ? width - centre : centre));
  // Each arc rises one level above the shorter ones under it.
  const levels = tokens.map(() => 0);
  const arcs = heads
    .map((head, word) => ({ word, head: head - 1 }))
    .filter((arc) => arc.head >= 0)
    .sort((a, b) => Math.abs(a.word - a.head) - Math.abs(b.word - b.head));
  for (const arc of arcs) {
    const under = [Math.min(arc.word, arc.head), Math.max(arc.word, arc.head)];
    arc.level = 1 + Math.max(...levels.slice(...under));
    levels.fill(arc.level, ...under);
  }
  const step = 24;
  const floor = step * (Math.max(0, ...levels) + 1) + 10;
  const arrow = (word, path, x, y) =>
    shape("g", { class: toneOf(relations[word]) },
      shape("path", { class: "arc", d: path }),
      shape("path", { class: "tip", d: `M${centres[word]} ${floor + 2} l-4 -7 h8 z` }),
      shape("text", { class: "relation", x, y: y + 4 }, relations[word]));
  const drawn = arcs.map(({ word, head, level }) => {
    const way = Math.sign(centres[word] - centres[head]);
    const [from, to, top] = [centres[head] + 7 * way, centres[word], floor - step * level];
    const over = `V${top + 8} q0 -8 ${8 * way} -8 H${to - 8 * way} q${8 * way} 0 ${8 * way} 8`;
    return arrow(word, `M${from} ${floor} ${over} V${floor}`, (from + to) / 2, top);
  });
  const roots = heads.flatMap((head, word) => (head ? [] : arrow(word, `M${centres[word]} 16 V${floor}`, centres[word], 8)));
  const words = tokens.map((token, at) => shape("text", { class: "word", x: centres[at], y: floor + 20, direction: dir }, token));
  const tree = shape("svg", { class: "tree", dir, viewBox: `0 0 ${width} ${floor + 30}` });
  for (const part of [...roots, ...drawn, ...words]) tree.append(part);
  // It shrinks to fit for as long as it stays legible.
  tree.style.width = `clamp(${SMALLEST_TREE_SCALE * width}px, 100%, ${width}px)`;
  return [scrolling(tree)];
}

function passageView(answer, texts, toneOf) {
  const best = barList(answer.n_best, (one, at) => bar([isolated(one.text)], one.score, at || !answer.text ? "muted" : ""));
  if (answer.text) return [verdict(isolated(answer.text)), best, ...marked(textOf(answer, texts), [answer], toneOf)];
  return [element("p", "verdict abstains", "Abstains"), bar(["no answer"], answer.score), best];
}

function fillsView({ fills }, texts, toneOf) {
  if (!fills.length) return [note("Put the model's mask token, such as [MASK] or <mask>, in the text.")];
  const spans = fills.map(({ start, end, candidates }) => ({ start, end, label: candidates[0].token }));
  const choices = barList(fills, ({ candidates }, at) =>
    element("div", toneOf(spans[at].label), ...candidates.map((one, rank) => bar([one.token], one.score, rank ? "muted" : ""))),
  );
  return [...marked(texts[0], spans, toneOf), choices];
}

function vectorView({ vector, pair_vector, similarity }) {
  const strip = (values) => {
    const largest = Math.max(...values.map(Math.abs)) || 1;
    const d = values.map((value, at) => `M${at} 0 v${-value / largest} h0.8 V0 z`).join("");
    const box = { class: "vector", viewBox: `0 -1 ${values.length} 2`, preserveAspectRatio: "none" };
    return shape("svg", box, shape("path", { class: "tip", d }));
  };
  const strips = [vector, pair_vector].filter(Boolean).map(strip);
  const alike = isNumber(similarity) ? [bar(["similarity"], similarity)] : [];
  return [...alike, ...strips, note(`${vector.length} dimensions`)];
}

function fieldsView(fields) {
  const isScore = ([name, value]) => name.endsWith("score") && isNumber(value) && value >= 0 && value <= 1;
  const shown = (value) => (typeof value === "string" ? value : isNumber(value) ? rounded(value) : JSON.stringify(value));
  const others = fields.filter((field) => !isScore(field));
  const listed = others.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", shown(value))]);
  const bars = fields.filter(isScore).map(([name, value]) => bar([name], value));
  return others.length ? [...bars, scrolling(element("dl", "", ...listed))] : bars;
}

// The fields that choose a view, the view, and the further fields that it shows.
const VIEWS = [
  [["spans"], entitiesView, ["relations", "tokens", "tags"]],
  [["tokens", "heads", "relations"], treeView, []],
  [["text", "n_best"], passageView, ["start", "end", "score"]],
  [["fills"], fillsView, []],
  [["vector"], vectorView, ["pair_vector", "similarity"]],
  [["labels"], labelsView, ["scores", "top"]],
  [["label"], labelsView, ["score", "scores", "top", "abstain"]],
  [["value"], ({ value }) => [verdict(rounded(value))], []],
];

function answerView(answer, texts) {
  const seen = new Map();
  const toneOf = (label) => `c${seen.get(label) ?? seen.set(label, seen.size % 8).get(label)}`;
  const source = element("pre");
  const details = element("details", "", element("summary", "", "JSON"), source);
  details.addEventListener("toggle", () => (source.textContent ||= JSON.stringify(answer, null, 2)));
  const fields = Object.entries(answer);
  for (const [needed, view, further] of VIEWS) {
    if (!needed.every((name) => name in answer)) continue;
    const rest = fields.filter(([name]) => ![...needed, ...further].includes(name));
    try {
      return [...view(answer, texts, toneOf), ...fieldsView(rest), details];
    } catch {
      // A plug-in means something else by these names.
    }
  }
  return [...fieldsView(fields), details];
}
