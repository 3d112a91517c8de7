// The particle search of inference/particles.py, with only a few of its constraints. With one particle
// it is plain sampling. `settings` has the constants of the Python code.

/** Returns a generator of random numbers between 0 and 1, which hashes a counter. */
function seededRandom(seed) {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = counter;
    for (const factor of [0x85ebca6b, 0xc2b2ae35]) bits = Math.imul(bits ^ (bits >>> 15), factor);
    return (((bits ^ (bits >>> 16)) >>> 0) + 0.5) / 2 ** 32;
  };
}

function sampleIndex(probs, random) {
  let remaining = random();
  const index = probs.findIndex((prob) => (remaining -= prob) < 0);
  return index >= 0 ? index : probs.findLastIndex((prob) => prob > 0);
}

function logSum(logValues) {
  const largest = logValues.reduce((a, b) => Math.max(a, b), -Infinity);
  if (largest === -Infinity) return largest;
  return largest + Math.log(logValues.reduce((total, value) => total + Math.exp(value - largest), 0));
}

/** Whether a passage may end before the token with this text, as in constraints/endings.py. */
function endsPassage(tail, text, length, { minTokens, sections, hasFallbacks }, settings) {
  const progress = length / minTokens;
  if (sections && (tail + text).endsWith(sections[0])) return true;
  if (progress < 1 || (progress < settings.wordAfter && new RegExp(settings.heading, "u").test(tail.slice(-settings.tailChars)))) return false;
  if ((text === "\n" || !sections) && new RegExp(settings.sentenceEnd, "u").test(tail + [...text][0])) return true;
  return hasFallbacks && ((progress >= settings.lineAfter && text === "\n") || (progress >= settings.wordAfter && /^\s/.test(text)));
}

class ParticleSearch {
  static TAIL_CHARS = 120; // This is longer than any excluded phrase.

  /** It ends after `maxTokens`, at a record's end, or where `passage` says. `before` is the text so far. */
  constructor(decoder, tokenizer, settings, { prompt, before, particles, temperature, style, form, passage, maxTokens, isExcluded, random }) {
    Object.assign(this, { network: decoder.network, tokenizer, settings, temperature, form, passage, maxTokens, isExcluded, random });
    this.size = temperature ? particles : 1;
    this.voice = this.size > 1 && temperature < 1 ? new Voice(style, tokenizer, settings.voice, temperature, random) : null;
    const [{ state, probs }] = decoder.rows;
    const [memory, tail] = [this.voice?.startAfter(before), prompt.slice(-ParticleSearch.TAIL_CHARS)];
    // `ids` are the tokens after those that all particles have in common.
    this.running = [{ ids: [], lastId: decoder.lastId, state, probs, logWeight: 0, memory, tail, place: form?.start }];
    this.finished = [];
  }

  /** Yields the token ids that have become final in each step. Returns false if it was cut off. */
  *run() {
    for (let length = 0; this.running.length && length < this.maxTokens; length++) {
      if (length) this.predict();
      const children = this.size > 1 ? this.resample(length) : [this.sample(length)];
      this.running = children.filter((child) => !child.hasEnded);
      this.finished.push(...children.filter((child) => child.hasEnded));
      yield this.settle();
    }
    const isRecord = this.tokenizer.endId !== null;
    const chosen = this.draw(isRecord && this.finished.length ? this.finished : [...this.finished, ...this.running]);
    yield chosen.ids;
    return Boolean(chosen.hasEnded);
  }

  predict() {
    const logits = this.network.step(this.running.map((row) => row.lastId), this.running.map((row) => row.state));
    this.running.forEach((particle, row) => (particle.probs = softmax(logits[row])));
  }

  /** Returns the log-probability of each token after a particle, or -Infinity if it can't follow. */
  logProbs({ probs, lastId, tail, place }, length) {
    const { tokenizer, form, passage } = this;
    const allowed = tokenizer.allowedAfter(lastId);
    const [separator, shortest] = passage?.sections ?? [];
    const isEarlyBreak = passage && probs.length > 1 && (!tail || (length < shortest && `${tail}\n`.endsWith(separator)));
    const isLast = length + 1 === this.maxTokens;
    const isAllowed = (id) =>
      allowed.has(id) &&
      !(isEarlyBreak && tokenizer.tokens[id] === "\n") &&
      !(form && form.table[place][form.classOf[id]] < 0) &&
      !this.isExcluded?.(tail, id === tokenizer.endId ? " " : tokenizer.tokens[id], isLast);
    const logProbs = probs.map((prob, id) => (isAllowed(id) ? Math.log(prob + Number.MIN_VALUE) : -Infinity));
    const total = logSum(logProbs);
    if (total === -Infinity) throw new Error("No text was found without the excluded words.");
    return logProbs.map((value) => value - total);
  }

