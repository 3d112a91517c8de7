// The controls for generating text. Undo and Redo can restore any text that they remove.

/** A subclass defines `context`, `addToken`, `beginText` and `addPieces`. */
class Playground {
  static NUM_PROBS_SHOWN = 10;

  constructor(network, tokenizer, onGenerated, data) {
    Object.assign(this, { network, tokenizer, onGenerated, output: byId("output") });
    Object.assign(this, { undoStack: [], redoStack: [], usedPrompt: "", isOpening: false });
    this.job = 0; // Starting a new job cancels the older ones.
    this.worker = new Worker(URL.createObjectURL(new Blob([byId("engine").textContent, byId("worker").textContent])));
    this.worker.postMessage(data);
    this.worker.onmessage = ({ data: message }) => message.job === this.job && this.receive(message);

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
    onClick("restart", () => this.generate({ restart: true }));
    onClick("undo", () => this.restore(this.undoStack, this.redoStack));
    onClick("redo", () => this.restore(this.redoStack, this.undoStack));
    onClick("copy", () => this.copy());
    for (const id of ["prompt", "output", "label"]) onTyping(id, () => this.preview());
    onTyping("output", () => (this.isOpening = false));
    byId("temperature").addEventListener("input", () => this.showProbs());
    byId("generate-form").addEventListener("keydown", (event) => {
      const isOneLine = event.target.type === "number" || (event.target.id === "prompt" && !event.shiftKey);
      if (event.key !== "Enter" || event.isComposing || !(isOneLine || event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.generate();
    });
    byId("generate-form").addEventListener("submit", (event) => event.preventDefault());
  }

  get temperature() {
    return byId("temperature").valueAsNumber;
  }

  /** Returns a function that tells whether this job is still the newest one. */
  startJob(isGenerating) {
    // The user hasn't asked for the opening text, so Generate replaces it even while it grows.
    this.isGenerating = isGenerating && !this.isOpening;
    byId("generate").textContent = this.isGenerating ? "Stop" : "Generate";
    this.output.ariaBusy = isGenerating;
    const job = ++this.job;
    this.worker.postMessage({ job });
    return () => job === this.job;
  }

  /** Fills the empty page with a first sample. */
  showOpening() {
    this.isOpening = true;
    this.request();
  }

  generate({ restart = false } = {}) {
    const invalid = ["length", "particles", "seed"].map(byId).find((field) => !field.validity.valid);
    if (invalid) {
      const [min, max] = [invalid.min, invalid.max].map((limit) => Number(limit).toLocaleString("en"));
      const name = invalid.labels[0].textContent.trim();
      byId("problem").textContent = `${name}: enter a whole number from ${min} to ${max}.`;
      return invalid.focus();
    }
    this.beginEdit();
    if (restart) this.output.value = "";
    this.request();
    this.output.scrollIntoView({ block: "nearest" });
  }

  request() {
    const prompt = byId("prompt");
    if (this.tokenizer.pattern) prompt.value = prompt.value.replace(/ +$/, ""); // A word brings its own space.
    const seed = readNumber("seed") ?? Math.floor(Math.random() * 1e6);
    const particles = readNumber("particles") ?? undefined;
    const options = { seed, particles, temperature: this.temperature, label: byId("label").value };
    const context = this.context();
    this.startJob(true);
    this.showUnknown(context);
    this.showProbs();
    byId("status").textContent = `Generated with seed ${seed}.`;
    this.worker.postMessage({ job: this.job, prompt: context, ...this.beginText(options) });
  }

  receive({ pieces, error, isDone }) {
    const start = performance.now();
    this.addPieces(pieces);
    // Asking for more only after an equal pause leaves half of the time for clicks and keys.
    if (!isDone) return void setTimeout(() => this.worker.postMessage({ job: this.job }), performance.now() - start);
    this.onGenerated(this.output.value);
    this.preview();
    if (error) byId("problem").textContent = error;
  }

  /** Stops generating, and shows the probabilities of the next token. */
  async preview() {
    const [isCurrent, pause] = [this.startJob(false), makePause()];
    this.showUnknown(this.context());
    this.showProbs();
    const steps = Decoder.prefill(this.network, this.tokenizer, this.context(), byId("label").value, false);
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

  /** Saves the text for Undo. An opening that the user hasn't touched is then removed. */
  beginEdit({ keepsOpening = false } = {}) {
    this.save(this.undoStack);
    if (this.isOpening && !keepsOpening) this.output.value = "";
    this.isOpening = false;
  }

  save(stack) {
    const { usedPrompt, isOpening } = this;
    if (this.output.value !== stack.at(-1)?.text) stack.push({ text: this.output.value, usedPrompt, isOpening });
    byId("undo").disabled = !this.undoStack.length;
    byId("redo").disabled = !this.redoStack.length;
  }

  restore(from, to) {
    const { text, usedPrompt, isOpening } = from.pop();
    this.save(to);
    Object.assign(this, { usedPrompt, isOpening });
    this.output.value = text;
    this.preview();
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

  showUnknown(context) {
    const quote = (char) => (visibleName(char) === char ? `“${char}”` : `a ${visibleName(char)}`);
    const describe = ([char, near]) => (near ? `reads ${quote(char)} as ${quote(near)}` : `skips ${quote(char)}`);
    const unknown = this.tokenizer.findUnknown(context.slice(-Decoder.MAX_CONTEXT_CHARS));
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

/** Continuous text is continued from its end. A new prompt starts a new passage below it. */
class TextPlayground extends Playground {
  get hasNewPrompt() {
    const prompt = byId("prompt").value;
    return !this.output.value || (prompt !== "" && prompt !== this.usedPrompt);
  }

  context() {
    return this.hasNewPrompt ? byId("prompt").value : this.output.value;
  }

  appendNewPrompt() {
    if (!this.hasNewPrompt) return;
    if (this.output.value) this.append("\n\n");
    this.usedPrompt = byId("prompt").value;
    this.append(this.usedPrompt);
  }

  addToken(id) {
    this.beginEdit({ keepsOpening: !this.hasNewPrompt });
    this.appendNewPrompt();
    this.append(this.advance(id));
  }

  beginText(options) {
    this.appendNewPrompt();
    return { options: { ...options, n: readNumber("length") ?? undefined } };
  }

  addPieces(pieces) {
    this.append(pieces.join(""));
  }
}

/** A record is added to the list only when it is complete. */
class RecordPlayground extends Playground {
  constructor(network, tokenizer, onGenerated, data) {
    super(network, tokenizer, onGenerated, data);
    this.defaultCount = Math.min(Math.max(Math.floor(200 / data.longestRecord), 2), 10);
    byId("prompt-name").textContent = "Prompt (the start of each record)";
    byId("length-name").textContent = "Records";
    byId("length").placeholder = this.defaultCount;
    byId("generate-hint").textContent = "Generate adds new records to the list, which you can edit.";
  }

  context() {
    return byId("prompt").value;
  }

  addToken(id) {
    if (id !== this.tokenizer.endId) return void (byId("prompt").value += this.advance(id));
    this.beginEdit();
    this.addPieces([byId("prompt").value]);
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
