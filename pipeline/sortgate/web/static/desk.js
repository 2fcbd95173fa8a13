// A queue's page: search and pick a class or a span's label, save, skip and undo.

import { $, all, ask, show, tell } from "./page.js";
import { SpanEditor } from "./spans.js";

const queue = location.pathname.split("/").pop();
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("_", " ");
let editor, choices, listed, active, busy;

function start() {
  choices = all("#choices li");
  const colours = new Map(choices.map(({ dataset }) => [dataset.name, dataset.colour]));
  editor = $(".words") && new SpanEditor($(".words"), colours);
  if ($("#search")) search();
  if (matchMedia("(pointer: fine)").matches) $("#search")?.focus({ preventScroll: true });
}

// If the label is not saved, the page stays as it is.
async function send(address, body = {}, query = "") {
  if (busy) return;
  busy = true;
  try {
    await ask(`${queue}/${address}`, body);
    show(await ask(queue + query));
    tell("");
    start();
    scrollTo(0, 0);
  } catch (error) {
    tell(error.message, true);
  }
  busy = false;
}

const request = () => $(".desk").dataset.request;
const actions = {
  save: () => send(`label/${request()}`, { answer: editor.spans }),
  unmark: () => editor.unmark(),
  skip: () => send(`skip/${request()}`),
  undo: ({ label }) => send(`undo/${label}`, {}, `?undone=${label}`),
};

function pick(choice) {
  if (!choice) return;
  if (!editor) return send(`label/${request()}`, { answer: choice.dataset.name });
  editor.mark(choice.dataset.name);
  $("#search").value = "";
  search();
}

// The very name comes first, then names with words that start so, then other names, then descriptions.
function search() {
  const query = plain($("#search").value).trim();
  const terms = query.split(/\s+/);
  const rank = (choice) => {
    const [name, whole] = [` ${plain(choice.dataset.name)}`, plain(choice.textContent)];
    const tests = [() => name === ` ${query}`, (t) => name.includes(` ${t}`), (t) => name.includes(t), (t) => whole.includes(t)];
    return tests.findIndex((test) => terms.every(test));
  };
  const ranks = new Map(choices.map((choice) => [choice, rank(choice)]));
  listed = choices.filter((choice) => ranks.get(choice) >= 0).sort((a, b) => ranks.get(a) - ranks.get(b));
  $("#choices").replaceChildren(...listed);
  $("#choices").scrollTop = 0;
  $("#unmatched").hidden = listed.length > 0;
  activate(query ? 0 : -1); // With nothing typed, a stray Enter picks nothing.
}

function activate(index) {
  active = Math.min(index, listed.length - 1);
  listed.forEach((choice, at) => choice.setAttribute("aria-selected", at === active));
  $("#search").setAttribute("aria-activedescendant", listed[active]?.id ?? "");
  listed[active]?.scrollIntoView({ block: "nearest" });
}

// What a key does, or nothing if it is left to the browser.
function command(event) {
  const { key, code, altKey, shiftKey } = event;
  const [control, typed] = [event.ctrlKey || event.metaKey, $("#search")?.value];
  const once = (act) => () => event.repeat || act();
  const press = (id) => once(() => $(id)?.click());
  if (control && !typed && (/^[a-z]$/.test(key) ? key === "z" : code === "KeyZ" && !shiftKey)) return press("#undo");
  if (altKey && !control && code === "KeyS") return press("#skip");
  if (control && key === "Enter") return press("#save");
  if (control || altKey || !$("#search")) return;
  if (key === "ArrowDown") return () => activate(active + 1);
  if (key === "ArrowUp") return () => activate(Math.max(active - 1, 0));
  if (key === "Enter" && !event.target.closest("a, button")) return once(() => pick(listed[active]));
  if (/^[1-9]$/.test(key) && $(".numbered")) return once(() => pick(listed[key - 1]));
  if (!editor || typed) return;
  if (key === "ArrowLeft" || key === "ArrowRight") return () => editor.move(key === "ArrowRight", shiftKey);
  if (key === "Backspace" || key === "Delete") return press("#unmark");
}

document.addEventListener("keydown", (event) => {
  const act = !event.isComposing && command(event);
  if (act) {
    event.preventDefault();
    act();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) $("#search")?.focus();
});
document.addEventListener("input", search);
document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("button");
  if (detail > 1 && !editor) return; // The second half of a double click would label the next request.
  if (button?.dataset.spans) editor.load(JSON.parse(button.dataset.spans));
  else if (button) actions[button.id](button.dataset);
  else pick(target.closest("#choices li"));
});
start();
