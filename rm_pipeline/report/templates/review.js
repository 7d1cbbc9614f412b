const byId = (id) => document.getElementById(id);
const pairs = JSON.parse(byId("pairs").textContent);
const KEYS = { a: "a", b: "b", t: "tie", d: "drop" };
// By pair, so that progress also survives a new list. Reply a of a pair is the same in every list.
const STORED = "rm_pipeline decision ";

const decisions = new Map();
try {
  for (const pair of pairs) decisions.set(pair.pair_id, localStorage.getItem(STORED + pair.pair_id));
} catch {
  byId("forgetful").hidden = false;
}
const made = [];
const isOpen = (pair) => !decisions.get(pair.pair_id);
let current = Math.max(0, pairs.findIndex(isOpen));

function inBoth(element, words) {
  for (const span of element.querySelectorAll("[lang]")) span.textContent = words[span.lang];
}

function show(number) {
  current = Math.min(Math.max(number, 0), pairs.length - 1);
  const pair = pairs[current];
  const decided = pairs.length - pairs.filter(isOpen).length;
  for (const name of ["prompt", "reply_a", "reply_b"]) {
    byId(name).firstElementChild.textContent = pair[name];
    byId(name).scrollTop = 0;
  }
  byId("prompt").hidden = !pair.prompt;
  byId("pair_id").textContent = pair.pair_id;
  byId("position").value = `${current + 1} / ${pairs.length}`;
  byId("decided").value = byId("progress").value = decided;
  byId("save").disabled = !decided;
  byId("finished").hidden = decided < pairs.length;
  byId("label").hidden = true;
  inBoth(byId("place"), pair.place);
  for (const button of document.querySelectorAll("[data-choice]")) {
    button.setAttribute("aria-pressed", button.dataset.choice === decisions.get(pair.pair_id));
  }
}

function decide(choice) {
  const id = pairs[current].pair_id;
  decisions.set(id, choice);
  try {
    localStorage.setItem(STORED + id, choice);
  } catch {
    byId("forgetful").hidden = false;
  }
  if (choice) made.push(current);
  const isLast = current === pairs.length - 1;
  const skipped = pairs.findIndex(isOpen);
  show(!choice ? current : isLast && skipped >= 0 ? skipped : current + 1);
}

// Deciding moves on, so the decision to take back is mostly that of the pair before.
function undo() {
  if (isOpen(pairs[current]) && made.length) current = made.pop();
  decide("");
}

function reveal() {
  byId("labelled").textContent = pairs[current].labelled.toUpperCase();
  inBoth(byId("evidence"), pairs[current].evidence);
  byId("label").hidden = !byId("label").hidden;
}

function save() {
  const rows = pairs.filter((pair) => !isOpen(pair)).map((pair) => `${pair.pair_id},${decisions.get(pair.pair_id)}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["pair_id,decision\r\n", ...rows], { type: "text/csv" }));
  // With the time, so that one reviewer's file never replaces another's.
  link.download = `decisions-${new Date().toISOString().slice(0, 19).replace(/\D/g, "")}.csv`;
  link.click();
  byId("saved").hidden = false;
}

if (pairs.length) {
  const actions = { arrowleft: () => show(current - 1), arrowright: () => show(current + 1), u: undo, l: reveal, s: save };
  for (const [key, choice] of Object.entries(KEYS)) actions[key] = () => decide(choice);
  for (const button of document.querySelectorAll("[data-key]")) button.onclick = actions[button.dataset.key];
  addEventListener("keydown", (event) => {
    // A key that is held down must not decide pairs unseen.
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    document.querySelector(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`)?.click();
  });
  addEventListener("storage", (event) => {
    if (event.key?.startsWith(STORED)) decisions.set(event.key.slice(STORED.length), event.newValue);
    show(current);
  });
  show(current);
}
