// A field's list of choices, with search. It calls `onPick` with the name that a person picks.

import { $, all, once } from "./page.js";

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("_", " ");

export class Picker {
  constructor(section, onPick) {
    Object.assign(this, { section, onPick, input: $("input", section), list: $(".choices", section) });
    this.choices = all("li", this.list);
    this.input.oninput = () => this.#search();
    this.list.onclick = ({ target, detail }) => {
      if (detail < 2) this.#pick(target.closest("li")); // A double click picks once.
    };
    this.#search();
  }

  get typed() {
    return this.input.value.trim();
  }

  command(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (/^[1-9]$/.test(key) && this.list.matches(".numbered")) return once(event, () => this.#pick(this.listed[key - 1]));
    if (key === "Enter" && !target.closest("a, button")) return once(event, () => this.#pick(this.listed[this.active]));
    if (target.matches("article") && target.scrollHeight > target.clientHeight) return; // There the arrows scroll the text.
    if (key === "ArrowDown") return () => this.#activate(this.active + 1);
    if (key === "ArrowUp") return () => this.#activate(Math.max(this.active - 1, 0));
  }

  #pick(choice) {
    if (!choice) return;
    this.input.value = "";
    this.#search();
    this.onPick(choice.dataset.name);
  }

  // The very name comes first, then names with words that start so, then other names, then descriptions.
  #search() {
    const query = plain(this.typed);
    const terms = query.split(/\s+/);
    const rank = (choice) => {
      const [name, whole] = [` ${plain(choice.dataset.name)}`, plain(choice.textContent)];
      const tests = [() => name === ` ${query}`, (t) => name.includes(` ${t}`), (t) => name.includes(t), (t) => whole.includes(t)];
      return tests.findIndex((test) => terms.every(test));
    };
    const ranks = new Map(this.choices.map((choice) => [choice, rank(choice)]));
    this.listed = this.choices.filter((choice) => ranks.get(choice) >= 0).sort((a, b) => ranks.get(a) - ranks.get(b));
    this.list.replaceChildren(...this.listed);
    this.list.scrollTop = 0;
    $(".unmatched", this.section).hidden = this.listed.length > 0;
    this.#activate(query ? 0 : -1); // With nothing typed, a stray Enter picks nothing.
  }

  #activate(index) {
    this.active = Math.min(index, this.listed.length - 1);
    this.listed.forEach((choice, at) => choice.setAttribute("aria-selected", at === this.active));
    this.input.setAttribute("aria-activedescendant", this.listed[this.active]?.id ?? "");
    this.listed[this.active]?.scrollIntoView({ block: "nearest" });
  }
}
