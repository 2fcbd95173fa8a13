// Mark spans on a text's words. The offsets are the server's, so nothing here counts characters.

export class SpanEditor {
  // `colours` maps each label to its number in the style sheet.
  constructor(text, colours) {
    Object.assign(this, { text, colours, words: [...text.children], marks: [], selected: [] });
    this.load(JSON.parse(text.dataset.spans));
    this.select(0, 0);
    text.onpointerdown = (event) => this.#press(event);
    text.onpointermove = (event) => {
      const word = this.words.indexOf(event.target);
      if (event.buttons && event.pointerType === "mouse" && word >= 0) this.select(this.anchor, word);
    };
  }

  get spans() {
    return this.marks.map((mark) => mark.span);
  }

  load(spans) {
    this.#remove(0, this.words.length);
    for (const span of spans) {
      const first = this.words.findIndex((word) => +word.dataset.end > span[0]);
      const last = this.words.findLastIndex((word) => +word.dataset.start < span[1]);
      if (first >= 0 && first <= last) this.#add(first, last, span);
    }
  }

  select(anchor, cursor) {
    Object.assign(this, { anchor, cursor, first: Math.min(anchor, cursor), last: Math.max(anchor, cursor) });
    for (const word of this.selected) word.classList.remove("selected");
    this.selected = this.words.slice(this.first, this.last + 1);
    for (const word of this.selected) word.classList.add("selected");
  }

  // One word to the right of the screen, or to the left.
  move(right, extend) {
    const forward = right === (getComputedStyle(this.text).direction === "ltr");
    this.#goTo(this.cursor + (forward ? 1 : -1), extend);
  }

  mark(label) {
    const { first, last, words } = this;
    this.#add(first, last, [+words[first].dataset.start, +words[last].dataset.end, label]);
    this.#goTo(last + 1, false);
  }

  unmark() {
    this.#remove(this.first, this.last);
  }

  #goTo(word, extend) {
    const cursor = Math.max(0, Math.min(word, this.words.length - 1));
    this.select(extend ? this.anchor : cursor, cursor);
    this.words[cursor].scrollIntoView({ block: "nearest" });
    this.tapped = false;
  }

  // A finger that drags scrolls, so there a second tap extends the selection.
  #press(event) {
    const word = this.words.indexOf(event.target);
    const mark = this.marks.find(({ element }) => element === event.target);
    const extend = event.shiftKey || this.tapped;
    if (mark) this.select(mark.first, mark.last);
    else if (word >= 0) this.select(extend ? this.anchor : word, word);
    this.tapped = event.pointerType === "touch" && word >= 0 && !extend;
  }

  #add(first, last, span) {
    this.#remove(first, last);
    const range = new Range();
    const element = document.createElement("mark");
    Object.assign(element.dataset, { label: span[2], colour: this.colours.get(span[2]) });
    range.setStartBefore(this.words[first]);
    range.setEndAfter(this.words[last]);
    range.surroundContents(element);
    this.marks.push({ first, last, span, element });
  }

  #remove(first, last) {
    const overlaps = (mark) => mark.first <= last && mark.last >= first;
    for (const { element } of this.marks.filter(overlaps)) element.replaceWith(...element.childNodes);
    this.marks = this.marks.filter((mark) => !overlaps(mark));
  }
}