  sample(length) {
    const [parent] = this.running;
    return this.child(parent, sampleIndex(softmax(this.logProbs(parent, length), this.temperature), this.random), 0, length);
  }

  /** Returns the log weight of each running particle, extended by each token. */
  childLogWeights(length) {
    const { running, tokenizer } = this;
    const endIds = this.voice ? [tokenizer.ids.get("\n"), tokenizer.endId] : [];
    const plain = running.map((row) => this.logProbs(row, length));
    const biases = running.map((row) => this.voice?.bias(row.memory));
    const sharpened = plain.map((row, index) => row.map((value, id) => value / this.temperature + (biases[index]?.[id] ?? 0)));
    // The ends of lines and records keep the model's own probabilities, and the others share the rest.
    const others = (rows) =>
      logSum(rows.map((row, index) => running[index].logWeight + logSum(row.filter((_, id) => !endIds.includes(id)))));
    const shift = others(plain) - others(sharpened) || 0;
    const end = (value) => 3 * value - Math.log(Math.exp(2 * value) + this.settings.unlikelyEnd ** 2);
    return plain.map((row, index) =>
      row.map((value, id) => running[index].logWeight + (endIds.includes(id) ? end(value) + Math.min(biases[index][id], this.settings.maxEndBias) : sharpened[index][id] + shift)),
    );
  }

  /** Keeps a random selection of all the children, by priority sampling. */
  resample(length) {
    const { running, finished, size } = this;
    const logWeights = this.childLogWeights(length);
    // Restoring the total weight lets texts that go on compete with those that have ended.
    const restored = logSum(running.map((row) => row.logWeight)) - logSum(logWeights.map(logSum));
    let threshold = -Infinity;
    if (finished.length) threshold = logSum(finished.map((row) => row.logWeight)) + Math.log(this.settings.negligible / size);

    const best = []; // These are sorted by falling priority. The last one only sets the threshold.
    logWeights.forEach((row, parent) =>
      row.forEach((logWeight, id) => {
        const priority = logWeight + restored - Math.log(this.random());
        if (priority <= threshold) return;
        const rank = best.findLastIndex((other) => other.priority >= priority) + 1;
        best.splice(rank, 0, { priority, parent, id, logWeight: logWeight + restored });
        if (best.length > size) threshold = best.pop().priority;
      }),
    );
    return best.map(({ parent, id, logWeight }) => this.child(running[parent], id, Math.max(logWeight, threshold), length));
  }

  child(parent, id, logWeight, length) {
    const text = this.tokenizer.tokens[id];
    const endsText = this.passage && endsPassage(parent.tail, text, length, this.passage, this.settings);
    if (endsText || id === this.tokenizer.endId) return { ids: parent.ids, logWeight, hasEnded: true };
    const [memory, place] = [this.voice?.advance(parent.memory, text), this.form?.table[parent.place][this.form.classOf[id]]];
    const [ids, tail] = [[...parent.ids, id], (parent.tail + text).slice(-ParticleSearch.TAIL_CHARS)];
    return { ids, lastId: id, state: [...parent.state], logWeight, memory, tail, place };
  }

  /** Removes the ids that all particles start with, and returns them. */
  settle() {
    const all = [...this.running, ...this.finished];
    const isLate = this.running[0]?.ids.length > this.settings.horizon;
    const { ids } = isLate ? this.draw(all) : all[0];
    let count = isLate ? Math.min(ids.length, this.settings.horizon / 2) : 0;
    while (count < ids.length && all.every((other) => other.ids[count] === ids[count]) && !isLate) count++;
    const common = ids.slice(0, count);
    const agrees = (other) => common.every((id, index) => other.ids[index] === id);
    const shorten = (other) => Object.assign(other, { ids: other.ids.slice(count) });
    this.running = this.running.filter(agrees).map(shorten);
    this.finished = this.finished.filter(agrees).map(shorten);
    return common;
  }

  draw(particles) {
    return particles[sampleIndex(softmax(particles.map((particle) => particle.logWeight)), this.random)];
  }
}
