// Helpers for the DOM, and filling the page from its data. The user's text goes only into text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

/** Returns a function to await inside a long loop. It lets the browser repaint every 25 ms. */
function makePause() {
  let lastPaint = performance.now();
  return async (beforePaint) => {
    if (performance.now() - lastPaint < 25) return;
    beforePaint?.();
    await new Promise((resolve) => setTimeout(resolve));
    lastPaint = performance.now();
  };
}

/** Returns the integer in a field, or null if the field is empty or invalid. */
function readNumber(id) {
  const field = byId(id);
  return field.value !== "" && field.validity.valid ? field.valueAsNumber : null;
}

/** Calls `handler` when the user changes a field, but not while an input method is composing. */
function onTyping(id, handler) {
  byId(id).addEventListener("input", (event) => event.isComposing || handler());
  byId(id).addEventListener("compositionend", handler);
}

function fillList(id, entries) {
  for (const [name, value] of Object.entries(entries)) {
    if (value !== null) byId(id).append(element("div", element("dt", name), element("dd", String(value))));
  }
}

function showFacts(data) {
  const { architecture: sizes, run } = data;
  const starts = {
    scratch: "random weights",
    starter: "a pretrained model",
    model: "another model",
    "starter+model": "a fine-tuned pretrained model",
  };
  const formatCount = (number) => number.toLocaleString("en");
  const formatLoss = (nats) => nats && `${nats.toFixed(3)} nats, ${(nats / Math.LN2).toFixed(2)} bits`;
  const formatTime = (seconds) => (seconds < 100 ? `${seconds.toFixed(0)} s` : `${(seconds / 60).toFixed(1)} min`);
  fillList("facts", {
    Network: `${sizes.num_layers} × ${sizes.rnn_size} ${sizes.model.toUpperCase()}`,
    Parameters: formatCount(data.parameters),
    Vocabulary: formatCount(sizes.vocab_size - data.labels.length),
    "Started from": starts[data.start] ?? null,
    "Trained for": run && `${formatCount(run.steps)} steps, ${formatTime(run.seconds)}`,
    "This model": `step ${formatCount(data.step)}${data.isBest ? ", the best on validation" : ""}`,
    "Validation loss": formatLoss(data.valLoss),
    "Test loss": run && formatLoss(run.testLoss),
  });
  byId("about-loss").hidden = !data.valLoss;
  fillList("settings", { ...sizes, ...data.settings });
}

/** Shows the chart, which chart.py drew, and the slider that chooses a sample. */
function showHistory({ run, samples, valLoss }) {
  if (!byId("curves")) return;
  byId("history").hidden = false;
  byId("val-key").hidden = !run.isValidated;
  byId("best-key").hidden = !valLoss;
  byId("samples").hidden = !samples.length;
  if (!samples.length) return;

  const slider = byId("sample-choice");
  const showSample = () => {
    const { step, val_loss, text, chartX } = samples[slider.valueAsNumber];
    const loss = val_loss === undefined ? "" : `, validation loss ${val_loss.toFixed(3)}`;
    byId("sample-step").textContent = slider.ariaValueText = `step ${step}${loss}`;
    byId("sample").textContent = text;
    byId("step-marker").setAttribute("transform", `translate(${chartX})`);
    byId("step-marker").removeAttribute("visibility");
  };
  slider.max = samples.length - 1;
  slider.value = slider.max;
  slider.addEventListener("input", showSample);
  showSample();
}

function startModel(data) {
  const network = new Network(data);
  const tokenizer = makeTokenizer(data);
  if (data.wordPattern) {
    byId("length-name").textContent = "Words and symbols";
    byId("probs-name").firstChild.textContent = "Probabilities of the next word, at temperature ";
  }
  addEventListener("unhandledrejection", ({ reason }) => (byId("problem").textContent = reason.message));
  const inspector = new Inspector(network, tokenizer);
  const PlaygroundClass = tokenizer.endId === null ? TextPlayground : RecordPlayground;
  const playground = new PlaygroundClass(network, tokenizer, (text) => inspector.suggest(text), data);
  // After Back, the browser refills the fields by the time of this event.
  const start = () => {
    inspector.start(byId("output").value);
    playground.start();
  };
  addEventListener("pageshow", () => setTimeout(start), { once: true });
}

const data = JSON.parse(byId("data").textContent);
showFacts(data);
showHistory(data);
if (data.withheld) byId(data.withheld).hidden = false;
else startModel(data);
