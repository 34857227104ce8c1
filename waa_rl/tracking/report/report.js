"use strict";
// Whatever came from a task or a model is set as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const COLOURS = ["#0969da", "#e16f24", "#1a7f37", "#8250df", "#cf222e", "#0a7d86", "#9a6700", "#59636e"];
const colour = (series, number) => COLOURS[(series.colour ?? number) % COLOURS.length];

function add(parent, tag, className, text) {
  const child = parent.appendChild(document.createElement(tag));
  child.className = className;
  child.textContent = text ?? "";
  return child;
}

function draw(parent, tag, attributes) {
  const child = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return child;
}

function traces(series, number, axis) {
  const color = colour(series, number);
  const x = series.x[axis];
  const name = series.name.replace(/&/g, "&amp;").replace(/</g, "&lt;"); // plotly reads some tags in a label
  const sparse = x.length < 40;
  const line = { x, y: series.y, name };
  Object.assign(line, { mode: sparse ? "lines+markers" : "lines", line: { color, width: sparse ? 2 : 1.2 } });
  if (!series.low) return [line];
  const band = { x: [...x, ...[...x].reverse()], y: [...series.high, ...[...series.low].reverse()] };
  Object.assign(band, { mode: "none", fill: "toself", fillcolor: color + "26", hoverinfo: "skip" });
  return [band, line];
}

function figure(chart) {
  const frame = add(byId("charts"), "figure", "");
  const caption = add(frame, "figcaption", "", chart.title);
  chart.series.forEach((series, number) => {
    add(caption, "span", "key", series.name).style.borderColor = colour(series, number);
  });
  return add(frame, "div", "chart");
}

function plot() {
  const axis = byId("axis").selectedOptions[0];
  data.charts.forEach((chart, place) => {
    const holder = document.getElementsByClassName("chart")[place] ?? figure(chart);
    const layout = {
      font: { size: 11 },
      margin: { l: 44, r: 8, t: 6, b: 40 },
      xaxis: { title: { text: axis.textContent, standoff: 4 }, rangemode: "tozero" },
      yaxis: { rangemode: "tozero" },
      showlegend: false,
      hoverlabel: { namelength: -1 },
    };
    const lines = chart.series.flatMap((series, number) => traces(series, number, axis.value));
    Plotly.react(holder, lines, layout, { responsive: true, displayModeBar: false });
  });
}

function drawAction(svg, action, [width, height]) {
  const unit = Math.max(width, height) / 32;
  const ring = (cx, cy, r) => draw(svg, "circle", { class: "mark", cx, cy, r });
  const arrow = (x, y, toX, toY) => {
    const angle = Math.atan2(toY - y, toX - x);
    const barb = (turn) => `M${toX} ${toY}l${-unit * Math.cos(angle + turn)} ${-unit * Math.sin(angle + turn)}`;
    draw(svg, "path", { class: "mark", d: `M${x} ${y}L${toX} ${toY}${barb(0.5)}${barb(-0.5)}` });
  };
  for (const part of action.actions ?? [action]) {
    if (part.x !== undefined) ring(part.x, part.y, unit);
    if (part.type === "double_click" || part.type === "triple_click") ring(part.x, part.y, 1.7 * unit);
    if (part.type === "triple_click") ring(part.x, part.y, 2.4 * unit);
    if (part.type === "drag") arrow(part.x, part.y, part.end_x, part.end_y);
    if (part.type === "scroll") {
      const [dx, dy] = { up: [0, -1], down: [0, 1], left: [-1, 0], right: [1, 0] }[part.direction];
      arrow(part.x, part.y, part.x + 4 * unit * dx, part.y + 4 * unit * dy);
    }
  }
  if (action.type !== "click") {
    const size = { "font-size": 2 * unit, "stroke-width": unit / 2 };
    const label = draw(svg, "text", { class: "label", x: unit, y: height - unit, ...size });
    label.textContent = inWords(action);
  }
}

