// Fill the page in from its data.

function describe(list, entries) {
  for (const [name, value] of Object.entries(entries)) {
    if (value !== null) list.append(element("div", element("dt", name), element("dd", String(value))));
  }
}

const data = JSON.parse(byId("data").textContent);
const sizes = data.architecture;
describe(byId("facts"), {
  Network: `${sizes.num_layers} × ${sizes.rnn_size} ${sizes.model.toUpperCase()}`,
  Parameters: data.parameters.toLocaleString("en"),
  Vocabulary: sizes.vocab_size.toLocaleString("en"),
  Steps: data.step.toLocaleString("en"),
  "Validation loss":
    data.valLoss && `${data.valLoss.toFixed(3)} nats, ${(data.valLoss / Math.LN2).toFixed(2)} bits`,
});
describe(byId("settings"), { ...sizes, ...data.settings });
showHistory(data);

if (data.weights) {
  const [network, vocabulary] = [new Network(data), new Vocabulary(data)];
  const colouring = new Colouring(network, vocabulary);
  new Playground(network, vocabulary, data.longestRecord, (text) => colouring.suggest(text)).write();
} else {
  byId(data.isChanged ? "changed" : "too-large").hidden = false;
}
