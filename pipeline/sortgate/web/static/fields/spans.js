// Mark spans on the text. annotate.js says what an editor is.
//
// The text is cut into units, which are words unless a span or a person cuts one further. A span is kept as
// the server's offsets, in code points, so one that is loaded is saved exactly as it came.

import { $, once } from "../page.js";
import { Picker } from "../picker.js";

const MOST_CHARACTERS = 200_000; // A longer text has more words than a browser can make clickable.
const COLOURS = 6;
const LETTERS = new Intl.Segmenter(undefined, { granularity: "grapheme" });
const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });
const JOINS_A_WORD = /^(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}])[\p{L}\p{N}]/u;
const HAS_NO_SPACES = /[\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const INVISIBLE = /^[\s\p{Cf}\p{Cc}]+$/u;
const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}]/u;

const length = (text) => [...text].length;
const lettersOf = (text) => (/^[ -~]*$/.test(text) ? [...text] : Array.from(LETTERS.segment(text), (s) => s.segment));

// Return the offsets at which a word starts or ends. None falls inside an accented letter or an emoji.
function wordEdges(text) {
  const edges = new Set([0]);
  let at = 0;
  for (const [run] of text.matchAll(/\s+|\S+/g)) {
    const breaks = new Set(HAS_NO_SPACES.test(run) ? Array.from(WORDS.segment(run), (s) => s.index) : []);
    let [index, inWord] = [0, false];
    for (const letter of run.trim() ? lettersOf(run) : [run]) {
      const joins = JOINS_A_WORD.test(letter);
      if (!inWord || !joins || breaks.has(index)) edges.add(at);
      [at, index, inWord] = [at + length(letter), index + letter.length, joins];
    }
  }
  return edges.add(at);
}

export default class SpansEditor {
  oneStep = false;
  history = [];
  units = [];
  selected = [];

  constructor(section, { activate }) {
    const { text, draft } = $("[data-text]", section).dataset;
    this.characters = [...JSON.parse(text)];
    this.value = JSON.parse(draft);
    this.picker = new Picker(section, (label) => this.#mark(label));
    this.picker.choices.forEach((choice, place) => (choice.dataset.colour = place % COLOURS));
    this.colours = new Map(this.picker.choices.map(({ dataset }) => [dataset.name, dataset.colour]));
    if (this.characters.length > MOST_CHARACTERS) {
      $("p", section).textContent = "This text is too long to mark here. Skip it.";
      return;
    }
    this.edges = wordEdges(this.characters.join(""));
    this.text = $("#text");
    this.text.classList.add("words");
    this.#draw();
    this.#select(0, 0);
    this.#listen(section, activate);
  }

  get changed() {
    return this.history.length > 0;
  }

  objection() {
    if (!this.text) return "This text is too long to mark here. Skip it.";
    if (this.picker.typed) return "Press Enter to give the selected words the label that you typed, or clear it.";
    const gone = this.value.find(([, , label]) => !this.colours.has(label));
    if (gone) return `"${gone[2]}" is no longer a label. Mark those words again.`;
    if (this.pending && !this.value.some((span) => this.#isSelected(span))) {
      this.pending = false;
      return "The selected words have no label. Pick one, or save again to leave them out.";
    }
  }

  command(event) {
    const { key } = event;
    const act = this.picker.command(event);
    if (act || this.picker.typed || event.ctrlKey || event.metaKey || !this.units.length) return act;
    if (event.altKey) return event.code === "KeyL" ? () => this.#split() : undefined;
    if (key === "ArrowLeft" || key === "ArrowRight") return () => this.#move(key === "ArrowRight", event.shiftKey);
    if (key === "Backspace" || key === "Delete") return once(event, () => this.#unmark());
  }

  undo() {
    if (!this.changed) return false;
    const { spans, start, end } = this.history.pop();
    this.value = spans;
    this.#draw();
    this.#selectOffsets(start, end);
    return true;
  }

  #listen(section, activate) {
    const article = this.text.closest("article");
    article.addEventListener("pointerdown", activate);
    article.onpointerdown = (event) => this.#press(event);
    article.onpointermove = (event) => {
      const unit = this.places.get(event.target);
      this.dragging &&= event.buttons > 0;
      if (this.dragging && unit !== undefined && unit !== this.cursor) this.#select(this.anchor, unit, true);
    };
    section.addEventListener("click", ({ target }) => {
      const { does, offer } = target.closest("button")?.dataset ?? {};
      if (does === "unmark") this.#unmark();
      if (does === "split") this.#split();
      if (offer) this.#change(JSON.parse(offer));
    });
  }

  // A finger that drags scrolls, so there a second tap extends the selection.
  #press(event) {
    if (!this.units.length) return;
    const unit = this.places.get(event.target);
    const isMouse = event.pointerType === "mouse";
    const extend = event.shiftKey || this.tapped;
    const onScrollbar = event.target.matches("article") && event.offsetX > event.target.clientWidth;
    if (unit !== undefined) this.#select(extend ? this.anchor : unit, unit, true);
    else if (event.target.matches("mark")) this.#selectOffsets(...JSON.parse(event.target.dataset.span));
    else if (isMouse && !extend && !onScrollbar) this.#select(this.#gapAt(event), this.#gapAt(event));
    this.dragging = isMouse && !onScrollbar;
    this.tapped = !isMouse && unit !== undefined && !extend;
  }

  // Return the place between two units that is nearest to the pointer, as a number that ends in a half.
  #gapAt({ clientX: x, clientY: y }) {
    let nearest = { distance: Infinity };
    this.units.forEach(({ element }, place) => {
      for (const box of element.getClientRects()) {
        const distance = 1000 * Math.max(box.top - y, y - box.bottom, 0) + Math.max(box.left - x, x - box.right, 0);
        const isAfter = x > box.left + box.width / 2 !== RIGHT_TO_LEFT.test(element.textContent);
        if (distance < nearest.distance) nearest = { distance, gap: place + (isAfter ? 0.5 : -0.5) };
      }
    });
    return nearest.gap;
  }

