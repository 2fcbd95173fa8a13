// What every page does: ask the server, say what came of it, and swap in the page that it renders.

export const $ = (selector) => document.querySelector(selector);
export const all = (selector) => [...document.querySelectorAll(selector)];

export function tell(message, failed = false) {
  $("#notice").textContent = message;
  $("#notice").classList.toggle("failed", failed);
}

// The response's text. A GET, unless there is a body.
export async function ask(address, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, body && post).catch(() => {
    throw new Error("The server does not answer. Start sortgate watch again, and open the address that it prints.");
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

export function show(html) {
  const focused = document.activeElement.id;
  $("main").replaceWith(new DOMParser().parseFromString(html, "text/html").querySelector("main"));
  document.getElementById(focused)?.focus({ preventScroll: true });
}
