// The particle search of inference/particles.py, without constraints. With one particle it is plain
// sampling. `settings` has the constants of the Python code.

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
  return largest + Math.log(logValues.reduce((total, value) => total + Math.exp(value - largest), 0));
}

/** Whether a passage may end before the token with this text, as in constraints/endings.py. */
function endsPassage(tail, text, progress, { sentenceEnd, lineAfter, wordAfter }) {
  if (progress < 1) return false;
  if (new RegExp(sentenceEnd, "u").test(tail + [...text][0])) return true;
  return (progress >= lineAfter && text === "\n") || (progress >= wordAfter && /^\s/.test(text));
}

class ParticleSearch {
  /** It ends after `maxTokens`, at a record's end, or with a sentence after `minTokens`. */
  constructor(decoder, tokenizer, settings, { prompt, particles, temperature, minTokens, maxTokens, random }) {
    Object.assign(this, { network: decoder.network, tokenizer, settings, temperature, minTokens, maxTokens, random });
    this.size = temperature ? particles : 1;
    this.repetition = this.size > 1 && temperature < 1 ? new Repetition(settings, temperature) : null;
    const [{ state, probs }] = decoder.rows;
    const memory = this.repetition?.startAfter(prompt);
    // `ids` are the tokens after those that all particles have in common.
    this.running = [{ ids: [], lastId: decoder.lastId, state, probs, logWeight: 0, memory, tail: prompt.slice(-8) }];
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
  logProbs({ probs, lastId, tail }) {
    const { tokenizer } = this;
    const allowed = tokenizer.allowedAfter(lastId);
    const blankStart = this.minTokens && !tail && probs.length > 1 ? tokenizer.ids.get("\n") : -1;
    return probs.map((prob, id) => (allowed.has(id) && id !== blankStart ? Math.log(prob + Number.MIN_VALUE) : -Infinity));
  }

  sample(length) {
    const [parent] = this.running;
    return this.child(parent, sampleIndex(softmax(this.logProbs(parent), this.temperature), this.random), 0, length);
  }

  /** Keeps a random selection of all the children, by priority sampling. */
  resample(length) {
    const { running, finished, size } = this;
    const logWeights = running.map((row) => this.logProbs(row).map((value) => row.logWeight + value / this.temperature));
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
    const endsText = this.minTokens && endsPassage(parent.tail, text, length / this.minTokens, this.settings);
    if (endsText || id === this.tokenizer.endId) return { ids: parent.ids, logWeight, hasEnded: true };
    const [memory, penalty] = this.repetition?.advance(parent.memory, text, Math.log(parent.probs[id])) ?? [null, 0];
    const [ids, tail] = [[...parent.ids, id], (parent.tail + text).slice(-8)];
    return { ids, lastId: id, state: [...parent.state], logWeight: logWeight - penalty, memory, tail };
  }

  /** Removes the ids that all particles start with, and returns them. */
  settle() {
    const all = [...this.running, ...this.finished];
    const isLate = this.running[0]?.ids.length > this.settings.maxPending;
    const { ids } = isLate ? this.draw(all) : all[0];
    let count = isLate ? Math.min(ids.length, this.settings.maxPending / 2) : 0;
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
