// The controls for generating text. Undo can restore any text that they remove.

/** A subclass defines `context`, `addToken` and `generateMore`. */
class Playground {
  static NUM_PROBS_SHOWN = 10;
  static MAX_CONTEXT_CHARS = 500; // The model remembers little from further back.

  constructor(network, tokenizer, onGenerated) {
    Object.assign(this, { network, tokenizer, onGenerated, undoStack: [], output: byId("output") });
    this.job = 0; // Starting a new job cancels the older ones.
    const onClick = (id, handler) => byId(id).addEventListener("click", handler);
    onClick("generate", () => (this.isGenerating ? this.startJob(false) : this.generate()));
    onClick("restart", () => this.generate({ restart: true }));
    onClick("undo", () => this.undo());
    onClick("copy", () => this.copy());
    onClick("fix", () => this.replaceUnknown());
    for (const id of ["prompt", "output", "label"]) onTyping(id, () => this.preview());
    byId("temperature").addEventListener("input", () => this.showProbs());
    byId("generate-form").addEventListener("keydown", (event) => {
      const isSubmit = event.ctrlKey || event.metaKey || event.target.type === "number";
      if (event.key === "Enter" && isSubmit && !event.isComposing) byId("generate").click();
    });
    byId("generate-form").addEventListener("submit", (event) => event.preventDefault());
    byId("label").append(...tokenizer.labels.toSorted().map((label) => new Option(label, label)));
    byId("label-choice").hidden = !tokenizer.labels.length;
    this.probButtons = this.makeProbButtons();
    byId("playground").hidden = false;
  }

  get temperature() {
    return byId("temperature").valueAsNumber;
  }

  /** Returns a function that tells whether this job is still the newest one. */
  startJob(isGenerating) {
    this.isGenerating = isGenerating;
    byId("generate").textContent = isGenerating ? "Stop" : "Generate";
    this.output.ariaBusy = isGenerating;
    const job = ++this.job;
    return () => job === this.job;
  }

  /** Feeds the context to the model. Returns false for unknown characters or a canceled job. */
  async prefill(isCurrent, pause) {
    const { network, tokenizer } = this;
    const [context, label] = [this.context(), byId("label").value];
    const text = [...context].slice(-Playground.MAX_CONTEXT_CHARS).join("");
    const isCached = this.prefilled?.context === context && this.prefilled.label === label;
    this.showUnknown(isCached ? new Map() : tokenizer.findUnknown(text));
    if (isCached || this.unknown.size) return isCached;

    const decoder = Decoder.start(network, tokenizer, label);
    const tokens = tokenizer.tokenize(text);
    if (!tokens.length && tokenizer.endId === null) {
      tokens.push(tokenizer.ids.has("\n") ? "\n" : tokenizer.tokens[[...tokenizer.allowedIds][0]]);
    }
    for (const token of tokens) {
      decoder.feed(tokenizer.ids.get(token));
      await pause();
      if (!isCurrent()) return false;
    }
    Object.assign(this, { decoder, prefilled: { context, label }, pendingBytes: [] });
    return true;
  }

  /** Feeds one more token to the model, and returns its text. */
  advance(id) {
    this.decoder.feed(id);
    this.pendingBytes.push(this.tokenizer.tokens[id]);
    const text = this.tokenizer.detokenize(this.pendingBytes);
    if (text) this.pendingBytes = [];
    this.prefilled.context += text;
    return text;
  }

  async preview() {
    if (await this.prefill(this.startJob(false), makePause())) this.showProbs();
  }

  async generate({ restart = false } = {}) {
    const [isCurrent, pause, prompt] = [this.startJob(true), makePause(), byId("prompt")];
    // A word token includes the space before it.
    if (this.tokenizer.pattern) prompt.value = prompt.value.replace(/ +$/, "");
    this.saveForUndo();
    if (restart && !this.tokenizer.findUnknown(prompt.value).size) this.output.value = "";
    if (await this.prefill(isCurrent, pause)) {
      const seed = readNumber("seed") ?? Math.floor(Math.random() * 1e6);
      byId("status").textContent = `Generated with seed ${seed}.`;
      // The text's length is mixed in, so that a fixed seed doesn't repeat the same continuation.
      const random = seededRandom(seed + 1_000_003 * this.output.value.length);
      const count = readNumber("length") ?? Number(byId("length").defaultValue);
      const shouldContinue = async (beforePaint) => {
        await pause(() => {
          beforePaint?.();
          this.showProbs();
        });
        return isCurrent();
      };
      await this.generateMore(count, random, shouldContinue);
      this.showProbs();
      this.onGenerated(this.output.value);
    }
    if (isCurrent()) this.startJob(false);
  }

  /** Keeps the selection, and scrolls down only if the view was already at the end. */
  append(text) {
    const { output } = this;
    const [top, end] = [output.scrollTop, output.value.length];
    const isAtEnd = top + output.clientHeight >= output.scrollHeight - 8;
    output.setRangeText(text, end, end, "preserve");
    output.scrollTop = isAtEnd ? output.scrollHeight : top;
  }

  saveForUndo() {
    if (this.output.value !== this.undoStack.at(-1)) this.undoStack.push(this.output.value);
    byId("undo").disabled = false;
  }

