// What the person does: on the desktop, and on the page's own controls.
const DRAG_PIXELS = 5; // of this page; a hand shakes by less
const PIXELS_PER_NOTCH = 100;
const DOUBLE_CLICK_MS = 400;
const FIELDS = ["note", "answer", "chord"];

// The fields belong to one try

function setField(id, text) {
  byId(id).value = saved.drafts[id] = text;
  save();
}

function take(id) {
  const text = byId(id).value;
  setField(id, "");
  return text;
}

function beginTry() {
  saved.episode = state.episode;
  FIELDS.forEach(take);
  clearOldProblem();
}

function act(message, holdMs = 0) {
  clearOldProblem();
  send({ held: [], ...message, note: take("note") }, holdMs);
  wake();
}

// What the person wrote for a refused action goes back to its field.
function refused(message, why) {
  showProblem(`Not done: ${why}.`);
  if (message.episode !== saved.episode) return;
  const written = { note: message.note, chord: message.chord, answer: message.action?.answer };
  for (const id of FIELDS) {
    if (written[id]) setField(id, `${written[id]} ${byId(id).value}`.trim());
  }
}

// The focus

let away = false; // The person has been in another window, and has not acted here since.

// Otherwise a click on the screen only brings the focus back.
function clicksAct() {
  const hasNote = document.activeElement === byId("note") && byId("note").value.trim() !== "";
  return !away && (document.activeElement === keys || hasNote);
}

function wake() {
  away = false;
  keys.focus();
  show();
}

window.addEventListener("blur", () => {
  away = true;
  show();
});
document.addEventListener("focusout", () => setTimeout(show));
document.addEventListener("focusin", (event) => {
  saved.focus = event.target.id;
  save();
  show();
});

// A held key repeats only where it was first pressed. Enter on a button must not go on into the desktop.
let firstPress = {};
function isStrayRepeat(event) {
  if (!event.repeat) firstPress = { key: event.key, target: event.target, episode: saved.episode };
  if (!event.repeat || event.key !== firstPress.key) return false;
  if (event.key === "F6") return true;
  if (event.target instanceof HTMLButtonElement) return event.key !== "Tab";
  return event.target === keys && (firstPress.target !== keys || firstPress.episode !== saved.episode);
}

function isText(event) {
  const plain = event.getModifierState("AltGraph") || !(event.ctrlKey || event.altKey || event.metaKey);
  return plain && [...event.key].length === 1;
}

const isBare = (event, key) => event.key === key && held(event).length === 0;

// The desktop takes every key but F6, Tab included. Elsewhere the keys work as on any page.
document.addEventListener("keydown", (event) => {
  if (isStrayRepeat(event)) return event.preventDefault();
  if (event.isComposing || SILENT_KEYS.includes(event.key)) return;
  const onDesktop = event.target === keys;
  const confirms = event.key === "Enter" && ["note", "answer"].includes(event.target.id);
  if (isBare(event, "F6") || (isBare(event, "Escape") && (!onDesktop || away)) || confirms) {
    event.preventDefault();
    if (onDesktop && event.key === "F6") byId("note").focus();
    else keys.focus();
  } else if (onDesktop && !isText(event)) {
    event.preventDefault();
    act({ action: { type: "key", keys: [...held(event), event.key] }, repeats: event.repeat });
  } else if (event.target === document.body && isText(event)) {
    keys.focus(); // The letter then arrives there.
  }
  away = false;
  show();
});

// The desktop's keyboard

// Text arrives as input, so that dead keys, AltGr and input methods work. Every other key is a chord.
const SILENT_KEYS = ["Control", "Alt", "AltGraph", "Shift", "Meta", "CapsLock", "Dead", "Process", "Unidentified"];

function typed(event) {
  if (event.isComposing || !keys.value) return;
  const text = keys.value;
  keys.value = "";
  act({ action: { type: "type", text } });
}
keys.addEventListener("input", typed);
keys.addEventListener("compositionend", typed);

