// Pick one choice, yes or no, or a score, as a class is picked. The server reads the value from its name.

import ClassEditor from "./class.js";

export default class ChoiceEditor extends ClassEditor {
  constructor(section, actions) {
    super(section, actions);
    this.missing = `Pick a value for ${section.dataset.name}.`;
  }
}
