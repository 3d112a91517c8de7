// Coloring a text by the surprisal of each character, or by the activation of one hidden unit.

// A hidden unit might track these features. A feature's value changes at its `marks`, and `counts`
// says that it grows by one at every other character. An apostrophe inside a word is no quotation mark.
const FEATURES = {
  line: { name: "line breaks", marks: /\n/g, counts: true, update: () => 0 },
  word: { name: "spaces", marks: /\s/g, counts: true, update: () => 0 },
  quotes: { name: "quotation marks", marks: /(?!(?<=\p{L})['’]\p{L})\p{QMark}/gu, update: (value) => 1 - value },
  brackets: {
    name: "brackets",
    marks: /(?!\p{QMark})[\p{Ps}\p{Pe}]/gu,
    update: (depth, char) => (/\p{Ps}/u.test(char) ? depth + 1 : Math.max(depth - 1, 0)),
  },
};

const sum = (values, initial = 0) => values.reduce((a, b) => a + b, initial);
const textOf = (pieces) => pieces.map(({ text }) => text).join("");

function pearson(xs, ys) {
  const [meanX, meanY] = [sum(xs) / xs.length, sum(ys) / ys.length];
  let [xy, xx, yy] = [0, 0, 0];
  xs.forEach((x, i) => {
    xy += (x - meanX) * (ys[i] - meanY);
    xx += (x - meanX) ** 2;
    yy += (ys[i] - meanY) ** 2;
  });
  return xy / Math.sqrt(xx * yy) || 0;
}

/** Returns the layer and the unit whose activation correlates most strongly with a feature. */
function findBestUnit({ marks, counts, update }, pieces) {
  const [known, values] = [pieces.filter((piece) => piece.hidden), []];
  const marked = new Set(Array.from(textOf(known).matchAll(marks), (match) => match.index));
  let [index, value] = [0, 0];
  for (const { text } of known) {
    for (const char of text) {
      value = marked.has(index) ? update(value, char) : value + (counts ? 1 : 0);
      index += char.length;
    }
    values.push(value);
  }
  let best = { correlation: 0 };
  known[0]?.hidden.forEach((activations, layer) => {
    for (const unit of activations.keys()) {
      const correlation = pearson(values, known.map(({ hidden }) => hidden[layer][unit]));
      if (Math.abs(correlation) > Math.abs(best.correlation)) best = { layer, unit, correlation };
    }
  });
  return best;
}

class Inspector {
  static MAX_CHARS = 5000;
  static FULL_COLOR_BITS = 10;
  static UNKNOWN_BITS = Math.log2(0x110000); // `evaluate` also charges a uniform guess over Unicode.
  static MIN_CLEAR_CORRELATION = 0.5;
  // In a shorter text, one of the many units correlates with anything by chance.
  static MIN_SEARCH_CHARS = 200;
  static MIN_SEARCH_MARKS = 6;

  constructor(network, tokenizer) {
    // A piece is a character or a word. It has `text`, and `bits` and `hidden` if the model knows it.
    Object.assign(this, { network, tokenizer, job: 0, pieces: [], selected: -1 });
    byId("layer").max = network.sizes.num_layers;
    byId("unit").max = network.sizes.rnn_size;
    onTyping("passage", () => {
      this.hasUserText = true;
      this.analyze();
    });
    byId("label").addEventListener("input", () => this.analyze());
    for (const id of ["color-by", "layer", "unit"]) {
      byId(id).addEventListener("input", () => {
        byId("find").value = "";
        this.render();
      });
    }
    byId("find").addEventListener("input", () => this.findUnit());
    const box = byId("colored");
    for (const type of ["click", "pointerover"]) {
      box.addEventListener(type, (event) => this.select([...box.children].indexOf(event.target)));
    }
    box.addEventListener("keydown", (event) => {
      const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (offset) this.select(this.selected + offset)?.scrollIntoView({ block: "nearest" });
    });
    byId("inspector").hidden = false;
  }

  /** The browser may have refilled the fields. */
  start(generatedText) {
    this.hasUserText = ![generatedText, ""].includes(byId("passage").value);
    this.analyze();
  }

  /** Shows the generated text, until the user enters another text. */
  suggest(text) {
    if (this.hasUserText || text === byId("passage").value) return;
    byId("passage").value = text;
    this.analyze();
  }

  /** Splits a text as `evaluate` does. The model reads each record from its initial state. */
  splitRecords(text) {
    if (this.tokenizer.endId === null) return [text];
    const records = text.split(this.tokenizer.ids.has("\n") ? /\n\s*\n/ : "\n");
    return records.map((record) => record.trim()).filter(Boolean);
  }

  async analyze() {
    const { network, tokenizer } = this;
    const [job, pause, pieces] = [++this.job, makePause(), []];
    const allChars = [...tokenizer.normalize(byId("passage").value)];
    const chars = allChars.slice(0, Inspector.MAX_CHARS);
    const start = Decoder.start(network, tokenizer, byId("label").value);
    const showProgress = () => {
      const percent = Math.min(Math.floor((100 * pieces.length) / chars.length), 99);
      byId("color-caption").textContent = `Reading… ${percent}%`;
    };
    byId("colored").ariaBusy = true;
    for (const record of this.splitRecords(chars.join(""))) {
      const decoder = start.copy();
      for (const text of tokenizer.pieces(record)) {
        const ids = tokenizer.tokenize(tokenizer.readable(text)).map((token) => tokenizer.ids.get(token));
        pieces.push(ids.length ? this.scorePiece(text, ids, decoder) : { text });
        await pause(showProgress);
        if (job !== this.job) return;
      }
      if (tokenizer.endId === null) continue;
      pieces.push({ ...this.scorePiece(tokenizer.recordSeparator, [tokenizer.endId], decoder), isEnd: true });
    }
    Object.assign(this, { pieces, selected: -1, isTruncated: allChars.length > chars.length });
    byId("colored").ariaBusy = false;
    this.findUnit();
  }

  /** A piece can have several tokens, such as the bytes of one character. */
  scorePiece(text, ids, decoder) {
    let bits;
    for (const id of ids) {
      const { probs } = decoder;
      if (probs) bits = (bits ?? 0) - Math.log2(probs[id]);
      decoder.feed(id);
    }
    return { text, bits, hidden: decoder.hidden };
  }

  findUnit() {
    const feature = FEATURES[byId("find").value];
    if (!feature) return this.render();
    const countMarks = (text) => text.match(feature.marks)?.length ?? 0;
    const text = textOf(this.pieces.filter((piece) => piece.hidden));
    if (!countMarks(`${text}\0${this.tokenizer.characters.join("\0")}`)) {
      return this.render(`This model doesn't know ${feature.name}, so no unit tracks them.`);
    }
    const { MIN_SEARCH_CHARS: chars, MIN_SEARCH_MARKS: marks } = Inspector;
    if (text.length < chars || countMarks(text) < marks) {
      return this.render(`This text is not enough. Paste at least ${chars} characters with ${marks} ${feature.name}.`);
    }
    const { layer, unit, correlation } = findBestUnit(feature, this.pieces);
    if (correlation) [byId("layer").value, byId("unit").value] = [layer + 1, unit + 1];
    const warning = Math.abs(correlation) < Inspector.MIN_CLEAR_CORRELATION ? "No unit tracks that clearly. " : "";
    this.render(`${warning}This unit has the strongest correlation, ${correlation.toFixed(2)}; 1 or −1 is perfect.`);
  }

  render(message = "") {
    const byUnit = byId("color-by").value === "unit";
    const [layer, unit] = [readNumber("layer"), readNumber("unit")];
    const valueOf = (piece) => (byUnit ? piece.hidden?.[layer - 1]?.[unit - 1] : piece.bits);
    const values = this.pieces.map(valueOf).filter((value) => value !== undefined);
    const maxValue = byUnit ? Math.max(1e-6, ...values.map(Math.abs)) : Inspector.FULL_COLOR_BITS;

    const spans = this.pieces.map((piece) => {
      const span = element("span", piece.isEnd ? `¶${piece.text}` : piece.text);
      if (!piece.hidden) Object.assign(span, { className: "unknown", title: "unknown to the model, and skipped" });
      const value = valueOf(piece);
      if (value === undefined) return span;
      const opacity = 0.7 * Math.min(Math.abs(value) / maxValue, 1);
      span.style.background = `rgb(var(${value < 0 ? "--cool" : "--warm"}) / ${opacity})`;
      span.title = `${value.toFixed(2)}${byUnit ? "" : " bits"}`;
      return span;
    });
    byId("colored").replaceChildren(...spans);
    for (const id of ["unit-controls", "about-units"]) byId(id).hidden = !byUnit;
    byId("about-surprisal").hidden = byUnit;
    byId("about-unknown").hidden = this.pieces.every((piece) => piece.hidden);
    byId("about-ends").hidden = this.tokenizer.endId === null;
    byId("scale").hidden = !values.length;
    byId("scale").className = byUnit ? "signed" : "";
    byId("scale-low").textContent = byUnit ? (-maxValue).toFixed(2) : "0 bits: expected";
    byId("scale-high").textContent = byUnit ? maxValue.toFixed(2) : `${maxValue} bits: unexpected`;
    byId("readout").textContent = "Tap a character, or use the arrow keys, to see its value.";

    if (!byUnit) message = values.length ? `${this.bitsPerChar().toFixed(2)} bits per character, on average.` : "";
    if (this.isTruncated) message += ` Only the first ${Inspector.MAX_CHARS} characters are shown.`;
    if (byUnit && !(layer && unit)) {
      const { num_layers, rnn_size } = this.network.sizes;
      message = `Choose a layer from 1 to ${num_layers}, and a unit from 1 to ${rnn_size}.`;
    }
    byId("color-caption").textContent = message;
  }

  bitsPerChar() {
    const countChars = (pieces) => sum(pieces.map(({ text, isEnd }) => (isEnd ? 1 : [...text].length)));
    const scored = this.pieces.filter((piece) => piece.bits !== undefined);
    const numUnknown = countChars(this.pieces.filter((piece) => !piece.hidden));
    const bits = sum(scored.map((piece) => piece.bits), numUnknown * Inspector.UNKNOWN_BITS);
    return bits / (countChars(scored) + numUnknown);
  }

  select(index) {
    const spans = byId("colored").children;
    if (!spans[index]) return null;
    spans[this.selected]?.classList.remove("selected");
    spans[index].classList.add("selected");
    this.selected = index;
    const { text, isEnd } = this.pieces[index];
    byId("readout").textContent = `${visibleName(isEnd ? "<end>" : text)}: ${spans[index].title || "no value here"}`;
    return spans[index];
  }
}
