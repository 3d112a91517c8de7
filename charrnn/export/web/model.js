// The network's forward pass, from weights in Keras's layout, and reading a text with it.

/** Multiplies each vector [N] by a matrix that is stored transposed, [M, N], and adds a bias [M]. */
function linear(vectors, matrix, bias) {
  const depth = vectors[0].length;
  const columns = matrix.length / depth;
  const results = vectors.map(() => (bias ? Float64Array.from(bias) : new Float64Array(columns)));
  let row = 0;
  // Four vectors share each weight that is loaded, which is about three times as fast.
  for (; row + 4 <= vectors.length; row += 4) {
    const [x0, x1, x2, x3] = vectors.slice(row, row + 4);
    for (let column = 0; column < columns; column++) {
      let sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
      for (let i = 0, offset = column * depth; i < depth; i++, offset++) {
        const weight = matrix[offset];
        sum0 += weight * x0[i];
        sum1 += weight * x1[i];
        sum2 += weight * x2[i];
        sum3 += weight * x3[i];
      }
      results[row][column] += sum0;
      results[row + 1][column] += sum1;
      results[row + 2][column] += sum2;
      results[row + 3][column] += sum3;
    }
  }
  for (; row < vectors.length; row++) {
    const x = vectors[row];
    for (let column = 0; column < columns; column++) {
      let sum = 0;
      for (let i = 0, offset = column * depth; i < depth; i++, offset++) sum += matrix[offset] * x[i];
      results[row][column] += sum;
    }
  }
  return results;
}

function transpose(matrix, rows) {
  const [result, columns] = [new Float32Array(matrix.length), matrix.length / rows];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) result[column * rows + row] = matrix[row * columns + column];
  }
  return result;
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
  constructor({ architecture, cell, weights, startState }) {
    Object.assign(this, { cell, sizes: architecture, weights: {}, firstInputs: [] });
    for (const [name, base64] of Object.entries(weights)) {
      const values = decodeFloats(base64);
      this.weights[name] = name.endsWith("kernel") ? transpose(values, architecture.rnn_size) : values;
    }
    this.meanState = startState && decodeFloats(startState);
  }

  /** Returns a list of state vectors for each layer. The first vector is the hidden state h. */
  zeroState() {
    const zeros = () => new Float32Array(this.sizes.rnn_size);
    return Array.from({ length: this.sizes.num_layers }, () => this.cell.outputs.map(zeros));
  }

  /** Returns the state before a paragraph of the training text. */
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
      const weight = (name) => this.weights[`layer${layer}.${name}`];
      const bias = (i) => (i < this.cell.biases ? slice(weight("bias"), i, this.cell.gates * width) : null);
      const project = (vectors) => linear(vectors, weight("kernel"), bias(0));
      // The first layer's x depends only on the token, so it is computed once for each.
      const xs = layer ? project(inputs) : ids.map((id, row) => (this.firstInputs[id] ??= project([inputs[row]])[0]));
      const hidden = states.map((state) => state[layer][0]);
      const rs = weight("recurrent_kernel") && linear(hidden, weight("recurrent_kernel"), bias(1));
      inputs = states.map((state, row) => {
        state[layer] = stepCell(this.cell, { x: xs[row], r: rs?.[row], state: state[layer] }, width);
        const [h] = state[layer];
        return skip_connections && layer > 0 ? inputs[row].map((value, unit) => value + h[unit]) : h;
      });
    }
    const logits = linear(inputs, this.weights["head.kernel"], this.weights["head.bias"]);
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
    const decoder = new Decoder(network, [{ state: network.zeroState(), logProb: 0, probs: null }]);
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