function inWords(action) {
  if (action.actions) return action.actions.map(inWords).join(", ");
  const detail = action.text ?? action.answer ?? action.keys?.join("+") ?? (action.seconds ? `${action.seconds} s` : "");
  return `${action.type.replace("_", " ")} ${detail}`.trim();
}

function showScreen(card, picture, action) {
  const [width, height] = picture.size;
  const svg = draw(card, "svg", { viewBox: `0 0 ${width} ${height}` });
  draw(svg, "image", { href: picture.data, width, height, preserveAspectRatio: "none" });
  if (action) drawAction(svg, action, picture.size);
  svg.addEventListener("click", () => card.classList.toggle("large"));
}

function showEpisode(card, episode, turnNumber) {
  const ended = turnNumber >= episode.turns.length;
  const turn = episode.turns[Math.min(turnNumber, episode.turns.length - 1)];
  card.replaceChildren();
  card.classList.toggle("ended", ended);
  const verdict = episode.fault ? `fault (${episode.fault}), no reward` : `reward ${+episode.reward.toFixed(3)}`;
  const head = add(card, "div", `verdict ${episode.reward >= 1 ? "good" : "bad"}`, verdict);
  if (!episode.fault) add(head, "span", "quiet", ` · ${episode.replayed ? "replayed" : episode.ending}`);
  add(card, "div", "instruction", episode.task.instruction);
  if (data.pictures[turn.screen]) showScreen(card, data.pictures[turn.screen], turn.action);
  add(card, "pre", "reply", turn.text);
  if (turn.problem) add(card, "div", "bad", `invalid: ${turn.problem}`);
  if (turn.advantage != null) {
    add(card, "div", "advantage", `advantage ${turn.advantage > 0 ? "+" : ""}${turn.advantage.toFixed(2)}`);
  }
  if (ended && !episode.fault) add(card, "div", "quiet", `ended at turn ${episode.turns.length}`);
}

function viewer() {
  let turn = 0;
  const step = (by) => {
    const { episodes } = data.groups[byId("group").selectedIndex];
    const longest = Math.max(...episodes.map((episode) => episode.turns.length));
    turn = Math.max(0, Math.min(longest - 1, turn + by));
    byId("turn").textContent = `turn ${turn + 1} of ${longest}`;
    episodes.forEach((episode, place) => {
      showEpisode(byId("episodes").children[place] ?? add(byId("episodes"), "div", "episode"), episode, turn);
    });
  };
  const choose = () => {
    byId("episodes").replaceChildren();
    step(-Infinity);
  };
  for (const { step: at, split, episodes } of data.groups) {
    const scored = episodes.filter((episode) => !episode.fault && !episode.replayed);
    const won = scored.filter((episode) => episode.reward >= 1).length;
    const what = split === "eval" ? "evaluation" : episodes[0].task.id;
    add(byId("group"), "option", "", `${data.unit} ${at} · ${what} · ${won} of ${scored.length} succeeded`);
  }
  const wide = Object.values(data.pictures).some((picture) => picture?.size[0] > 400);
  byId("episodes").style.setProperty("--card", wide ? "300px" : "150px");
  byId("group").addEventListener("change", choose);
  byId("back").addEventListener("click", () => step(-1));
  byId("next").addEventListener("click", () => step(1));
  document.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey) {
      event.preventDefault();
      step(by);
    }
  });
  byId("group").selectedIndex = Math.max(0, data.groups.findIndex((group) => group.split === "train"));
  choose();
}

function preview(episode) {
  const section = add(byId("recordings"), "section", "recording");
  add(section, "h2", "", episode.instruction);
  add(section, "p", "quiet", episode.place);
  const steps = add(section, "div", "steps");
  episode.turns.forEach((turn, number) => {
    const card = add(steps, "div", "episode");
    add(card, "div", turn.problem ? "verdict bad" : "verdict", `${number + 1}${turn.problem && `. Not taught: ${turn.problem}`}`);
    showScreen(card, turn.picture, turn.action);
    add(card, "pre", "reply", turn.text);
  });
}

data.recordings?.forEach(preview);
if (data.groups?.length) viewer();
if (data.charts.length) {
  byId("axis").addEventListener("change", plot);
  plot();
}
