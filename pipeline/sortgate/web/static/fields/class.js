// Pick one class. annotate.js says what an editor is.

import { Picker } from "../picker.js";

export default class ClassEditor {
  oneStep = true;
  value = null;
  missing = "Pick a class.";

  constructor(section, { complete }) {
    this.isAlone = !section.previousElementSibling && !section.nextElementSibling;
    this.picker = new Picker(section, (name) => {
      this.#choose(name);
      complete();
      if (this.isAlone) this.#choose(null); // The pick was the save, so there is nothing to keep or to undo.
    });
  }

  get changed() {
    return this.value !== null;
  }

  objection() {
    if (this.picker.typed) return `Press Enter to pick what you typed, or clear it.`;
    if (this.value === null) return this.missing;
  }

  command(event) {
    return this.picker.command(event);
  }

  undo() {
    const { changed } = this;
    this.#choose(null);
    return changed;
  }

  #choose(name) {
    this.value = name;
    for (const choice of this.picker.choices) choice.classList.toggle("chosen", choice.dataset.name === name);
  }
}
