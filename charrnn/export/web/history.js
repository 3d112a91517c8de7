// The loss curves, and the samples that were written along the way.

function svgElement(tag, attributes, text = "") {
  const node = document.createElementNS(byId("curves").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

/** About five round numbers from low to high. */
function ticks(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
  const found = [];
  for (let k = Math.ceil(low / gap); k * gap <= high; k++) found.push(Number((k * gap).toPrecision(6)));
  return found;
}

function drawCurves({ train_loss, val_loss }, markedStep, best) {
  const svg = byId("curves");
  const { width, height } = svg.getBoundingClientRect();
  const margin = { left: 38, right: 18, top: 8, bottom: 22 };
  const lastStep = Math.max(train_loss.at(-1)[0], 5);
  // The first steps' losses are far above the rest, and would flatten it.
  const settled = [...train_loss.slice(Math.floor(train_loss.length / 40)), ...val_loss, ...(best ? [best] : [])];
  const losses = settled.map(([, loss]) => loss);
  const [low, high] = [Math.min(...losses) - 0.03, Math.max(...losses) + 0.03];
  const x = (step) => margin.left + (step / lastStep) * (width - margin.left - margin.right);
  const y = (loss) => margin.top + ((high - loss) / (high - low)) * (height - margin.top - margin.bottom);

  svg.replaceChildren();
  for (const loss of ticks(low, high)) {
    svg.append(
      svgElement("line", { x1: x(0), x2: x(lastStep), y1: y(loss), y2: y(loss) }),
      svgElement("text", { x: x(0) - 6, y: y(loss) + 4, "text-anchor": "end" }, loss),
    );
  }
  for (const step of ticks(0, lastStep)) {
    const label = step.toLocaleString("en", { notation: "compact" });
    svg.append(svgElement("text", { x: x(step), y: height - 4, "text-anchor": "middle" }, label));
  }
  if (markedStep !== undefined) {
    svg.append(svgElement("line", { class: "marker", x1: x(markedStep), x2: x(markedStep), y1: y(low), y2: y(high) }));
  }
  for (const [name, curve] of [["train", train_loss], ["val", val_loss]]) {
    const points = curve.map(([step, loss]) => [x(step), y(loss)]);
    svg.append(svgElement("polyline", { class: name, points: points.join(" ") }));
    if (points.length > 30) continue;
    for (const [cx, cy] of points) svg.append(svgElement("circle", { class: name, cx, cy, r: 3 }));
  }
  if (best) svg.append(svgElement("circle", { class: "best", cx: x(best[0]), cy: y(best[1]), r: 7 }));
}

function showHistory({ curves, samples, step, valLoss }) {
  if (!curves.train_loss.length) return;
  const choice = byId("sample-choice");
  const update = () => {
    const sample = samples[choice.valueAsNumber];
    drawCurves(curves, sample?.step, valLoss && [step, valLoss]);
    if (!sample) return;
    const loss = sample.val_loss === undefined ? "" : `, validation loss ${sample.val_loss.toFixed(3)}`;
    byId("sample-step").textContent = choice.ariaValueText = `step ${sample.step}${loss}`;
    byId("sample").textContent = sample.text;
  };
  byId("history").hidden = false;
  byId("samples").hidden = !samples.length;
  byId("val-key").hidden = !curves.val_loss.length;
  choice.max = samples.length - 1;
  byId("best-key").hidden = !valLoss;
  choice.value = samples.findLastIndex((sample) => sample.step <= step);
  choice.addEventListener("input", update);
  addEventListener("resize", update);
  update();
}
