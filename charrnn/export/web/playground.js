// The model writes, from a prime and at a temperature, and shows its odds as it goes.

class Playground {
  static ODDS_SHOWN = 10;
  static TRIES_FOR_A_RECORD = 20;

  constructor(network, vocabulary, longestRecord, onWritten) {
    Object.assign(this, { network, vocabulary, onWritten });
    this.mostInRecord = Math.max(2 * longestRecord, 500);
    this.job = 0; // a newer job makes the older ones give up
    if (vocabulary.end !== null) {
      byId("length-name").textContent = "Records";
      byId("length").value = Math.min(Math.max(Math.floor(200 / longestRecord), 2), 10);
    }
    byId("write-form").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.writing) this.startJob(false);
      else this.write();
    });
    byId("prime").addEventListener("input", () => this.previewPrime());
    byId("prime").addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.write();
    });
    byId("temperature").addEventListener("input", () => this.showOdds());
    this.oddsButtons = this.makeOddsButtons();
    byId("playground").hidden = false;
  }

  get temperature() {
    return byId("temperature").valueAsNumber;
  }

  startJob(writing) {
    this.writing = writing;
    byId("write").textContent = writing ? "Stop" : "Write";
    byId("written").ariaBusy = writing;
    const job = ++this.job;
    return () => job === this.job;
  }

  /** Read the prime, and return whether that worked and nothing newer has begun. */
  async readPrime(isCurrent, pace) {
    const { ids, tokens, end, neverWritten } = this.vocabulary;
    const prime = this.vocabulary.split(byId("prime").value);
    const unknown = [...new Set(prime)].filter((token) => !ids.has(token));
    byId("problem").textContent = unknown.length
      ? `The model doesn't know: ${unknown.map(Vocabulary.label).join(" ")}`
      : "";
    if (unknown.length) return false;

    if (end === null && !prime.length) prime.push(tokens.find((_, id) => !neverWritten.includes(id)));
    const state = this.network.zeroState();
    let logits = end === null ? null : this.network.step(end, state);
    for (const token of prime) {
      logits = this.network.step(ids.get(token), state);
      await pace();
      if (!isCurrent()) return false;
    }
    Object.assign(this, { prime, primed: { state, logits }, finished: [] });
    this.backToPrime();
    return true;
  }

  backToPrime() {
    Object.assign(this, structuredClone(this.primed), { written: [] });
  }

  async previewPrime() {
    if (await this.readPrime(this.startJob(false), pacer())) this.show();
  }

  async write() {
    const isCurrent = this.startJob(true);
    const pace = pacer();
    if (await this.readPrime(isCurrent, pace)) {
      const wanted = byId("length").valueAsNumber;
      const isDone = () =>
        this.vocabulary.end === null ? this.written.length >= wanted : this.finished.length >= wanted;
      this.misses = 0;
      while (isCurrent() && !isDone() && this.misses < Playground.TRIES_FOR_A_RECORD) {
        this.add(draw(this.probabilities()));
        await pace(() => this.show());
      }
      if (!isCurrent()) return;
      if (!isDone()) byId("problem").textContent = "No whole record came. Try another temperature.";
      this.show();
      this.onWritten(byId("written").textContent);
    }
    if (isCurrent()) this.startJob(false);
  }

  probabilities() {
    const logits = this.logits.slice();
    for (const id of this.vocabulary.neverWritten) logits[id] = -Infinity;
    return softmax(logits, this.temperature);
  }

  add(id) {
    const { end, tokens } = this.vocabulary;
    if (end === null || (id !== end && this.written.length < this.mostInRecord)) {
      this.written.push(tokens[id]);
      this.logits = this.network.step(id, this.state);
      return;
    }
    // Only whole records are kept: one that is empty or never ends is drawn again.
    const isWhole = id === end && this.prime.length + this.written.length > 0;
    if (isWhole) this.finished.push(this.written);
    this.misses = isWhole ? 0 : this.misses + 1;
    this.backToPrime();
  }

  show() {
    const { vocabulary, finished, written } = this;
    const between = vocabulary.ids.has("\n") ? "\n\n" : "\n";
    const samples = finished.length && !written.length ? finished : [...finished, written];
    const box = byId("written");
    box.replaceChildren();
    samples.forEach((tokens, index) => {
      box.append(index ? between : "", element("b", vocabulary.join(this.prime)));
      box.append(vocabulary.join(tokens));
    });
    box.scrollTop = box.scrollHeight;
    this.showOdds();
  }

  /** The buttons stay and only their labels change, so the keyboard's focus stays too. */
  makeOddsButtons() {
    const count = Math.min(Playground.ODDS_SHOWN, this.vocabulary.tokens.length);
    return Array.from({ length: count }, () => {
      const button = element("button");
      button.addEventListener("click", () => {
        this.startJob(false);
        this.add(Number(button.value));
        this.show();
      });
      byId("odds").append(element("li", button));
      return button;
    });
  }

  showOdds() {
    byId("temperature-value").textContent = this.temperature.toFixed(2);
    if (!this.logits) return;
    const odds = this.probabilities();
    const ranked = [...odds.keys()]
      .filter((id) => !this.vocabulary.neverWritten.includes(id))
      .sort((a, b) => this.logits[b] - this.logits[a]);
    this.oddsButtons.forEach((button, rank) => {
      const id = ranked[rank];
      button.hidden = id === undefined;
      if (button.hidden) return;
      const share = `${(100 * odds[id]).toFixed(1)}%`;
      button.value = id;
      button.style.setProperty("--share", share);
      button.replaceChildren(
        element("span", Vocabulary.label(this.vocabulary.tokens[id])),
        element("span", share),
      );
    });
  }
}
