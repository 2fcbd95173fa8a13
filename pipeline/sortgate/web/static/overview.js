// Keep the overview current, and carry out the actions that a person confirms.

import { $, ask, show, tell } from "./page.js";

const REFRESH_MILLISECONDS = 4000;
let shown, stale;

async function refresh() {
  if (document.hidden) return;
  try {
    const html = await ask("./");
    const inUse = $("dialog[open]") || !getSelection().isCollapsed;
    if (html !== shown && !inUse) show((shown = html));
    if (stale) tell("");
    stale = false;
  } catch (error) {
    tell(`These figures are out of date. ${error.message}`, (stale = true));
  }
}

async function keepCurrent() {
  await refresh();
  setTimeout(keepCurrent, REFRESH_MILLISECONDS);
}

setTimeout(keepCurrent, REFRESH_MILLISECONDS);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("click", async ({ target }) => {
  const { opens, closes, posts } = target.dataset;
  if (opens) document.getElementById(opens).showModal();
  if (posts || closes !== undefined) target.closest("dialog").close();
  if (posts) {
    await ask(posts, {}).then(tell, (error) => tell(error.message, true));
    getSelection().removeAllRanges();
    await refresh();
  }
});
