// What the page shows. Whatever came from a task or a person is set as text, never as markup.
const byId = (id) => document.getElementById(id);
const [screen, keys] = [byId("screen"), byId("keys")];
const SLOW_SECONDS = 3;
const READING_MS = 3000;
const ENDINGS = { max_steps: ", at the step limit", verdict: ", ended by the task", fail: ", given up" };

function add(parent, tag, className, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// A screen reader reads a status out whenever it is set, and a selection would be lost.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// A list is built again only when it has changed, so that it keeps its scrolling and the keyboard's focus.
const listed = {};
function setList(id, items, addItem) {
  const content = JSON.stringify(items);
  if (listed[id] === content) return false;
  listed[id] = content;
  byId(id).replaceChildren();
  for (const item of items) addItem(byId(id), item);
  return true;
}

const scoreInWords = (reward) => `Score ${+reward.toFixed(3)}`;

function inWords(action) {
  if (action.actions) {
    const parts = action.actions.map(inWords);
    return new Set(parts).size === 1 ? `${parts[0]} × ${parts.length}` : parts.join(", ");
  }
  const place = action.x === undefined ? "" : `at ${action.x}, ${action.y}`;
  const end = action.type === "drag" ? `to ${action.end_x}, ${action.end_y}` : "";
  const detail = action.text ?? action.answer ?? action.keys?.join("+") ?? action.direction;
  return [action.type.replace("_", " "), detail, place, end].filter(Boolean).join(" ");
}

// Whatever needs the person's attention. It is empty while all is well.
function alarm() {
  if (state.phase === "over") return state.farewell;
  if (failing.state || failing.input) {
    const unsent = saved.outbox.filter((message) => message.command !== "here").length;
    const waiting = unsent ? `${unsent} input(s) will be sent when it does. ` : "";
    return `The command does not answer. ${waiting}If it has ended, run it again and open its new address.`;
  }
  if (failing.screen) return "The screen did not load, so this one is out of date. Trying again…";
  if (state.busy_seconds >= SLOW_SECONDS) return `The desktop has been busy for ${state.busy_seconds} s…`;
  if (state.desktop_fault && state.phase === "ready") return `The desktop shows no new screen (${state.desktop_fault}).`;
  return "";
}

function status() {
  if (state.version < 0) return "Connecting…";
  if (state.stopping) return "Stopping, once what you did has been carried out…";
  if (state.phase === "asking") return "Write the next task on the right, with the names and values that you will use.";
  if (state.phase === "scoring") return "Scoring…";
  if (state.phase === "working") return "The desktop is working…";
  if (state.phase === "ready") return picture.episode === state.episode ? "Your turn." : "Loading the screen…";
  if (state.fate === "kept" && state.reward !== null) {
    const unless = state.results.at(-1).stored_as === null ? "" : ", unless you press Discard";
    const next = state.kept < state.wanted ? "Setting up the next task…" : "It was the last one.";
    return `${scoreInWords(state.reward)}. This try is kept${unless}. ${next}`;
  }
  const before = { discarded: "Discarded. ", skipped: "Skipped. ", lost: "A fault ended this try. " };
  return `${before[state.fate] ?? ""}Setting up the task…`;
}

function hint() {
  if (!["ready", "working"].includes(state.phase)) return "F6 moves to this page's controls.";
  if (!clicksAct()) return "To go back to the desktop, press Esc or click the screen. That is not recorded.";
  if (document.activeElement === keys) return "Your clicks and keys go to the desktop. F6 moves to this page's controls.";
  return "This note goes with your next action. Click your target, or press Enter to type on the desktop.";
}

function progress() {
  if (!state.wanted || state.phase === "over") return "";
  const place = Math.min(state.kept + (state.fate === "kept" ? 0 : 1), state.wanted);
  return `Episode ${Math.max(place, 1)} of ${state.wanted}`;
}

function stepsTitle() {
  const notKept = "Steps (not kept)";
  const titles = { kept: "Steps (kept)", discarded: notKept, skipped: notKept, lost: state.wanted ? notKept : "Steps" };
  return titles[state.fate] ?? (state.most_steps ? `Steps (the try ends after ${state.most_steps})` : "Steps");
}

function addStep(list, step) {
  const item = add(list, "li", step.waiting ? "waiting" : "", inWords(step.action));
  if (step.note) add(item, "span", "note", step.note);
}

function addResult(list, result) {
  if (result.dropped) return add(list, "li", "dropped", `Dropped: ${result.instruction}`);
  if (result.outcome) {
    const kind = result.reward === null ? "waiting" : result.reward ? "good" : "bad";
    return add(list, "li", kind, `${result.outcome}: ${result.instruction}`);
  }
  if (result.fault) return add(list, "li", "bad", `No score (${result.fault}). ${result.instruction}`);
  const item = add(list, "li", result.reward >= 1 ? "good" : "bad", "");
  add(item, "span", "", `${scoreInWords(result.reward)}${ENDINGS[result.ending] ?? ""}: ${result.instruction}`);
  if (result.droppable) onPress(add(item, "button", "", "Drop"), () => drop(result));
}

function showControls() {
  const over = state.phase === "over";
  const open = state.fate === "open" && !state.stopping && !over;
  const stored = state.fate === "kept" && state.results.some((result) => result.stored_as !== null);
  for (const id of ["send-keys", "finish", "wait", "give-up", "skip"]) byId(id).disabled = !open;
  for (const id of ["discard", "skip"]) byId(id).hidden = state.version >= 0 && !state.offers.includes(id);
  byId("discard").disabled = over || !(["open", "finished"].includes(state.fate) || stored);
  const beganAsking = state.phase === "asking" && byId("tasks").hidden;
  byId("tasks").hidden = state.phase !== "asking";
  if (beganAsking) byId("task").focus();
  byId("stop").disabled = over || state.stopping;
}

function show() {
  document.body.className = state.phase;
  byId("room").classList.toggle("asleep", !clicksAct());
  byId("room").classList.toggle("stale", picture.episode !== state.episode);
  if (state.screen) screen.style.setProperty("--shape", state.screen.size[0] / state.screen.size[1]);
  byId("status").className = alarm() ? "alarm" : "";
  setText("status", alarm() || status());
  setText("hint", state.phase === "over" ? "" : hint());
  setText("instruction", state.instruction ?? "");
  setText("progress", progress());
  setText("steps-title", stepsTitle());
  setText("spare-note", state.spare_note ? `For the next action: ${state.spare_note}` : "");
  if (state.version >= 0) setText("count", `Scores (${state.successes} solved, ${state.kept} kept)`);
  if (setList("steps", state.steps, addStep)) byId("steps").scrollTop = byId("steps").scrollHeight;
  const droppable = (result) => result.stored_as !== null && state.phase !== "over";
  setList("results", state.results.map((result) => ({ ...result, droppable: droppable(result) })).reverse(), addResult);
  showControls();
}

// A problem stays long enough to be read, however fast the person goes on.
let problemSince = 0;

function showProblem(text) {
  byId("problem").textContent = text;
  problemSince = performance.now();
}

function clearOldProblem() {
  if (performance.now() - problemSince > READING_MS) byId("problem").textContent = "";
}
