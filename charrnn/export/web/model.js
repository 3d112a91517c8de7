// The network's forward pass, from weights in Keras's layout, and reading a text with it.

// Each operation has its own loop, because calling a function for each unit is several times slower.
const ELEMENTWISE = {
  add(out, a, b) { for (let i = 0; i < out.length; i++) out[i] = a[i] + b[i]; },
  sub(out, a, b) { for (let i = 0; i < out.length; i++) out[i] = a[i] - b[i]; },
  mul(out, a, b) { for (let i = 0; i < out.length; i++) out[i] = a[i] * b[i]; },
  div(out, a, b) { for (let i = 0; i < out.length; i++) out[i] = a[i] / b[i]; },
  sigmoid(out, a) { for (let i = 0; i < out.length; i++) out[i] = 1 / (1 + Math.exp(-a[i])); },
  tanh(out, a) { for (let i = 0; i < out.length; i++) out[i] = 2 / (1 + Math.exp(-2 * a[i])) - 1; },
  relu(out, a) { for (let i = 0; i < out.length; i++) out[i] = Math.max(a[i], 0); },
};

/** Returns the next state. `inputs` has x (Wx), r (Uh) and state, and `values` a buffer for each operation. */
function stepCell(cell, inputs, values) {
  cell.operations.forEach(([name, sources, constant], index) => {
    const result = values[index];
    if (name === "number") result.fill(constant);
    else if (name === "state") result.set(inputs.state[constant]);
    else if (!sources.length) result.set(slice(inputs[name], constant, result.length));
    else ELEMENTWISE[name](result, values[sources[0]], values[sources.at(-1)]);
  });
  return cell.outputs.map((index) => new Float32Array(values[index]));
}

/** Returns one row of a flattened matrix. */
const slice = (array, row, width) => array.subarray(row * width, (row + 1) * width);

function decodeBytes(base64) {
  const text = atob(base64);
  const bytes = new Int8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

/** With `levels`, each of the floats is the scale of 64 of them. */
function decodeFloats({ floats, levels }) {
  const values = new Float32Array(decodeBytes(floats).buffer);
  if (!levels) return values;
  const result = new Float32Array(decodeBytes(levels));
  for (let i = 0; i < result.length; i++) result[i] *= values[i >> 6];
  return result;
}

class Network {
  constructor({ architecture, cell, weights, startState }) {
    Object.assign(this, { cell, sizes: architecture, weights: {}, firstInputs: [] });
    const kernels = {};
    for (const [name, encoded] of Object.entries(weights)) {
      (name.endsWith("kernel") ? kernels : this.weights)[name] = decodeFloats(encoded);
    }
    this.kernels = new Matrices(kernels, architecture.rnn_size);
    this.buffers = cell.operations.map(() => new Float64Array(architecture.rnn_size));
    this.meanState = startState && decodeFloats(startState);
  }

  /** Returns a list of state vectors for each layer. The first vector is the hidden state h. */
  zeroState() {
    const zeros = () => new Float32Array(this.sizes.rnn_size);
    return Array.from({ length: this.sizes.num_layers }, () => this.cell.outputs.map(zeros));
  }

  /** Returns the state before a record or a paragraph of the training text. */
  startState() {
    if (!this.meanState) return this.zeroState();
    const part = (layer, index) => slice(this.meanState, layer * this.cell.outputs.length + index, this.sizes.rnn_size);
    return this.zeroState().map((parts, layer) => parts.map((_, index) => part(layer, index)));
  }

  /** Feeds one token to each state, and returns the logits of the next tokens.
   *
   * It replaces the layers of a state, so a shallow copy of a state is independent of it.
   */
  step(ids, states) {
    const { rnn_size: width, num_layers, skip_connections } = this.sizes;
    let inputs = ids.map((id) => slice(this.weights.embedding, id, width));
    for (let layer = 0; layer < num_layers; layer++) {
      const [biases, recurrent] = [this.weights[`layer${layer}.bias`], `layer${layer}.recurrent_kernel`];
      const bias = (i) => (i < this.cell.biases ? slice(biases, i, this.cell.gates * width) : null);
      const project = (vectors) => this.kernels.linear(vectors, `layer${layer}.kernel`, bias(0));
      // The first layer's x depends only on the token, so it is computed once for each.
      const xs = layer ? project(inputs) : ids.map((id, row) => (this.firstInputs[id] ??= project([inputs[row]])[0]));
      const hidden = states.map((state) => state[layer][0]);
      const rs = this.kernels.places[recurrent] && this.kernels.linear(hidden, recurrent, bias(1));
      inputs = states.map((state, row) => {
        state[layer] = stepCell(this.cell, { x: xs[row], r: rs?.[row], state: state[layer] }, this.buffers);
        const [h] = state[layer];
        return skip_connections && layer > 0 ? inputs[row].map((value, unit) => value + h[unit]) : h;
      });
    }
    const logits = this.kernels.linear(inputs, "head.kernel", this.weights["head.bias"]);
    if (logits.some((row) => !row.every(Number.isFinite))) {
      throw new RangeError("The network overflowed, so it can't continue.");
    }
    return logits;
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

/** The model's state within a text. It has one row for each label that the text may have. */
class Decoder {
  static MAX_CONTEXT_CHARS = 500; // The model remembers little from further back.

  constructor(network, rows, lastId = null) {
    Object.assign(this, { network, rows, lastId });
  }

  /** Returns the state at the start of a text. An empty `label` allows every label. */
  static start(network, tokenizer, label) {
    const state = tokenizer.endId === null ? network.zeroState() : network.startState();
    const decoder = new Decoder(network, [{ state, logProb: 0, probs: null }]);
    if (tokenizer.endId !== null) decoder.feed(tokenizer.endId);
    if (!tokenizer.labels.length) return decoder;
    const labels = label ? [label] : tokenizer.labels;
    const rows = labels.flatMap((name) => decoder.copy().feed(tokenizer.ids.get(`<label ${name}>`)).rows);
    return new Decoder(network, rows);
  }

  /** Reads a prompt, and yields after each token so that the caller can pause. Returns the decoder. */
  static *prefill(network, tokenizer, prompt, label, startsParagraph) {
    const decoder = Decoder.start(network, tokenizer, label);
    const tokens = tokenizer.tokenize(tokenizer.readable([...prompt].slice(-Decoder.MAX_CONTEXT_CHARS).join("")));
    if (tokenizer.endId === null && (startsParagraph || !tokens.length)) {
      decoder.rows[0].state = network.startState();
      tokens.unshift(tokenizer.separator);
    }
    for (const token of tokens) {
      decoder.feed(tokenizer.ids.get(token));
      yield "";
    }
    return decoder;
  }

  /** If `row` is given, the copy has only that row. */
  copy(row) {
    const rows = row === undefined ? this.rows : [this.rows[row]];
    return new Decoder(this.network, rows.map((old) => ({ ...old, state: [...old.state] })), this.lastId);
  }

  feed(id) {
    this.lastId = id;
    const logits = this.network.step(this.rows.map(() => id), this.rows.map((row) => row.state));
    this.rows.forEach((row, index) => {
      if (row.probs) row.logProb += Math.log(row.probs[id] + Number.MIN_VALUE);
      row.probs = softmax(logits[index]);
    });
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
