// A queue's page: save, skip and undo. Each field of the answer has an editor, from its script in fields/.
//
// An editor is built from its section of the page, and two functions: it calls `complete` when its value is,
// and `activate` to get the keys when a person works on it outside that section. It has:
//   value         what is posted under the field's name
//   objection()   why it cannot be saved yet, if it can't
//   command(e)    what a key does, if it does anything
//   undo()        takes back its last change, and says whether there was one
//   changed       whether it holds work that would be lost
//   oneStep       whether one pick completes it, so that alone it needs no Save

import { $, all, ask, isControl, once, parse, tell } from "./page.js";

const SETTLE_MILLISECONDS = 250; // A click or a key this soon after a new row shows was meant for the last.
const queue = location.pathname.split("/").pop();
const widgets = $("script[data-widgets]").dataset.widgets.split(" ");
const Editors = new Map(await Promise.all(widgets.map(async (name) => [name, (await import(`./fields/${name}.js`)).default])));
let fields = [];
let active;
let sending = false;

function start() {
  fields = all(".field").map((section, place) => {
    const Editor = Editors.get(section.dataset.widget);
    const activate = () => (active = fields[place]);
    section.onpointerdown = activate;
    section.addEventListener("focusin", activate);
    return { section, editor: new Editor(section, { complete: () => goOn(place), activate }) };
  });
  active = fields[0];
  if (fields.length) $("#save").hidden = fields.length === 1 && fields[0].editor.oneStep;
  if (fields.length && matchMedia("(pointer: fine)").matches) focus(fields[0]);
  $("main").setAttribute("aria-busy", false);
}

const focus = ({ section }) => $("input, textarea, button", section)?.focus({ preventScroll: true });
const isBusy = () => $("main").getAttribute("aria-busy") === "true";

function goOn(place) {
  if (place + 1 < fields.length) focus(fields[place + 1]);
  else if (fields.every(({ editor }) => editor.oneStep)) save();
}

// Post a change, and show the next row. If that fails, the page stays as it is.
async function send(address, body = {}, query = "") {
  if (sending) return;
  sending = true;
  $("main").setAttribute("aria-busy", true);
  try {
    await ask(`${queue}/${address}`, body);
    const main = $("main", parse(await ask(queue + query)));
    $("main").replaceWith(main);
    tell("");
    start();
    scrollTo(0, 0);
    main.setAttribute("aria-busy", true);
    setTimeout(() => main.setAttribute("aria-busy", sending), SETTLE_MILLISECONDS);
  } catch (error) {
    tell(error.message, true);
    $("main").setAttribute("aria-busy", false);
  }
  sending = false;
}

function save() {
  if (isBusy() || !fields.length) return;
  for (const field of fields) {
    const objection = field.editor.objection();
    if (objection) {
      focus(field);
      return tell(`Not saved. ${objection}`, true);
    }
  }
  const answer = Object.fromEntries(fields.map(({ section, editor }) => [section.dataset.name, editor.value]));
  send(`label/${$("#item").dataset.request}`, { answer });
}

function skip() {
  if (!isBusy() && fields.length) send(`skip/${$("#item").dataset.request}`);
}

// Changes to this row are taken back first, and only then the row before it.
function undo() {
  if (fields.length && [active, ...fields.toReversed()].some(({ editor }) => editor.undo())) return;
  const { label } = $("#undo").dataset;
  if (label) send(`undo/${label}`, {}, `?undone=${label}`);
  else tell("There is nothing to undo.");
}

// Return what a key does, or nothing if it is left to the browser.
function command(event) {
  const { key, target } = event;
  const text = $("article");
  const isTyping = target.matches("input, textarea") && target.value;
  if (isControl(event, "z") && !isTyping) return once(event, undo);
  if (event.altKey && !event.ctrlKey && event.code === "KeyS") return once(event, skip);
  if ((event.ctrlKey || event.metaKey) && key === "Enter") return once(event, save);
  if (!text) return;
  const pages = { PageDown: 0.8, PageUp: -0.8 }[key];
  if (pages && text.scrollHeight > text.clientHeight) return () => text.scrollBy(0, pages * text.clientHeight);
  return active.editor.command(event);
}

document.addEventListener("keydown", (event) => {
  const act = event.isComposing ? null : command(event);
  const isCharacter = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (act) {
    event.preventDefault();
    act();
  } else if (isCharacter && fields.length && !event.target.matches("input, textarea")) focus(active);
});
document.addEventListener("click", ({ target, detail }) => {
  const act = { save, skip, undo }[target.closest("button")?.id];
  if (act && detail < 2) act(); // The second half of a double click would act on a row that nobody has seen.
});
addEventListener("beforeunload", (event) => {
  if (fields.some(({ editor }) => editor.changed)) event.preventDefault();
});
start();