function held(event) {
  const down = { ctrl: event.ctrlKey, alt: event.altKey, shift: event.shiftKey, win: event.metaKey };
  return Object.keys(down).filter((name) => down[name]);
}

// The desktop's mouse

// In the desktop's own pixels, however the page has scaled its screen.
function point(event) {
  const box = screen.getBoundingClientRect();
  const [width, height] = state.screen.size;
  const within = (share, length) => Math.max(0, Math.min(length - 1, Math.floor(share * length)));
  const x = within((event.clientX - box.left) / box.width, width);
  return { x, y: within((event.clientY - box.top) / box.height, height) };
}

// A point means nothing until the person has seen a screen of this try.
function canAim() {
  const hasSeen = Boolean(state.screen) && picture.episode === state.episode;
  if (!hasSeen) showProblem("Not done: the screen has not loaded yet.");
  return hasSeen;
}

let pressed = null;
let onlyWoke = false; // It holds for the second click of a double click too.
screen.addEventListener("mousedown", (event) => {
  event.preventDefault();
  onlyWoke = !clicksAct() || (onlyWoke && event.detail > 1);
  wake();
  pressed = !onlyWoke && canAim() ? event : null;
});
window.addEventListener("mouseup", (event) => {
  if (!pressed) return;
  const start = pressed;
  pressed = null;
  const moved = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > DRAG_PIXELS;
  const end = point(event);
  const click = ["click", "middle_click", "right_click"][start.button];
  if (!click) return;
  const how = moved && start.button === 0 ? { type: "drag", end_x: end.x, end_y: end.y } : { type: click };
  const message = { action: { ...point(start), ...how }, held: held(start), repeats: start.detail > 1 };
  act(message, how.type === "click" ? DOUBLE_CLICK_MS : 0); // The clicks of a double click travel together.
});
screen.addEventListener("contextmenu", (event) => event.preventDefault());

let turned = { direction: "", notches: 0 }; // a touchpad sends small parts of a notch
function wheel(event) {
  event.preventDefault();
  if (!canAim()) return;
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

// The page's own controls

// A double click is one press.
function onPress(button, respond) {
  button.addEventListener("mousedown", (event) => event.preventDefault()); // It leaves the focus where it is.
  button.addEventListener("click", (event) => {
    if (event.detail <= 1) respond();
  });
}

function leaveTry(command) {
  FIELDS.forEach(take);
  send({ command });
  wake();
}

function discard() {
  const before = state.results.at(-1);
  const untouched = state.fate === "open" && !state.steps.length && !saved.outbox.length;
  if (untouched && before?.stored_as && !before.dropped) {
    showProblem("This try had no steps. The one before it is still kept: Drop, under Scores, deletes it.");
  }
  leaveTry("discard");
}

function drop(result) {
  if (confirm(`Delete this episode for good?\n\n${result.instruction}`)) {
    send({ command: "drop", stored_as: result.stored_as });
  }
  wake();
}

byId("chords").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!byId("chord").value.trim()) return;
  showProblem("");
  act({ chord: take("chord") });
});
byId("tasks").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!byId("task").value.trim()) return;
  send({ command: "task", instruction: byId("task").value });
  byId("task").value = "";
  wake();
});
onPress(byId("finish"), () => act({ action: { type: "done", answer: take("answer") } }));
onPress(byId("wait"), () => act({ action: { type: "wait" } }));
onPress(byId("give-up"), () => act({ action: { type: "fail" } }));
onPress(byId("discard"), discard);
onPress(byId("skip"), () => leaveTry("skip"));
onPress(byId("stop"), () => send({ command: "stop" }));

for (const id of FIELDS) {
  byId(id).value = saved.drafts[id] ?? "";
  byId(id).addEventListener("input", () => {
    saved.drafts[id] = byId(id).value;
    save();
    show();
  });
  byId(id).addEventListener("mousedown", () => (away = false));
}
byId(FIELDS.includes(saved.focus) ? saved.focus : "keys").focus();
show();
deliver();
follow();
