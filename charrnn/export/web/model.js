// The network's forward pass, with weights in Keras's layout, and sampling from its output.

/** Multiplies a vector [N] by a matrix [N, M], and adds an optional bias [M]. */
function linear(vector, matrix, bias) {
  const columns = matrix.length / vector.length;
  const sums = bias ? Float64Array.from(bias) : new Float64Array(columns);
  for (let row = 0; row < vector.length; row++) {
    const value = vector[row];
    const start = row * columns;
    for (let column = 0; column < columns; column++) sums[column] += value * matrix[start + column];
  }
  return sums;
}

const ELEMENTWISE = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  sigmoid: (a) => 1 / (1 + Math.exp(-a)),
  tanh: Math.tanh,
  relu: (a) => Math.max(a, 0),
};

/** Runs the cell's operations and returns the next state. `inputs` has x (Wx), r (Uh) and state. */
function stepCell(cell, inputs, width) {
  const values = [];
  for (const [name, sources, constant] of cell.operations) {
    const result = new Float64Array(width);
    if (name === "number") result.fill(constant);
    else if (name === "state") result.set(inputs.state[constant]);
    else if (!sources.length) result.set(slice(inputs[name], constant, width));
    else {
      const [operation, a, b] = [ELEMENTWISE[name], values[sources[0]], values[sources.at(-1)]];
      for (let unit = 0; unit < width; unit++) result[unit] = operation(a[unit], b[unit]);
    }
    values.push(result);
  }
  return cell.outputs.map((index) => Float32Array.from(values[index]));
}

/** Returns one row of a flattened matrix. */
const slice = (array, row, width) => array.subarray(row * width, (row + 1) * width);

function decodeFloats(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Float32Array(bytes.buffer);
}

class Network {
  constructor({ architecture, cell, weights }) {
    this.cell = cell;
    this.sizes = architecture;
    this.weights = {};
    for (const [name, base64] of Object.entries(weights)) this.weights[name] = decodeFloats(base64);
  }

  /** Returns a list of state vectors for each layer. The first vector is the hidden state h. */
  zeroState() {
    const zeros = () => new Float32Array(this.sizes.rnn_size);
    return Array.from({ length: this.sizes.num_layers }, () => this.cell.outputs.map(zeros));
  }

  /** Updates `state` with one token, and returns the logits of the next token. */
  step(id, state) {
    const { rnn_size: width, skip_connections } = this.sizes;
    let input = slice(this.weights.embedding, id, width);
    state.forEach((layerState, layer) => {
      const weight = (name) => this.weights[`layer${layer}.${name}`];
      const bias = (i) => (i < this.cell.biases ? slice(weight("bias"), i, this.cell.gates * width) : null);
      const x = linear(input, weight("kernel"), bias(0));
      const r = weight("recurrent_kernel") && linear(layerState[0], weight("recurrent_kernel"), bias(1));
      state[layer] = stepCell(this.cell, { x, r, state: layerState }, width);
      const [h] = state[layer];
      input = skip_connections && layer > 0 ? input.map((value, unit) => value + h[unit]) : h;
    });
    return linear(input, this.weights["head.kernel"], this.weights["head.bias"]);
  }
}

/** At temperature 0, the most likely token gets all of the probability. */
function softmax(logits, temperature = 1) {
  const max = logits.reduce((a, b) => Math.max(a, b));
  const argmax = logits.indexOf(max);
  const weights = logits.map((logit, id) =>
    temperature > 0 ? Math.exp((logit - max) / temperature) : Number(id === argmax),
  );
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight) => weight / total);
}

function sampleIndex(probs, random) {
  let remaining = random();
  const index = probs.findIndex((prob) => (remaining -= prob) < 0);
  return index >= 0 ? index : probs.findLastIndex((prob) => prob > 0);
}

/** Returns a generator of random numbers from 0 to 1, which hashes a counter. */
function seededRandom(seed) {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = counter;
    for (const factor of [0x85ebca6b, 0xc2b2ae35]) bits = Math.imul(bits ^ (bits >>> 15), factor);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** The model's state within a text. It has one row for each label that the text may have. */
class Decoder {
  constructor(network, rows, lastId = null) {
    Object.assign(this, { network, rows, lastId });
  }

  /** Returns the state at the start of a text. An empty `label` allows every label. */
  static start(network, tokenizer, label) {
    const decoder = new Decoder(network, [{ state: network.zeroState(), logProb: 0, probs: null }]);
    if (tokenizer.endId !== null) decoder.feed(tokenizer.endId);
    if (!tokenizer.labels.length) return decoder;
    const labels = label ? [label] : tokenizer.labels;
    const rows = labels.flatMap((name) => decoder.copy().feed(tokenizer.ids.get(`<label ${name}>`)).rows);
    return new Decoder(network, rows);
  }

  /** If `row` is given, the copy has only that row. */
  copy(row) {
    const rows = structuredClone(row === undefined ? this.rows : [this.rows[row]]);
    return new Decoder(this.network, rows, this.lastId);
  }

  feed(id) {
    this.lastId = id;
    for (const row of this.rows) {
      if (row.probs) row.logProb += Math.log(row.probs[id] + Number.MIN_VALUE);
      row.probs = softmax(this.network.step(id, row.state));
      if (row.probs.some(Number.isNaN)) throw new RangeError("The network overflowed, so it can't continue.");
    }
    return this;
  }

  labelProbs(temperature = 1) {
    return softmax(this.rows.map((row) => row.logProb), temperature);
  }

  /** The probabilities of the next token, averaged over the labels. It is null before any input. */
  get probs() {
    const labelProbs = this.labelProbs();
    const average = (id) => this.rows.reduce((sum, row, i) => sum + labelProbs[i] * row.probs[id], 0);
    return this.rows[0].probs?.map((_, id) => average(id)) ?? null;
  }

  /** The hidden state of each layer, for the most likely label. */
  get hidden() {
    return this.rows[this.labelProbs(0).indexOf(1)].state.map(([h]) => h);
  }
}
