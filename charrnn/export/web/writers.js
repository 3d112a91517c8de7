// The two ways to write. `goOn` lets the browser draw, and says whether to continue.

/** Running text goes on from its end. A new start begins a new passage below it. */
class TextWriter extends Playground {
  usedPrime = "";
  passageStart = 0;

  get hasNewStart() {
    const prime = byId("prime").value;
    return !this.box.value || (prime !== "" && prime !== this.usedPrime);
  }

  context() {
    if (this.passageStart > this.box.value.length) this.passageStart = 0;
    return this.hasNewStart ? byId("prime").value : this.box.value.slice(this.passageStart);
  }

  placeStart() {
    if (!this.hasNewStart) return;
    if (this.box.value) this.append("\n\n");
    [this.usedPrime, this.passageStart] = [byId("prime").value, this.box.value.length];
    this.append(this.usedPrime);
  }

  pick(id) {
    this.placeStart();
    this.append(this.advance(id));
  }

  async writeMore(count, random, goOn) {
    this.placeStart();
    const pieces = []; // each change to the box lays all of it out again
    const show = () => this.append(pieces.splice(0).join(""));
    do pieces.push(this.advance(draw(this.chances(this.reading), random)));
    while (--count > 0 && (await goOn(show)));
    if (pieces.length) show();
  }
}

/** Records are added to the list only when they are whole. */
class RecordWriter extends Playground {
  static MOST_MISSES = 200;

  constructor(network, vocabulary, onWritten, { longestRecord }) {
    super(network, vocabulary, onWritten);
    this.longest = Math.max(2 * longestRecord, 500);
    byId("prime-name").textContent = "Start each one with";
    byId("length-name").textContent = "How many";
    byId("length").defaultValue = Math.min(Math.max(Math.floor(200 / longestRecord), 2), 10);
    byId("write-hint").textContent = "Write adds new ones to the list, which you can edit.";
  }

  context() {
    return byId("prime").value;
  }

  pick(id) {
    if (id === this.vocabulary.end) this.add(byId("prime").value);
    else byId("prime").value += this.advance(id);
  }

  add(record) {
    this.append((this.box.value && this.vocabulary.between) + record);
  }

  async writeMore(count, random, goOn) {
    const { vocabulary } = this;
    const listed = new Set(this.box.value.split(vocabulary.between));
    let misses = 0;
    while (count > 0 && misses < (this.temperature ? RecordWriter.MOST_MISSES : 1)) {
      const record = await this.drawRecord(random, goOn);
      if (record === null) return;
      misses = record && !listed.has(record) ? 0 : misses + 1;
      if (misses) continue;
      this.add(record);
      listed.add(record);
      count--;
    }
    if (count) byId("problem").textContent = "No more new ones came. Try a higher temperature.";
  }

  /** "" if it never ends, and null if the writing was stopped. */
  async drawRecord(random, goOn) {
    const { vocabulary } = this;
    const reading = this.reading.copy(draw(this.reading.rowChances(this.temperature && 1), random));
    const tokens = [...vocabulary.split(this.context()), ...this.unfinished];
    while (await goOn()) {
      const id = draw(this.chances(reading), random);
      if (id === vocabulary.end) return vocabulary.join(tokens);
      if (tokens.push(vocabulary.tokens[id]) > this.longest) return "";
      reading.read(id);
    }
    return null;
  }
}
