// The controls around the model's writing. Nothing here throws text away that Undo can't bring back.

/** writers.js fills in `context`, `pick` and `writeMore`. */
class Playground {
  static ODDS_SHOWN = 10;
  static MOST_READ = 500; // characters; the model remembers little from further back

  constructor(network, vocabulary, onWritten) {
    Object.assign(this, { network, vocabulary, onWritten, earlier: [], box: byId("written") });
    this.job = 0; // a newer job makes the older ones give up
    const onClick = (id, act) => byId(id).addEventListener("click", act);
    onClick("write", () => (this.writing ? this.startJob(false) : this.write()));
    onClick("afresh", () => this.write({ afresh: true }));
    onClick("undo", () => this.undo());
    onClick("copy", () => this.copy());
    onClick("mend", () => this.mend());
    for (const id of ["prime", "written", "label"]) onTyping(id, () => this.preview());
    byId("temperature").addEventListener("input", () => this.showOdds());
    byId("write-form").addEventListener("keydown", (event) => {
      const isSubmit = event.ctrlKey || event.metaKey || event.target.type === "number";
      if (event.key === "Enter" && isSubmit && !event.isComposing) byId("write").click();
    });
    byId("write-form").addEventListener("submit", (event) => event.preventDefault());
    byId("label").append(...vocabulary.labels.toSorted().map((label) => new Option(label, label)));
    byId("label-choice").hidden = !vocabulary.labels.length;
    this.oddsButtons = this.makeOddsButtons();
    byId("playground").hidden = false;
  }

  get temperature() {
    return byId("temperature").valueAsNumber;
  }

  startJob(writing) {
    this.writing = writing;
    byId("write").textContent = writing ? "Stop" : "Write";
    this.box.ariaBusy = writing;
    const job = ++this.job;
    return () => job === this.job;
  }

  /** Bring `reading` to the end of the context. False if it can't, or if a newer job has begun. */
  async readContext(isCurrent, pace) {
    const { network, vocabulary } = this;
    const [context, label] = [this.context(), byId("label").value];
    const text = [...context].slice(-Playground.MOST_READ).join("");
    const isRead = this.read?.context === context && this.read.label === label;
    this.showUnknown(isRead ? new Map() : vocabulary.unknownIn(text));
    if (isRead || this.unknown.size) return isRead;

    const [reading, tokens] = [Reading.opening(network, vocabulary, label), vocabulary.split(text)];
    if (!tokens.length && vocabulary.end === null) {
      tokens.push(vocabulary.ids.has("\n") ? "\n" : vocabulary.tokens[[...vocabulary.writable][0]]);
    }
    for (const token of tokens) {
      reading.read(vocabulary.ids.get(token));
      await pace();
      if (!isCurrent()) return false;
    }
    Object.assign(this, { reading, read: { context, label }, unfinished: [] });
    return true;
  }

  /** Read one more token, and return its text. */
  advance(id) {
    this.reading.read(id);
    this.unfinished.push(this.vocabulary.tokens[id]);
    const text = this.vocabulary.join(this.unfinished);
    if (text) this.unfinished = [];
    this.read.context += text;
    return text;
  }

  async preview() {
    if (await this.readContext(this.startJob(false), pacer())) this.showOdds();
  }

  async write({ afresh = false } = {}) {
    const [isCurrent, pace] = [this.startJob(true), pacer()];
    // A word brings its own space.
    if (this.vocabulary.pattern) byId("prime").value = byId("prime").value.replace(/ +$/, "");
    const isSound = !this.vocabulary.unknownIn(byId("prime").value).size;
    this.remember();
    if (afresh && isSound) this.clear();
    if (await this.readContext(isCurrent, pace)) {
      const seed = numberIn("seed") ?? Math.floor(Math.random() * 1e6);
      byId("status").textContent = `Written with seed ${seed}.`;
      // With the length in it, one seed doesn't make each Write the same.
      const random = seededRandom(seed + 1_000_003 * this.box.value.length);
      const count = numberIn("length") ?? Number(byId("length").defaultValue);
      await this.writeMore(count, random, async (beforeDrawing) => {
        await pace(() => {
          beforeDrawing?.();
          this.showOdds();
        });
        return isCurrent();
      });
      this.showOdds();
      this.onWritten(this.box.value);
    }
    if (isCurrent()) this.startJob(false);
  }

