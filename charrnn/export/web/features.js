// What a hidden unit might track, and finding the one that does it best.

const QUOTES = '"“”„«»「」';

/** Each has its value after a character, given the value before; and the characters that it needs. */
const FEATURES = {
  line: { name: "line breaks", marks: "\n", after: (before, char) => (char === "\n" ? 0 : before + 1) },
  word: { name: "spaces", marks: " \n", after: (before, char) => (/\s/.test(char) ? 0 : before + 1) },
  quotes: {
    name: "quotation marks",
    marks: QUOTES,
    after: (before, char) => (QUOTES.includes(char) ? 1 - before : before),
  },
  brackets: {
    name: "brackets",
    marks: "([{",
    after: (before, char) => Math.max(before + "([{".includes(char) - ")]}".includes(char), 0),
  },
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

/** The `layer` and `unit` that follow a feature most closely over some marks, and their `fit`. */
function bestUnit(feature, marks) {
  const known = marks.filter((mark) => mark.units);
  let [value, best] = [0, { fit: 0 }];
  const values = known.map((mark) => (value = [...mark.text].reduce(feature.after, value)));
  known[0]?.units.forEach((outputs, layer) => {
    outputs.forEach((_, unit) => {
      const fit = correlation(values, known.map(({ units }) => units[layer][unit]));
      if (Math.abs(fit) > Math.abs(best.fit)) best = { layer, unit, fit };
    });
  });
  return best;
}
