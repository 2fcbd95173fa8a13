// Keep the overview or the list of tasks current, and carry out the actions that a person confirms.

import { $, ask, parse, tell } from "./page.js";

const REFRESH_MILLISECONDS = 4000;
let unreachable = false;
let latest = 0;
let toConfirm;

// Change only what differs, so that a selection, the focus and an opened list all stay.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.open) fresh.open = true;
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const same = child.id ? [...old.children].find(({ id }) => id === child.id) : next?.id ? null : next;
    if (!same) {
      old.insertBefore(child, next);
      continue;
    }
    while (next && next !== same) next = remove(next);
    next = same.nextSibling;
    patch(same, child);
  }
  while (next) next = remove(next);
}

// Remove a node, and return the one after it.
function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

async function refresh() {
  const turn = ++latest;
  try {
    const page = parse(await ask("./"));
    if (turn !== latest) return;
    // What was said of an action is out of date once the gate's state has changed again.
    if (unreachable || $("main", page).dataset.state !== $("main").dataset.state) tell("");
    unreachable = false;
    document.title = page.title;
    patch($("main"), $("main", page));
  } catch (error) {
    unreachable = true;
    tell(`These figures are out of date. ${error.message}`, true);
  }
}

async function keepCurrent() {
  await refresh();
  setTimeout(keepCurrent, REFRESH_MILLISECONDS);
}

async function carryOut(address) {
  try {
    const done = await ask(address, {});
    await refresh();
    if (!unreachable) tell(done);
  } catch (error) {
    await refresh();
    tell(error.message, true);
  }
}

setTimeout(keepCurrent, REFRESH_MILLISECONDS);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("click", ({ target }) => {
  if (target.id === "confirm") return carryOut(toConfirm);
  if (!target.dataset.posts) return;
  toConfirm = target.dataset.posts;
  $("#question").textContent = `${target.textContent}?`;
  $("#effect").textContent = target.dataset.effect;
  $("#command").textContent = target.dataset.command;
  $("dialog").showModal();
});