  /** The selection stays, and the view follows only if it was at the end. */
  append(text) {
    const { box } = this;
    const [top, end] = [box.scrollTop, box.value.length];
    const follows = top + box.clientHeight >= box.scrollHeight - 8;
    box.setRangeText(text, end, end, "preserve");
    box.scrollTop = follows ? box.scrollHeight : top;
  }

  clear() {
    this.box.value = "";
  }

  remember() {
    if (this.box.value !== this.earlier.at(-1)) this.earlier.push(this.box.value);
    byId("undo").disabled = false;
  }

  undo() {
    this.box.value = this.earlier.pop();
    byId("undo").disabled = !this.earlier.length;
    this.preview();
  }

  async copy() {
    try {
      await navigator.clipboard.writeText(this.box.value);
      byId("status").textContent = "Copied.";
    } catch {
      this.box.select();
      byId("status").textContent = "The text is selected. Copy it as you usually do.";
    }
  }

  showUnknown(unknown) {
    const quoted = (char) => (visible(char) === char ? `“${char}”` : `a ${visible(char)}`);
    const hint = ([char, near]) => quoted(char) + (near && ` (the nearest is ${quoted(near)})`);
    const hints = [...unknown].slice(0, 8).map(hint).join(", ");
    byId("problem").textContent = hints && `The model doesn't know ${hints}.`;
    byId("mend").textContent = [...unknown.values()].some(Boolean) ? "Use the nearest" : "Take that out";
    byId("mend").hidden = !unknown.size;
    byId("odds").inert = unknown.size > 0;
    this.unknown = unknown;
  }

  mend() {
    const mended = (text) => Array.from(text.normalize("NFC"), (char) => this.unknown.get(char) ?? char);
    const field = this.vocabulary.unknownIn(byId("prime").value).size ? byId("prime") : this.box;
    this.remember();
    field.value = mended(field.value).join("");
    field.focus();
    this.preview();
  }

  /** What is drawn from: the odds of the tokens that may be written, at the temperature. */
  chances(reading, temperature = this.temperature) {
    const writable = this.vocabulary.writableAfter(reading.last);
    const logit = (odds, id) => (writable.has(id) ? Math.log(odds + Number.MIN_VALUE) : -Infinity);
    return softmax(reading.odds.map(logit), temperature);
  }

  /** The buttons stay and only their labels change, so the keyboard's focus stays too. */
  makeOddsButtons() {
    const writable = [...this.vocabulary.writable].filter((id) => id !== null);
    return writable.slice(0, Playground.ODDS_SHOWN).map(() => {
      const button = element("button");
      button.addEventListener("click", async () => {
        const id = Number(button.value);
        if (!(await this.readContext(this.startJob(false), pacer()))) return;
        this.remember();
        this.pick(id);
        this.showOdds();
      });
      byId("odds").append(element("li", button));
      return button;
    });
  }

  showOdds() {
    byId("temperature-value").textContent = this.temperature.toFixed(2);
    byId("odds-temperature").textContent = this.temperature.toFixed(2);
    if (!this.reading) return;
    const [plain, shown] = [this.chances(this.reading, 1), this.chances(this.reading)];
    const ranked = [...plain.keys()].sort((a, b) => plain[b] - plain[a]);
    this.oddsButtons.forEach((button, rank) => {
      const id = ranked[rank];
      const share = `${(100 * shown[id]).toFixed(1)}%`;
      button.value = id;
      button.style.setProperty("--share", share);
      const name = this.vocabulary.nameOf(this.vocabulary.tokens[id], this.unfinished);
      button.replaceChildren(element("span", name), element("span", share));
    });
  }
}
