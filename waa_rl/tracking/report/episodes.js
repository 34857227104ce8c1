// Episodes, a turn at a time, with each action drawn on its screenshot.
const MOST_CARDS = 24;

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
  const button = add(card, "button", "shot");
  button.ariaLabel = `Enlarge the screenshot${action ? ` of: ${inWords(action)}` : ""}`;
  button.ariaPressed = card.classList.contains("large");
  const svg = draw(button, "svg", { viewBox: `0 0 ${width} ${height}` });
  draw(svg, "image", { href: picture.data, width, height, preserveAspectRatio: "none" });
  if (action) drawAction(svg, action, picture.size);
  button.addEventListener("click", () => {
    button.ariaPressed = card.classList.toggle("large");
    button.scrollIntoView({ block: "nearest" });
  });
}

function outcomeOf(episode) {
  if (episode.fault) return "fault";
  return episode.reward === null ? "not scored" : episode.reward >= 1 ? "success" : "failure";
}

function showEpisode(card, name, title, turnNumber) {
  const episode = data.episodes[name];
  const ended = turnNumber >= episode.turns.length;
  const turn = episode.turns[Math.min(turnNumber, episode.turns.length - 1)] ?? {};
  const last = (ended || !episode.turns.length) && data.pictures[episode.screen];
  const focused = card.contains(document.activeElement) && document.activeElement.tagName;
  const promptOpen = card.querySelector("details")?.open;
  card.replaceChildren();
  card.classList.toggle("faded", ended && !last);
  if (title) add(card, "h3", "", title);
  const scored = episode.reward === null ? "not scored" : `reward ${+episode.reward.toFixed(3)}`;
  const verdict = episode.fault ? `fault (${episode.fault}), no reward` : scored;
  const head = add(card, "div", `verdict ${episode.reward >= 1 ? "good" : "bad"}`, verdict);
  if (!episode.fault) add(head, "span", "quiet", ` · ${episode.replayed ? "replayed" : episode.ending}`);
  add(card, "div", "instruction", episode.task.instruction);
  if (episode.note) add(card, "div", "why bad", `Why: ${episode.note}`);
  if (last) showScreen(card, last);
  else if (data.pictures[turn.screen]) showScreen(card, data.pictures[turn.screen], turn.action);
  if (last) add(card, "div", "last", `The last screen${episode.reward === null ? "" : ", on which it was scored"}.`);
  add(card, "pre", "reply", turn.text);
  if (turn.problem) add(card, "div", "bad", `invalid: ${turn.problem}`);
  if (turn.advantage != null) {
    add(card, "div", "advantage", `advantage ${turn.advantage > 0 ? "+" : ""}${turn.advantage.toFixed(2)}`);
  }
  if (ended && !episode.fault) add(card, "div", "quiet", `ended at turn ${episode.turns.length}`);
  if (turn.prompt?.length) {
    const details = add(card, "details", "");
    details.open = promptOpen;
    add(details, "summary", "", "Prompt");
    add(details, "pre", "prompt", turn.prompt.map((line) => data.lines[line]).join("\n")).tabIndex = 0;
  }
  const link = add(card, "a", "link", `Link (${episode.task.id}, ${data.unit ?? "step"} ${episode.step})`);
  link.href = `#${encodeURIComponent(name)}`;
  if (focused) card.querySelector(focused)?.focus({ preventScroll: true });
}

function describe(group) {
  const episodes = group.episodes.map((name) => data.episodes[name]);
  if (group.titles) return `${episodes[0].task.id} · ${group.titles.join(" beside ").toLowerCase()}`;
  if (group.split === "act") return `${group.step} · ${episodes[0].task.instruction}`;
  const scored = episodes.filter((episode) => !episode.fault && !episode.replayed);
  const won = scored.filter((episode) => episode.reward >= 1).length;
  const what = group.split === "eval" ? "evaluation" : episodes[0].task.id;
  return `${data.unit} ${group.step} · ${what} · ${won} of ${scored.length} succeeded`;
}

// The episodes that pass the filters, in pages. Null if no filter is set.
function filtered() {
  const [task, outcome, invalid] = [byId("task").value, byId("outcome").value, byId("invalid").checked];
  if (!task && !outcome && !invalid) return null;
  const names = Object.keys(data.episodes).filter((name) => {
    const episode = data.episodes[name];
    if ((task && episode.task.id !== task) || (outcome && outcomeOf(episode) !== outcome)) return false;
    return !invalid || episode.turns.some((turn) => turn.problem);
  });
  const pages = [];
  for (let start = 0; start < names.length; start += MOST_CARDS) {
    const episodes = names.slice(start, start + MOST_CARDS);
    pages.push({ episodes, label: `${start + 1} to ${start + episodes.length} of ${names.length} that match` });
  }
  return pages.length ? pages : [{ episodes: [], label: "No episode matches" }];
}

function viewer() {
  let turn = 0;
  let offered = [];
  const step = (by) => {
    const { episodes, titles } = offered[byId("group").selectedIndex];
    const longest = Math.max(0, ...episodes.map((name) => data.episodes[name].turns.length));
    const hasLast = episodes.some((name) => data.episodes[name].screen);
    turn = Math.max(0, Math.min(longest - !hasLast, turn + by));
    byId("turn").textContent = turn < longest ? `turn ${turn + 1} of ${longest}` : hasLast ? "last screen" : "";
    byId("episodes").classList.toggle("few", episodes.length <= 2);
    episodes.forEach((name, place) => {
      const card = byId("episodes").children[place] ?? add(byId("episodes"), "div", "episode");
      showEpisode(card, name, titles?.[place], turn);
    });
  };
  const choose = () => {
    byId("episodes").replaceChildren();
    step(-Infinity);
  };
  const offer = (groups, chosen) => {
    offered = groups;
    byId("group").replaceChildren();
    for (const group of groups) add(byId("group"), "option", "", group.label ?? describe(group));
    byId("group").selectedIndex = Math.max(0, groups.findLastIndex((group) => group === chosen));
    choose();
  };
  const usual = () => data.groups.find((group) => group.split === "train") ?? data.groups.findLast((group) => group.split === "act");
  const filter = () => offer(filtered() ?? data.groups, usual());
  const follow = () => {
    const name = decodeURIComponent(location.hash.slice(1));
    const alone = Object.hasOwn(data.episodes, name) && { episodes: [name], label: name };
    const group = alone || data.groups.find((group) => group.name === name);
    if (!group) return;
    byId("task").value = byId("outcome").value = "";
    byId("invalid").checked = false;
    offer(alone ? [alone, ...data.groups] : data.groups, group);
    byId("viewer").focus();
    byId("viewer").scrollIntoView();
  };
  for (const task of new Set(Object.values(data.episodes).map((episode) => episode.task.id).sort())) {
    add(byId("task"), "option", "", task).value = task;
  }
  const wide = Object.values(data.pictures).some((picture) => picture?.size[0] > 400);
  byId("episodes").style.setProperty("--card", wide ? "300px" : "150px");
  for (const id of ["task", "outcome", "invalid"]) byId(id).addEventListener("change", filter);
  byId("group").addEventListener("change", choose);
  byId("back").addEventListener("click", () => step(-1));
  byId("next").addEventListener("click", () => step(1));
  document.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.target.closest(".scroll")) {
      event.preventDefault();
      step(by);
    }
  });
  window.addEventListener("hashchange", follow);
  // A link to where the page already is changes no hash.
  document.addEventListener("click", (event) => event.target.hash === location.hash && follow());
  filter();
  follow();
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
