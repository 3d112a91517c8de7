// A text coloured by the model's surprise at each character, or by one hidden unit.

/** For each thing that a unit might track: its value after a token, given the value before. */
const FEATURES = {
  line: (before, token) => (token === "\n" ? 0 : before + 1),
  word: (before, token) => (/\s/.test(token) ? 0 : before + 1),
  quotes: (before, token) => ('"“”„«»「」'.includes(token) ? 1 - before : before),
  brackets: (before, token) => Math.max(before + "([{".includes(token) - ")]}".includes(token), 0),
};

function correlation(xs, ys) {
  const mean = (values) => values.reduce((a, b) => a + b, 0) / values.length;
  const [meanX, meanY] = [mean(xs), mean(ys)];
  let [xy, xx, yy] = [0, 0, 0];
  xs.forEach((x, at) => {
    xy += (x - meanX) * (ys[at] - meanY);
    xx += (x - meanX) ** 2;
    yy += (ys[at] - meanY) ** 2;
  });
  return xy / Math.sqrt(xx * yy) || 0;
}

class Colouring {
  static MOST_CHARACTERS = 5000;
  static FULL_COLOUR_BITS = 10;

  constructor(network, vocabulary) {
    Object.assign(this, { network, vocabulary, job: 0, readings: [] });
    byId("layer").max = network.sizes.num_layers;
    byId("unit").max = network.sizes.rnn_size;
    byId("passage").addEventListener("input", () => {
      this.isUsersText = true;
      this.read();
    });
    for (const id of ["colour-by", "layer", "unit"]) {
      byId(id).addEventListener("input", () => {
        byId("find").value = "";
        this.paint();
      });
    }
    byId("find").addEventListener("input", () => this.findUnit());
    byId("colouring").hidden = false;
  }

  /** Show the model's own writing until the user pastes something. */
  suggest(text) {
    if (this.isUsersText) return;
    byId("passage").value = text;
    this.read();
  }

  async read() {
    const { network, vocabulary } = this;
    const [job, pace, readings] = [++this.job, pacer(), []];
    const tokens = vocabulary.split(byId("passage").value);
    const state = network.zeroState();
    let logits = vocabulary.end === null ? null : network.step(vocabulary.end, state);
    byId("coloured").ariaBusy = true;
    for (const token of tokens.slice(0, Colouring.MOST_CHARACTERS)) {
      // To a model of one-line records, a line break is the end of a record.
      const id = vocabulary.ids.get(token) ?? (token === "\n" ? vocabulary.end : null);
      const reading = { token };
      if (id !== null) {
        if (logits) reading.bits = -Math.log2(softmax(logits)[id]);
        logits = network.step(id, state);
        reading.units = state.map(([h]) => h);
      }
      readings.push(reading);
      await pace();
      if (job !== this.job) return;
    }
    Object.assign(this, { readings, isCut: tokens.length > readings.length });
    byId("coloured").ariaBusy = false;
    this.paint();
  }

  findUnit() {
    const feature = FEATURES[byId("find").value];
    if (!feature) return;
    let value = 0;
    const known = this.readings
      .map((reading) => ({ ...reading, value: (value = feature(value, reading.token)) }))
      .filter((reading) => reading.units);
    const values = known.map((reading) => reading.value);
    let best = 0;
    for (let layer = 0; layer < this.network.sizes.num_layers; layer++) {
      for (let unit = 0; unit < this.network.sizes.rnn_size; unit++) {
        const fit = correlation(values, known.map(({ units }) => units[layer][unit]));
        if (Math.abs(fit) <= Math.abs(best)) continue;
        best = fit;
        byId("layer").value = layer + 1;
        byId("unit").value = unit + 1;
      }
    }
    this.paint(best ? ` Its correlation is ${best.toFixed(2)}.` : " This text has nothing to track.");
  }

  paint(remark = "") {
    const byUnit = byId("colour-by").value === "unit";
    const [layer, unit] = [byId("layer").valueAsNumber - 1, byId("unit").valueAsNumber - 1];
    const valueOf = (reading) => (byUnit ? reading.units?.[layer]?.[unit] : reading.bits);
    const values = this.readings.map(valueOf).filter((value) => value !== undefined);
    const full = byUnit ? Math.max(1e-6, ...values.map(Math.abs)) : Colouring.FULL_COLOUR_BITS;

    byId("unit-controls").hidden = !byUnit;
    byId("coloured").replaceChildren(
      ...this.readings.map((reading) => {
        const [span, value] = [element("span", reading.token), valueOf(reading)];
        if (!reading.units) span.className = "unknown";
        if (value === undefined) return span;
        const strength = 0.7 * Math.min(Math.abs(value) / full, 1);
        span.style.background = `rgb(var(${value < 0 ? "--cool" : "--warm"}) / ${strength})`;
        span.title = `${value.toFixed(2)}${byUnit ? "" : " bits"}`;
        return span;
      }),
    );
    const mean = values.reduce((a, b) => a + b, 0) / values.length;
    let key = `The stronger the colour, the more surprising: ${mean.toFixed(2)} bits on average.`;
    if (byUnit) key = `Blue is negative and orange positive, up to ${full.toFixed(2)}.${remark}`;
    if (this.isCut) key += ` These are the first ${Colouring.MOST_CHARACTERS} characters.`;
    byId("colour-key").textContent = values.length ? key : "";
  }
}
