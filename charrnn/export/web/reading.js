// The model part of the way through a text, and drawing what comes next.

/** At temperature 0, all the probability goes to the likeliest. */
function softmax(logits, temperature = 1) {
  const best = logits.reduce((a, b) => Math.max(a, b));
  const first = logits.indexOf(best);
  const odds = logits.map((logit, id) =>
    temperature > 0 ? Math.exp((logit - best) / temperature) : Number(id === first),
  );
  const total = odds.reduce((a, b) => a + b);
  return odds.map((each) => each / total);
}

function draw(probabilities, random) {
  let left = random();
  const id = probabilities.findIndex((probability) => (left -= probability) < 0);
  return id >= 0 ? id : probabilities.findLastIndex((probability) => probability > 0);
}

/** Numbers from 0 to 1 that follow from a seed: a counter, well stirred. */
function seededRandom(seed) {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    let bits = (counter = (counter + 0x9e3779b9) | 0);
    for (const factor of [0x85ebca6b, 0xc2b2ae35]) bits = Math.imul(bits ^ (bits >>> 15), factor);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** It has a row for each label that the text may have, or else just one. */
class Reading {
  constructor(network, rows) {
    Object.assign(this, { network, rows, last: null });
  }

  static opening(network, vocabulary, label) {
    const reading = new Reading(network, [{ state: network.zeroState(), logChance: 0, odds: null }]);
    if (vocabulary.end !== null) reading.read(vocabulary.end);
    if (!vocabulary.labels.length) return reading;
    const rows = (label ? [label] : vocabulary.labels).flatMap(
      (each) => reading.copy().read(vocabulary.ids.get(`<label ${each}>`)).rows,
    );
    return new Reading(network, rows);
  }

  /** With only that row, if one is named. */
  copy(row) {
    const rows = structuredClone(row === undefined ? this.rows : [this.rows[row]]);
    return Object.assign(new Reading(this.network, rows), { last: this.last });
  }

  read(id) {
    this.last = id;
    for (const row of this.rows) {
      if (row.odds) row.logChance += Math.log(row.odds[id] + Number.MIN_VALUE);
      row.odds = softmax(this.network.step(id, row.state));
      if (row.odds.some(Number.isNaN)) throw new RangeError("The network overflowed, so it can't go on.");
    }
    return this;
  }

  rowChances(temperature = 1) {
    return softmax(this.rows.map((row) => row.logChance), temperature);
  }

  /** Of each token coming next; null before anything has been read. */
  get odds() {
    const chances = this.rowChances();
    const mixed = (id) => this.rows.reduce((sum, row, at) => sum + chances[at] * row.odds[id], 0);
    return this.rows[0].odds?.map((_, id) => mixed(id)) ?? null;
  }

  /** Each layer's output, under the likeliest label. */
  get units() {
    return this.rows[this.rowChances(0).indexOf(1)].state.map(([h]) => h);
  }
}