  // Move one unit to the right of the screen, or to the left.
  #move(right, extend) {
    const forward = right === (getComputedStyle(this.text).direction === "ltr");
    this.#goTo(forward ? Math.floor(this.cursor + 1) : Math.ceil(this.cursor - 1), extend);
  }

  #goTo(unit, extend) {
    const cursor = Math.max(0, Math.min(unit, this.units.length - 1));
    this.#select(extend ? this.anchor : cursor, cursor, extend);
    this.units[cursor].element.scrollIntoView({ block: "nearest" });
  }

  // `pending` says that a person chose these words, and so probably means to label them.
  #select(anchor, cursor, pending = false) {
    Object.assign(this, { anchor, cursor, pending, tapped: false });
    for (const { element } of this.selected) element.classList.remove("selected");
    this.selected = this.units.slice(Math.ceil(Math.min(anchor, cursor)), Math.floor(Math.max(anchor, cursor)) + 1);
    for (const { element } of this.selected) element.classList.add("selected");
  }

  #selectOffsets(start, end) {
    const first = this.units.findIndex((unit) => unit.end > start);
    this.#select(Math.max(first, 0), Math.max(this.units.findLastIndex((unit) => unit.start < end), first, 0));
  }

  get #selection() {
    return { start: this.selected[0]?.start ?? 0, end: this.selected.at(-1)?.end ?? 0 };
  }

  #isSelected([start, end]) {
    return start < this.#selection.end && end > this.#selection.start;
  }

  #mark(label) {
    if (!this.selected.length) return;
    const { start, end } = this.#selection;
    this.#change([...this.value.filter((span) => !this.#isSelected(span)), [start, end, label]]);
    this.#goTo(this.cursor + 1, false);
  }

  #unmark() {
    const kept = this.value.filter((span) => !this.#isSelected(span));
    if (kept.length < this.value.length) this.#change(kept);
  }

  // Let a span start or end inside the selected words.
  #split() {
    const { start, end } = this.#selection;
    let at = start;
    for (const letter of lettersOf(this.characters.slice(start, end).join(""))) this.edges.add((at += length(letter)));
    this.#draw();
    this.#selectOffsets(start, start + 1);
  }

  #change(spans) {
    const { start, end } = this.#selection;
    this.history.push({ spans: this.value, start, end });
    this.value = spans.toSorted((a, b) => a[0] - b[0]);
    this.#draw();
    this.#selectOffsets(start, end);
  }

  #draw() {
    const starting = new Map(this.value.map((span) => [span[0], span]));
    const edges = [...new Set([...this.edges, ...this.value.flatMap(([start, end]) => [start, end])])].sort((a, b) => a - b);
    const drawn = document.createElement("div"); // Adding words one by one to the page takes quadratic time.
    let [parent, markEnd] = [drawn, -1];
    this.units = [];
    for (const [place, end] of edges.slice(1).entries()) {
      const [start, span] = [edges[place], starting.get(edges[place])];
      if (start === markEnd) parent = drawn;
      if (span) [parent, markEnd] = [drawn.appendChild(this.#markFor(span)), span[1]];
      const piece = this.characters.slice(start, end).join("");
      if (INVISIBLE.test(piece)) {
        parent.append(piece);
        continue;
      }
      const element = parent.appendChild(document.createElement("span"));
      element.textContent = piece;
      this.units.push({ start, end, element });
    }
    this.places = new Map(this.units.map(({ element }, place) => [element, place]));
    this.text.replaceChildren(drawn);
  }

  #markFor([start, end, label]) {
    const mark = document.createElement("mark");
    Object.assign(mark.dataset, { label, colour: this.colours.get(label) ?? "gone", span: JSON.stringify([start, end]) });
    mark.classList.toggle("right-to-left", RIGHT_TO_LEFT.test(this.characters.slice(Math.max(end - 3, start), end).join("")));
    return mark;
  }
}
