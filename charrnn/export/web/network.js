// The network's forward pass, from weights in Keras's layout.

const sigmoid = (x) => 1 / (1 + Math.exp(-x));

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

// One unit's step. x(k) and m(k) are gate k's products with the input and with the last output.
const CELLS = {
  lstm(x, m, h, c) {
    c = sigmoid(x(1) + m(1)) * c + sigmoid(x(0) + m(0)) * Math.tanh(x(2) + m(2));
    return [sigmoid(x(3) + m(3)) * Math.tanh(c), c];
  },
  gru(x, m, h) {
    const keep = sigmoid(x(0) + m(0));
    return [keep * h + (1 - keep) * Math.tanh(x(2) + sigmoid(x(1) + m(1)) * m(2)), 0];
  },
  rnn: (x, m) => [Math.tanh(x(0) + m(0)), 0],
  nas(x, m, h, c) {
    const s = (gate) => x(gate) + m(gate);
    const p = Math.tanh(sigmoid(s(0)) * Math.max(s(1), 0));
    const q = Math.tanh(sigmoid(s(2)) + Math.max(x(3) * m(3), 0));
    const r = Math.tanh(Math.tanh(s(4)) * sigmoid(s(5)));
    const u = sigmoid(Math.tanh(s(6)) + sigmoid(s(7)));
    c = Math.tanh(p + c) * q;
    return [Math.tanh(c * Math.tanh(r + u)), c];
  },
};

function decodeFloats(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Float32Array(bytes.buffer);
}

class Network {
  constructor({ architecture, weights }) {
    this.sizes = architecture;
    this.weights = Object.fromEntries(
      Object.entries(weights).map(([name, base64]) => [name, decodeFloats(base64)]),
    );
  }

  zeroState() {
    const zeros = () => new Float32Array(this.sizes.rnn_size);
    return Array.from({ length: this.sizes.num_layers }, () => ({ h: zeros(), c: zeros() }));
  }

  /** Read one token into `state`, and return the logits for the next. */
  step(id, state) {
    const { model, rnn_size: width, skip_connections } = this.sizes;
    let input = this.weights.embedding.subarray(id * width, (id + 1) * width);
    state.forEach(({ h, c }, depth) => {
      const weight = (name) => this.weights[`layer${depth}.${name}`];
      const bias = weight("bias");
      const biases = model === "gru" ? [bias.subarray(0, 3 * width), bias.subarray(3 * width)] : [bias];
      const x = product(input, weight("kernel"), biases[0]);
      const m = product(h, weight("recurrent_kernel"), biases[1]);
      for (let unit = 0; unit < width; unit++) {
        const gateOf = (products) => (gate) => products[gate * width + unit];
        [h[unit], c[unit]] = CELLS[model](gateOf(x), gateOf(m), h[unit], c[unit]);
      }
      input = skip_connections && depth > 0 ? input.map((value, unit) => value + h[unit]) : h;
    });
    return product(input, this.weights["head.kernel"], this.weights["head.bias"]);
  }
}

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

function draw(probabilities) {
  let left = Math.random();
  const id = probabilities.findIndex((probability) => (left -= probability) < 0);
  return id >= 0 ? id : probabilities.findLastIndex((probability) => probability > 0);
}
