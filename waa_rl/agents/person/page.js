"use strict";
// Whatever came from a task is set as text, never as markup.
const byId = (id) => document.getElementById(id);
const [screen, keys] = [byId("screen"), byId("keys")];
const token = new URLSearchParams(location.search).get("token");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ token, ...query })}`;
const STATUS = {
  starting: "Setting up the next task…",
  ready: "Your turn. Click the screen to type on it.",
  working: "The desktop is working…",
  over: "The run is over. You can close this page.",
};
const DRAG_PIXELS = 5; // of this page; a hand shakes by less
const PIXELS_PER_NOTCH = 100;
let state = { version: -1 };
let sending = Promise.resolve();

function add(parent, tag, className, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function inWords(action) {
  if (action.actions) return action.actions.map(inWords).join(", ");
  const place = action.x === undefined ? "" : `at ${action.x}, ${action.y}`;
  const end = action.type === "drag" ? `to ${action.end_x}, ${action.end_y}` : "";
  const detail = action.text ?? action.answer ?? action.keys?.join("+") ?? action.direction;
  return [action.type.replace("_", " "), detail, place, end].filter(Boolean).join(" ");
}

function show() {
  document.body.className = state.phase;
  byId("status").textContent = STATUS[state.phase];
  byId("instruction").textContent = state.instruction;
  if (state.screen && screen.dataset.digest !== state.screen.digest) {
    screen.dataset.digest = state.screen.digest;
    screen.style.setProperty("--shape", state.screen.size[0] / state.screen.size[1]);
    screen.src = address("screen", { digest: state.screen.digest });
  }
  byId("steps").replaceChildren();
  for (const step of state.steps) {
    const words = step.action ? inWords(step.action) : `not done: ${step.problem}`;
    const item = add(byId("steps"), "li", step.waiting ? "waiting" : step.action ? "" : "bad", words);
    if (step.note) add(item, "span", "note", step.note);
  }
  byId("count").textContent = `Scores (${state.successes} solved)`;
  byId("results").replaceChildren();
  for (const result of state.results.toReversed()) {
    const cut = result.ending === "max_steps" ? ", at the step limit" : "";
    const score = result.fault ? `No score (${result.fault})` : `Score ${+result.reward.toFixed(3)}${cut}`;
    add(byId("results"), "li", result.reward >= 1 ? "good" : "bad", `${score}: ${result.instruction}`);
  }
}

async function follow() {
  while (state.phase !== "over") {
    try {
      state = await (await fetch(address("state", { after: state.version }))).json();
      show();
    } catch {
      byId("status").textContent = "The command does not answer. If it was started again, open its new address.";
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

// One after another, so that keys arrive in their order.
function send(message) {
  const body = JSON.stringify({ episode: state.episode, ...message });
  sending = sending
    .then(() => fetch(address("input"), { method: "POST", body, keepalive: true }))
    .then(async (reply) => (byId("problem").textContent = reply.ok ? "" : `Not done: ${await reply.text()}.`))
    .catch(() => (byId("problem").textContent = "Not done: the command does not answer."));
}

function take(id) {
  const text = byId(id).value;
  byId(id).value = "";
  sessionStorage.removeItem(id);
  return text;
}

function act(message) {
  send({ held: [], ...message, note: take("note") });
  keys.focus();
}

function held(event) {
  const down = { ctrl: event.ctrlKey, alt: event.altKey, shift: event.shiftKey, win: event.metaKey };
  return Object.keys(down).filter((name) => down[name]);
}

// In the desktop's own pixels, however the page has scaled its screen.
function point(event) {
  const box = screen.getBoundingClientRect();
  const [width, height] = state.screen.size;
  const within = (share, length) => Math.max(0, Math.min(length - 1, Math.floor(share * length)));
  const x = within((event.clientX - box.left) / box.width, width);
  return { x, y: within((event.clientY - box.top) / box.height, height) };
}

let pressed = null;
screen.addEventListener("mousedown", (event) => {
  event.preventDefault();
  keys.focus();
  pressed = state.screen && event;
});
window.addEventListener("mouseup", (event) => {
  if (!pressed) return;
  const start = pressed;
  pressed = null;
  const moved = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > DRAG_PIXELS;
  const end = point(event);
  const click = ["click", "middle_click", "right_click"][start.button];
  const how = moved && start.button === 0 ? { type: "drag", end_x: end.x, end_y: end.y } : { type: click };
  if (click) act({ action: { ...point(start), ...how }, held: held(start), repeats: start.detail > 1 });
});
screen.addEventListener("contextmenu", (event) => event.preventDefault());

let turned = { direction: "", notches: 0 }; // a touchpad sends small parts of a notch
function wheel(event) {
  event.preventDefault();
  const across = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  const delta = across ? event.deltaX : event.deltaY;
  const direction = (across ? ["left", "right"] : ["up", "down"])[+(delta > 0)];
  const more = Math.abs(delta) / (event.deltaMode ? 3 : PIXELS_PER_NOTCH);
  const sum = more + (direction === turned.direction ? turned.notches : 0);
  const notches = Math.min(Math.round(sum), 100);
  turned = { direction, notches: more < 0.5 ? sum - notches : 0 };
  if (notches > 0) act({ action: { type: "scroll", ...point(event), direction, notches }, held: held(event) });
}
screen.addEventListener("wheel", wheel, { passive: false });

// Text arrives as input, so that dead keys, AltGr and input methods work. Every other key is a chord.
keys.addEventListener("keydown", (event) => {
  const silent = ["Control", "Alt", "AltGraph", "Shift", "Meta", "CapsLock", "Dead", "Process", "Unidentified"];
  if (event.isComposing || silent.includes(event.key)) return;
  const plain = event.getModifierState("AltGraph") || !(event.ctrlKey || event.altKey || event.metaKey);
  if (plain && [...event.key].length === 1) return;
  event.preventDefault();
  act({ action: { type: "key", keys: [...held(event), event.key] } });
});
function typed(event) {
  const text = event.isComposing ? "" : take("keys");
  if (text) act({ action: { type: "type", text } });
}
keys.addEventListener("input", typed);
keys.addEventListener("compositionend", typed);

for (const id of ["note", "answer", "chord"]) {
  byId(id).value = sessionStorage.getItem(id) ?? "";
  byId(id).addEventListener("input", () => sessionStorage.setItem(id, byId(id).value));
}
byId("note").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  keys.focus();
});
byId("chords").addEventListener("submit", (event) => {
  event.preventDefault();
  act({ chord: take("chord") });
});
byId("finish").addEventListener("click", () => act({ action: { type: "done", answer: take("answer") } }));
byId("wait").addEventListener("click", () => act({ action: { type: "wait" } }));
byId("give-up").addEventListener("click", () => act({ action: { type: "fail" } }));
for (const command of ["discard", "stop"]) byId(command).addEventListener("click", () => send({ command }));
keys.focus();
follow();
