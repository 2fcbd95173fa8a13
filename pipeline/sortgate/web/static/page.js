// What every page does: ask the server, and say what came of it.

export const $ = (selector, within = document) => within.querySelector(selector);
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

export function tell(message, failed = false) {
  $("#notice").textContent = message;
  $("#notice").classList.toggle("failed", failed);
}

// Return the text of the server's response about this page's task. It is a GET, unless there is a body.
export async function ask(address, body) {
  const url = new URL(address, location);
  if (document.body.dataset.task) url.searchParams.set("task", document.body.dataset.task);
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post).catch(() => {
    throw new Error("The server does not answer. Start sortgate watch again, and open the address that it prints.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Wrap a key's action, so that holding the key down does it only once.
export const once = (event, act) => () => {
  if (!event.repeat) act();
};

// Say whether Ctrl or Cmd is held with this letter, on any keyboard layout.
export function isControl(event, letter) {
  if (!(event.ctrlKey || event.metaKey) || event.shiftKey) return false;
  return /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === letter : event.code === `Key${letter.toUpperCase()}`;
}
