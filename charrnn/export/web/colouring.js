// A text coloured by the model's surprise at each character, or by one hidden unit.

class Colouring {
  static MOST_CHARACTERS = 5000;
  static FULL_COLOUR_BITS = 10;
  static UNKNOWN_BITS = Math.log2(0x110000); // as in `evaluate`: a blind guess from all of Unicode
  static CLEAR_FIT = 0.5;

  constructor(network, vocabulary) {
    // A mark is one character or word: its `text`, and if the model knows it, its `bits` and `units`.
    Object.assign(this, { network, vocabulary, job: 0, marks: [], chosen: -1 });
    byId("layer").max = network.sizes.num_layers;
    byId("unit").max = network.sizes.rnn_size;
    onTyping("passage", () => {
      this.isUsersText = true;
      this.read();
    });
    byId("label").addEventListener("input", () => this.read());
    for (const id of ["colour-by", "layer", "unit"]) {
      byId(id).addEventListener("input", () => {
        byId("find").value = "";
        this.paint();
      });
    }
    byId("find").addEventListener("input", () => this.findUnit());
    const box = byId("coloured");
    for (const kind of ["click", "pointerover"]) {
      box.addEventListener(kind, (event) => this.choose([...box.children].indexOf(event.target)));
    }
    box.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (move) this.choose(this.chosen + move)?.scrollIntoView({ block: "nearest" });
    });
    byId("colouring").hidden = false;
  }

  /** Show the model's own writing until the user pastes something. */
  suggest(text) {
    if (this.isUsersText) return;
    byId("passage").value = text;
    this.read();
  }

  /** The texts that are each read from the start, as `evaluate` cuts them. */
  cut(text) {
    if (this.vocabulary.end === null) return [text];
    const blankLines = this.vocabulary.ids.has("\n") ? /\n\s*\n/ : "\n";
    const records = text.split(blankLines);
    return records.map((record) => record.trim()).filter(Boolean);
  }

  async read() {
    const { network, vocabulary } = this;
    const [job, pace, marks] = [++this.job, pacer(), []];
    const pasted = byId("passage").value;
    const typed = [...(vocabulary.cleaning.verbatim ? pasted : pasted.normalize("NFC"))];
    const shown = typed.slice(0, Colouring.MOST_CHARACTERS);
    const opening = Reading.opening(network, vocabulary, byId("label").value);
    const report = () => {
      const percent = Math.min(Math.floor((100 * marks.length) / shown.length), 99);
      byId("colour-key").textContent = `Reading… ${percent}%`;
    };
    byId("coloured").ariaBusy = true;
    for (const text of this.cut(shown.join(""))) {
      const reading = opening.copy();
      for (const char of vocabulary.pieces(text)) {
        const ids = vocabulary.split(char).map((token) => vocabulary.ids.get(token));
        marks.push(ids.includes(undefined) ? { text: char } : this.mark(char, ids, reading));
        await pace(report);
        if (job !== this.job) return;
      }
      if (vocabulary.end === null) continue;
      marks.push({ ...this.mark(vocabulary.between, [vocabulary.end], reading), isEnd: true });
    }
    Object.assign(this, { marks, chosen: -1, isCut: typed.length > shown.length });
    byId("coloured").ariaBusy = false;
    this.findUnit();
  }

  /** A character is several tokens to a model of bytes. */
  mark(text, ids, reading) {
    let bits;
    for (const id of ids) {
      const { odds } = reading;
      if (odds) bits = (bits ?? 0) - Math.log2(odds[id]);
      reading.read(id);
    }
    return { text, bits, units: reading.units };
  }

  findUnit() {
    const feature = FEATURES[byId("find").value];
    if (!feature) return this.paint();
    const isMark = (text) => [...text].some((char) => feature.marks.includes(char));
    if (!this.vocabulary.characters.some(isMark) && !this.marks.some((each) => each.isEnd && isMark("\n"))) {
      return this.paint(`This model doesn't know ${feature.name}, so no unit tracks them.`);
    }
    if (!this.marks.some(({ text, units }) => units && isMark(text))) {
      return this.paint(`This text has no ${feature.name}. Paste one that has.`);
    }
    const { layer, unit, fit } = bestUnit(feature, this.marks);
    if (fit) [byId("layer").value, byId("unit").value] = [layer + 1, unit + 1];
    const verdict = Math.abs(fit) < Colouring.CLEAR_FIT ? "No unit tracks that clearly. This" : "This";
    this.paint(`${verdict} unit fits best, with a correlation of ${fit.toFixed(2)}; 1 or −1 is perfect.`);
  }

  paint(remark = "") {
    const byUnit = byId("colour-by").value === "unit";
    const [layer, unit] = [numberIn("layer"), numberIn("unit")];
    const valueOf = (mark) => (byUnit ? mark.units?.[layer - 1]?.[unit - 1] : mark.bits);
    const values = this.marks.map(valueOf).filter((value) => value !== undefined);
    const full = byUnit ? Math.max(1e-6, ...values.map(Math.abs)) : Colouring.FULL_COLOUR_BITS;

    byId("coloured").replaceChildren(
      ...this.marks.map((mark) => {
        const [span, value] = [element("span", mark.isEnd ? `¶${mark.text}` : mark.text), valueOf(mark)];
        if (!mark.units) [span.className, span.title] = ["unknown", "unknown to the model, and skipped"];
        if (value === undefined) return span;
        const strength = 0.7 * Math.min(Math.abs(value) / full, 1);
        span.style.background = `rgb(var(${value < 0 ? "--cool" : "--warm"}) / ${strength})`;
        span.title = `${value.toFixed(2)}${byUnit ? "" : " bits"}`;
        return span;
      }),
    );
    for (const id of ["unit-controls", "about-units"]) byId(id).hidden = !byUnit;
    byId("about-surprise").hidden = byUnit;
    byId("about-unknown").hidden = this.marks.every((mark) => mark.units);
    byId("about-ends").hidden = this.vocabulary.end === null;
    byId("scale").hidden = !values.length;
    byId("scale").className = byUnit ? "signed" : "";
    byId("scale-low").textContent = byUnit ? (-full).toFixed(2) : "0 bits: expected";
    byId("scale-high").textContent = byUnit ? full.toFixed(2) : `${full} bits: astonished`;
    byId("readout").textContent = "Tap a character, or use the arrow keys, to see its value.";
    byId("colour-key").textContent = this.caption(byUnit, layer && unit, values, remark);
  }

  caption(byUnit, isUnitSound, values, remark) {
    const { num_layers, rnn_size } = this.network.sizes;
    if (byUnit && !isUnitSound) return `Choose a layer from 1 to ${num_layers}, and a unit from 1 to ${rnn_size}.`;
    const lengths = this.marks.filter((mark) => mark.bits !== undefined).map((mark) => (mark.isEnd ? 1 : [...mark.text].length));
    const unknown = [...this.marks.filter((mark) => !mark.units).map((mark) => mark.text).join("")].length;
    const bits = values.reduce((a, b) => a + b, unknown * Colouring.UNKNOWN_BITS);
    const mean = bits / lengths.reduce((a, b) => a + b, unknown);
    const figure = byUnit ? remark : values.length ? `${mean.toFixed(2)} bits a character, on average.` : "";
    return figure + (this.isCut ? ` These are the first ${Colouring.MOST_CHARACTERS} characters.` : "");
  }

  choose(at) {
    const spans = byId("coloured").children;
    if (!spans[at]) return null;
    spans[this.chosen]?.classList.remove("chosen");
    spans[(this.chosen = at)].classList.add("chosen");
    const name = visible(this.marks[at].isEnd ? "<end>" : this.marks[at].text);
    byId("readout").textContent = `${name}: ${spans[at].title || "no value here"}`;
    return spans[at];
  }
}
