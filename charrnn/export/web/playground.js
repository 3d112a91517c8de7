// The controls for generating text. Undo and Redo can restore any text that they remove.

/** A subclass defines `field`, `addToken`, `beginText` and `addPieces`. */
class Playground {
  static NUM_PROBS_SHOWN = 10;

  constructor(network, tokenizer, onChanged, data) {
    Object.assign(this, { network, tokenizer, onChanged, output: byId("output"), prompt: byId("prompt") });
    Object.assign(this, { undoStack: [], redoStack: [], lastField: this.output });
    this.origin = ""; // It says how the text in the box was made.
    this.job = 0; // Starting a new job cancels the older ones.
    this.send = connect(data, (message) => message.job === this.job && this.receive(message));

    byId("particles").value = data.search.particles;
    byId("temperature").value = data.search.particles > 1 ? data.search.temperature : 1;
    byId("label").append(...tokenizer.labels.toSorted().map((label) => new Option(label, label)));
    byId("label-choice").hidden = !tokenizer.labels.length;
    this.probButtons = this.makeProbButtons();
    this.listen();
    byId("playground").hidden = false;
  }

  listen() {
    const onClick = (id, handler) => byId(id).addEventListener("click", handler);
    onClick("generate", ({ detail: clicks }) => {
      if (clicks > 1) return; // The second half of a double click would stop the first.
      if (this.isGenerating) this.preview();
      else this.generate();
    });
    onClick("continue", () => this.generate({ continues: true }));
    onClick("undo", () => this.restore(this.undoStack, this.redoStack));
    onClick("redo", () => this.restore(this.redoStack, this.undoStack));
    onClick("copy", () => this.copy());
    onTyping("output", () => {
      this.origin = "";
      byId("controls").open = true; // Whoever edits the text needs Continue and Undo.
    });
    for (const field of [this.prompt, this.output]) {
      field.addEventListener("compositionstart", () => this.preview(field));
      onTyping(field.id, () => this.preview(field));
    }
    onTyping("label", () => this.preview());
    byId("temperature").addEventListener("input", () => this.showProbs());
    byId("playground").addEventListener("keydown", (event) => {
      const isOneLine = event.target.type === "number" || (event.target === this.prompt && !event.shiftKey);
      if (event.key !== "Enter" || event.isComposing || !(isOneLine || event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.generate({ continues: event.target === this.output });
    });
    byId("playground").addEventListener("submit", (event) => event.preventDefault());
  }

  /** Fills an empty page with a first sample. */
  start() {
    if (this.output.value) this.preview();
    else this.request();
  }

  get temperature() {
    return byId("temperature").valueAsNumber;
  }

  /** Returns a function that tells whether this job is still the newest one. */
  startJob(isGenerating) {
    this.isGenerating = this.output.ariaBusy = isGenerating;
    byId("generate").textContent = isGenerating ? "Stop" : "Generate";
    byId("status").textContent = isGenerating ? "Generating…" : this.origin;
    byId("progress").hidden = !isGenerating;
    byId("progress").removeAttribute("value");
    const job = ++this.job;
    this.send({ job });
    return () => job === this.job;
  }

  generate({ continues = false } = {}) {
    const invalid = ["length", "particles", "seed"].map(byId).find((field) => !field.validity.valid);
    if (invalid) {
      const [min, max] = [invalid.min, invalid.max].map((limit) => Number(limit).toLocaleString("en"));
      const name = invalid.labels[0].textContent.trim();
      byId("problem").textContent = `${name}: enter a whole number from ${min} to ${max}.`;
      return invalid.focus();
    }
    this.save(this.undoStack);
    if (!continues) this.output.value = "";
    this.request();
    this.output.scrollIntoView({ block: "nearest" });
  }

  request() {
    const { prompt } = this;
    if (this.tokenizer.pattern) prompt.value = prompt.value.replace(/ +$/, ""); // A word brings its own space.
    const seed = readNumber("seed") ?? Math.floor(Math.random() * 1e6);
    const particles = readNumber("particles") ?? undefined;
    this.origin = `${this.output.value ? "The last part was added" : "Generated"} with seed ${seed}.`;
    this.lastField = this.output;
    const request = this.beginText({ seed, particles, temperature: this.temperature, label: byId("label").value });
    this.startJob(true);
    this.showUnknown();
    this.showProbs();
    this.send({ job: this.job, prompt: this.field.value, ...request });
  }

  receive({ pieces, progress, error, isDone }) {
    const start = performance.now();
    this.addPieces(pieces);
    if (progress) byId("progress").value = progress;
    // Asking for more only after an equal pause leaves half of the time for clicks and keys.
    if (!isDone) return void setTimeout(() => this.send({ job: this.job }), performance.now() - start);
    this.preview();
    if (error) byId("problem").textContent = error;
  }

  /** Stops generating, and shows the probabilities of the next token. */
  async preview(lastField = this.lastField) {
    const [isCurrent, pause] = [this.startJob(false), makePause()];
    this.lastField = lastField;
    this.onChanged(this.output.value);
    this.showUnknown();
    this.showProbs();
    const steps = Decoder.prefill(this.network, this.tokenizer, this.field.value, byId("label").value, false);
    let step;
    while (!(step = steps.next()).done) {
      await pause();
      if (!isCurrent()) return;
    }
    Object.assign(this, { decoder: step.value, pendingBytes: [], decodedJob: this.job });
    this.showProbs();
  }

  /** Feeds one more token to the model, and returns its text. */
  advance(id) {
    this.decoder.feed(id);
    this.pendingBytes.push(this.tokenizer.tokens[id]);
    const text = this.tokenizer.detokenize(this.pendingBytes);
    if (text) this.pendingBytes = [];
    return text;
  }

  /** Keeps the selection, and scrolls down only if the view was already at the end. */
  append(text) {
    const { output } = this;
    const [top, end] = [output.scrollTop, output.value.length];
    const isAtEnd = top + output.clientHeight >= output.scrollHeight - 8;
    output.setRangeText(text, end, end, "preserve");
    output.scrollTop = isAtEnd ? output.scrollHeight : top;
  }

  /** Adds text that the user has chosen to the box. */
  edit(pieces) {
    this.save(this.undoStack);
    this.addPieces(pieces);
    this.origin = byId("status").textContent = "";
    this.onChanged(this.output.value);
  }

  save(stack) {
    if (this.output.value !== stack.at(-1)?.text) stack.push({ text: this.output.value, origin: this.origin });
    byId("undo").disabled = !this.undoStack.length;
    byId("redo").disabled = !this.redoStack.length;
  }

  restore(from, to) {
    const { text, origin } = from.pop();
    this.save(to);
    [this.output.value, this.origin] = [text, origin];
    this.preview(this.output);
  }

  async copy() {
    try {
      await navigator.clipboard.writeText(this.output.value);
      byId("status").textContent = "Copied.";
    } catch {
      this.output.select();
      byId("status").textContent = "The text is selected. Copy it as you usually do.";
    }
  }

  showUnknown() {
    const quote = (char) => (visibleName(char) === char ? `“${char}”` : `a ${visibleName(char)}`);
    const describe = ([char, near]) => (near ? `reads ${quote(char)} as ${quote(near)}` : `skips ${quote(char)}`);
    const unknown = this.tokenizer.findUnknown(this.field.value.slice(-Decoder.MAX_CONTEXT_CHARS));
    const list = [...unknown].slice(0, 8).map(describe).join(", ");
    byId("unknown").textContent = list ? `The model doesn't know every character. It ${list}.` : "";
    byId("problem").textContent = "";
  }

  /** The buttons are made once and then relabeled, so that they keep the keyboard focus. */
  makeProbButtons() {
    const allowed = [...this.tokenizer.allowedIds].filter((id) => id !== null);
    return allowed.slice(0, Playground.NUM_PROBS_SHOWN).map(() => {
      const button = element("button");
      button.addEventListener("click", () => {
        if (this.decodedJob !== this.job) return; // The buttons are still those of an older text.
        this.addToken(Number(button.value));
        this.showProbs();
      });
      byId("probs").append(element("li", button));
      return button;
    });
  }

  showProbs() {
    const { decoder, temperature } = this;
    byId("temperature-value").textContent = byId("probs-temperature").textContent = temperature.toFixed(2);
    byId("probs-field").textContent = this.field === this.prompt ? "prompt" : "text";
    byId("probs").ariaBusy = this.decodedJob !== this.job;
    if (!decoder) return;
    const allowed = this.tokenizer.allowedAfter(decoder.lastId);
    const logits = decoder.probs.map((prob, id) => (allowed.has(id) ? Math.log(prob + Number.MIN_VALUE) : -Infinity));
    const probs = softmax(logits, temperature);
    const rankedIds = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
    this.probButtons.forEach((button, rank) => {
      const id = rankedIds[rank];
      const percent = `${(100 * probs[id]).toFixed(1)}%`;
      const name = this.tokenizer.displayName(this.tokenizer.tokens[id], this.pendingBytes);
      button.value = id;
      button.style.setProperty("--percent", percent);
      button.replaceChildren(element("span", name), element("span", percent));
    });
  }
}

class TextPlayground extends Playground {
  /** The probabilities are for the end of this field. */
  get field() {
    return this.lastField;
  }

  addToken(id) {
    if (this.field === this.prompt) this.prompt.value += this.advance(id);
    else this.edit([this.advance(id)]);
  }

  beginText(options) {
    if (!this.output.value) this.append(this.prompt.value);
    return { options: { ...options, n: readNumber("length") ?? undefined } };
  }

  addPieces(pieces) {
    this.append(pieces.join(""));
  }
}

/** A record is added to the list only when it is complete. */
class RecordPlayground extends Playground {
  constructor(network, tokenizer, onChanged, data) {
    super(network, tokenizer, onChanged, data);
    this.defaultCount = Math.min(Math.max(Math.floor(200 / data.longestRecord), 2), 10);
    byId("prompt-name").textContent = "Prompt (the start of each record)";
    byId("length-name").textContent = "Records";
    byId("length").placeholder = this.defaultCount;
    byId("generate-hint").textContent =
      "Generate starts a list, and Continue adds to it. Some records may also be in the training text.";
  }

  get field() {
    return this.prompt;
  }

  addToken(id) {
    if (id === this.tokenizer.endId) this.edit([this.prompt.value]);
    else this.prompt.value += this.advance(id);
  }

  beginText(options) {
    const seen = this.output.value.split(this.tokenizer.recordSeparator).filter(Boolean);
    // With a fixed seed, a longer list would otherwise get only the records that it already has.
    const seed = (options.seed + 1_000_003 * seen.length) % 2 ** 32;
    return { options: { ...options, seed }, records: { count: readNumber("length") ?? this.defaultCount, seen } };
  }

  addPieces(records) {
    const { recordSeparator } = this.tokenizer;
    if (records.length) this.append((this.output.value ? recordSeparator : "") + records.join(recordSeparator));
  }
}
