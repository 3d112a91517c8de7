// The network's forward pass, from weights in Keras's layout.

/** vector [N] times matrix [N, M], plus an optional bias [M]. */
function product(vector, matrix, bias) {
  const columns = matrix.length / vector.length;
  const sums = bias ? Float64Array.from(bias) : new Float64Array(columns);
  for (let row = 0; row < vector.length; row++) {
    const value = vector[row];
    const start = row * columns;
    for (let column = 0; column < columns; column++) sums[column] += value * matrix[start + column];
  }
  return sums;
}

// Each takes one unit's numbers.
const OPERATIONS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  sigmoid: (a) => 1 / (1 + Math.exp(-a)),
  tanh: Math.tanh,
  relu: (a) => Math.max(a, 0),
};

/** The next state, by walking the cell's list of operations. `inputs` has x, r and the state. */
function stepCell(cell, inputs, width) {
  const values = [];
  for (const [name, sources, constant] of cell.operations) {
    const result = new Float64Array(width);
    if (name === "number") result.fill(constant);
    else if (name === "state") result.set(inputs.state[constant]);
    else if (!sources.length) result.set(inputs[name].subarray(constant * width, (constant + 1) * width));
    else {
      const [operation, a, b] = [OPERATIONS[name], values[sources[0]], values[sources.at(-1)]];
      for (let unit = 0; unit < width; unit++) result[unit] = operation(a[unit], b[unit]);
    }
    values.push(result);
  }
  return cell.outputs.map((place) => Float32Array.from(values[place]));
}

class Network {
  constructor({ architecture, cell, weights }) {
    this.cell = cell;
    this.sizes = architecture;
    this.weights = Object.fromEntries(
      Object.entries(weights).map(([name, base64]) => [name, new Float32Array(decodeBase64(base64))]),
    );
  }

  /** For each layer, the parts of its state: h first. */
  zeroState() {
    const zeros = () => new Float32Array(this.sizes.rnn_size);
    return Array.from({ length: this.sizes.num_layers }, () => this.cell.outputs.map(zeros));
  }

  /** Read one token into `state`, and return the logits for the next. */
  step(id, state) {
    const { rnn_size: width, skip_connections } = this.sizes;
    let input = this.weights.embedding.subarray(id * width, (id + 1) * width);
    state.forEach((parts, depth) => {
      const weight = (name) => this.weights[`layer${depth}.${name}`];
      const size = this.cell.gates * width;
      const bias = (at) => (at < this.cell.biases ? weight("bias").subarray(at * size, (at + 1) * size) : null);
      const x = product(input, weight("kernel"), bias(0));
      const r = weight("recurrent_kernel") && product(parts[0], weight("recurrent_kernel"), bias(1));
      state[depth] = stepCell(this.cell, { x, r, state: parts }, width);
      const [h] = state[depth];
      input = skip_connections && depth > 0 ? input.map((value, unit) => value + h[unit]) : h;
    });
    return product(input, this.weights["head.kernel"], this.weights["head.bias"]);
  }
}