  undo() {
    this.output.value = this.undoStack.pop();
    byId("undo").disabled = !this.undoStack.length;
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

  showUnknown(unknown) {
    const quote = (char) => (visibleName(char) === char ? `“${char}”` : `a ${visibleName(char)}`);
    const describe = ([char, near]) => (near ? `${quote(char)} (the nearest is ${quote(near)})` : quote(char));
    const list = [...unknown].slice(0, 8).map(describe).join(", ");
    byId("problem").textContent = list ? `The model doesn't know ${list}.` : "";
    const canReplace = [...unknown.values()].some(Boolean);
    byId("fix").textContent = canReplace ? "Use the nearest characters" : "Remove unknown characters";
    byId("fix").hidden = !unknown.size;
    byId("probs").inert = unknown.size > 0;
    this.unknown = unknown;
  }

  replaceUnknown() {
    const field = this.tokenizer.findUnknown(byId("prompt").value).size ? byId("prompt") : this.output;
    this.saveForUndo();
    field.value = Array.from(field.value.normalize("NFC"), (char) => this.unknown.get(char) ?? char).join("");
    field.focus();
    this.preview();
  }

  /** Returns the distribution to sample from: only the allowed tokens, at the temperature. */
  samplingProbs(decoder, temperature = this.temperature) {
    const allowed = this.tokenizer.allowedAfter(decoder.lastId);
    const toLogit = (prob, id) => (allowed.has(id) ? Math.log(prob + Number.MIN_VALUE) : -Infinity);
    return softmax(decoder.probs.map(toLogit), temperature);
  }

  /** The buttons are made once and then relabeled, so that they keep the keyboard focus. */
  makeProbButtons() {
    const allowed = [...this.tokenizer.allowedIds].filter((id) => id !== null);
    return allowed.slice(0, Playground.NUM_PROBS_SHOWN).map(() => {
      const button = element("button");
      button.addEventListener("click", async () => {
        const id = Number(button.value);
        if (!(await this.prefill(this.startJob(false), makePause()))) return;
        this.saveForUndo();
        this.addToken(id);
        this.showProbs();
      });
      byId("probs").append(element("li", button));
      return button;
    });
  }

  showProbs() {
    byId("temperature-value").textContent = this.temperature.toFixed(2);
    byId("probs-temperature").textContent = this.temperature.toFixed(2);
    if (!this.decoder) return;
    // The order comes from temperature 1, because at temperature 0 all tokens but one are tied.
    const [unscaled, probs] = [this.samplingProbs(this.decoder, 1), this.samplingProbs(this.decoder)];
    const rankedIds = [...unscaled.keys()].sort((a, b) => unscaled[b] - unscaled[a]);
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
  usedPrompt = "";
  passageStart = 0;

  get hasNewPrompt() {
    const prompt = byId("prompt").value;
    return !this.output.value || (prompt !== "" && prompt !== this.usedPrompt);
  }

  context() {
    if (this.passageStart > this.output.value.length) this.passageStart = 0;
    return this.hasNewPrompt ? byId("prompt").value : this.output.value.slice(this.passageStart);
  }

  appendNewPrompt() {
    if (!this.hasNewPrompt) return;
    if (this.output.value) this.append("\n\n");
    this.usedPrompt = byId("prompt").value;
    this.passageStart = this.output.value.length;
    this.append(this.usedPrompt);
  }

  addToken(id) {
    this.appendNewPrompt();
    this.append(this.advance(id));
  }

  async generateMore(count, random, shouldContinue) {
    this.appendNewPrompt();
    const buffer = []; // Text is buffered, because each change lays out the whole text area again.
    const flush = () => this.append(buffer.splice(0).join(""));
    do buffer.push(this.advance(sampleIndex(this.samplingProbs(this.decoder), random)));
    while (--count > 0 && (await shouldContinue(flush)));
    if (buffer.length) flush();
  }
}

/** A record is added to the list only when it is complete. */
class RecordPlayground extends Playground {
  static MAX_ATTEMPTS = 200;

  constructor(network, tokenizer, onGenerated, { longestRecord }) {
    super(network, tokenizer, onGenerated);
    this.maxLength = Math.max(2 * longestRecord, 500);
    byId("prompt-name").textContent = "Prompt (the start of each record)";
    byId("length-name").textContent = "Records";
    byId("length").defaultValue = Math.min(Math.max(Math.floor(200 / longestRecord), 2), 10);
    byId("generate-hint").textContent = "Generate adds new records to the list, which you can edit.";
  }

  context() {
    return byId("prompt").value;
  }

  addToken(id) {
    if (id === this.tokenizer.endId) this.addRecord(byId("prompt").value);
    else byId("prompt").value += this.advance(id);
  }

  addRecord(record) {
    this.append(this.output.value ? this.tokenizer.recordSeparator + record : record);
  }

  async generateMore(count, random, shouldContinue) {
    const seen = new Set(this.output.value.split(this.tokenizer.recordSeparator));
    let failures = 0;
    while (count > 0 && failures < (this.temperature ? RecordPlayground.MAX_ATTEMPTS : 1)) {
      const record = await this.sampleRecord(random, shouldContinue);
      if (record === null) return;
      failures = record && !seen.has(record) ? 0 : failures + 1;
      if (failures) continue;
      this.addRecord(record);
      seen.add(record);
      count--;
    }
    if (count) byId("problem").textContent = "The model found no more new records. Raise the temperature.";
  }

  /** Returns "" if the record gets too long, and null if the job was canceled. */
  async sampleRecord(random, shouldContinue) {
    const { tokenizer } = this;
    const labelProbs = this.decoder.labelProbs(this.temperature ? 1 : 0);
    const decoder = this.decoder.copy(sampleIndex(labelProbs, random));
    const tokens = [...tokenizer.tokenize(this.context()), ...this.pendingBytes];
    while (await shouldContinue()) {
      const id = sampleIndex(this.samplingProbs(decoder), random);
      if (id === tokenizer.endId) return tokenizer.detokenize(tokens);
      tokens.push(tokenizer.tokens[id]);
      if (tokens.length > this.maxLength) return "";
      decoder.feed(id);
    }
    return null;
  }
}
