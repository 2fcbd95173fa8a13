// Pick any number of labels. annotate.js says what an editor is.

import { $, once } from "../page.js";
import { Picker } from "../picker.js";

export default class SetEditor {
  oneStep = false;
  earlier = [];

  constructor(section, { complete }) {
    this.complete = complete;
    this.picker = new Picker(section, (name) => {
      this.earlier.push(this.value);
      this.#choose(this.value.includes(name) ? this.value.filter((each) => each !== name) : [...this.value, name]);
    });
    const names = this.picker.choices.map((choice) => choice.dataset.name);
    this.picker.list.setAttribute("aria-multiselectable", true);
    this.#choose(JSON.parse($("h2", section).dataset.draft).filter((name) => names.includes(name)));
  }

  get changed() {
    return this.earlier.length > 0;
  }

  objection() {
    if (this.picker.typed) return "Press Enter to pick what you typed, or clear it.";
  }

  command(event) {
    const isIdle = this.picker.active < 0 && !this.picker.typed;
    if (event.key === "Enter" && isIdle && !event.target.closest("a, button")) return once(event, this.complete);
    return this.picker.command(event);
  }

  undo() {
    const { changed } = this;
    if (changed) this.#choose(this.earlier.pop());
    return changed;
  }

  #choose(names) {
    this.value = names;
    for (const choice of this.picker.choices) {
      const isChosen = names.includes(choice.dataset.name);
      choice.classList.toggle("chosen", isChosen);
      choice.setAttribute("aria-checked", isChosen);
    }
  }
}
