// Fill the page in from its data.

function describe(list, entries) {
  for (const [name, value] of Object.entries(entries)) {
    if (value !== null) list.append(element("div", element("dt", name), element("dd", String(value))));
  }
}

const STARTS = {
  scratch: "scratch",
  starter: "the pretrained starter",
  model: "another model",
  "starter+model": "a model made from the starter",
};
const grouped = (number) => number.toLocaleString("en");
const asLoss = (nats) => nats && `${nats.toFixed(3)} nats, ${(nats / Math.LN2).toFixed(2)} bits`;
const asTime = (seconds) => (seconds < 100 ? `${seconds.toFixed(0)} s` : `${(seconds / 60).toFixed(1)} min`);

const data = JSON.parse(byId("data").textContent);
const { architecture: sizes, run } = data;
const isBest = data.valLoss && data.curves.val_loss.every(([, loss]) => loss > data.valLoss - 1e-4);
describe(byId("facts"), {
  Network: `${sizes.num_layers} × ${sizes.rnn_size} ${sizes.model.toUpperCase()}`,
  Parameters: grouped(data.parameters),
  Vocabulary: grouped(sizes.vocab_size - data.labels.length),
  "Started from": STARTS[data.start] ?? null,
  "Trained for": run && `${grouped(run.steps)} steps, ${asTime(run.seconds)}`,
  "This model": `step ${grouped(data.step)}${isBest ? ", the best on validation" : ""}`,
  "Validation loss": asLoss(data.valLoss),
  "Test loss": run && asLoss(run.testLoss),
});
describe(byId("settings"), { ...sizes, ...data.settings });
showHistory(data);

if (data.weights) {
  const [network, vocabulary] = [new Network(data), new (data.wordPattern ? WordVocabulary : Vocabulary)(data)];
  if (data.wordPattern) {
    byId("length-name").textContent = "Words and signs";
    byId("length").defaultValue = 100;
    byId("odds-name").firstChild.textContent = "Odds for the next word, at temperature ";
  }
  addEventListener("unhandledrejection", ({ reason }) => (byId("problem").textContent = reason.message));
  const colouring = new Colouring(network, vocabulary);
  const Writer = vocabulary.end === null ? TextWriter : RecordWriter;
  new Writer(network, vocabulary, (text) => colouring.suggest(text), data).write();
} else {
  byId(data.isChanged ? "changed" : "too-large").hidden = false;
}
