// A model that generates text. The report's worker and the exported module both use it.

class LanguageModel {
  static MAX_ATTEMPTS = 200;

  constructor(data) {
    this.network = new Network(data);
    this.tokenizer = makeTokenizer(data);
    this.settings = data.search;
    this.maxRecordLength = Math.max(2 * data.longestRecord, 500);
  }

  /** Returns the prompt and a few new sentences, or exactly `n` tokens, or one record. */
  generate(prompt = "", options = {}) {
    return [...this.stream(prompt, options)].join("");
  }

  /** Yields the text of `generate` in pieces. A piece is empty if a step has decided nothing. */
  *stream(prompt = "", options = {}) {
    const request = this.request(prompt, options);
    if (this.tokenizer.endId !== null) return yield* this.records(request, 1, new Set());
    yield request.prompt;
    yield* this.continueText(request);
  }

  /** Validates the options, and fills in the defaults. */
  request(prompt, options) {
    const { settings, tokenizer } = this;
    const { n, particles = settings.particles, label, seed = Math.floor(Math.random() * 2 ** 32), ...rest } = options;
    const { temperature = particles > 1 ? settings.temperature : 1, ...unknown } = rest;
    const isWhole = (value, min, max) => Number.isInteger(value) && min <= value && value <= max;
    const problem = [
      [typeof prompt !== "string", "The prompt must be a string."],
      [Object.keys(unknown).length, `There is no option named ${Object.keys(unknown)[0]}.`],
      [n !== undefined && !isWhole(n, 0, Infinity), "n must be a whole number, 0 or more."],
      [!isWhole(particles, 1, 1000), "particles must be a whole number from 1 to 1,000."],
      [!isWhole(seed, 0, 2 ** 32 - 1), "seed must be a whole number from 0 to 4,294,967,295."],
      [!(Number.isFinite(temperature) && temperature >= 0), "temperature must be a number, 0 or more."],
      [label && !tokenizer.labels.includes(label), `label must be one of [${tokenizer.labels}].`],
    ].find(([isWrong]) => isWrong);
    if (problem) throw new RangeError(problem[1]);
    // A word token includes the space before it.
    if (tokenizer.pattern) prompt = prompt.replace(/ +$/, "");
    return { prompt, n, particles, temperature, label, random: seededRandom(seed) };
  }

  *continueText(request) {
    const { network, tokenizer, settings } = this;
    const isPlain = request.particles === 1 || !request.temperature;
    const decoder = yield* Decoder.prefill(network, tokenizer, request.prompt, null, !isPlain);
    const minTokens = request.n === undefined ? settings.passageTokens : 0;
    const maxTokens = request.n ?? settings.cutAfter * minTokens;
    const search = new ParticleSearch(decoder, tokenizer, settings, { ...request, minTokens, maxTokens });
    const decode = tokenizer.streamDecoder();
    for (const ids of search.run()) yield decode(ids);
  }

  /** Yields `count` records that are not in `seen`, and empty strings in between. */
  *records(request, count, seen) {
    const { network, tokenizer } = this;
    const start = yield* Decoder.prefill(network, tokenizer, request.prompt, request.label);
    const maxFailures = request.temperature ? Math.ceil(LanguageModel.MAX_ATTEMPTS / request.particles) : 1;
    for (let failures = 0; count > 0; ) {
      const decoder = start.copy(sampleIndex(start.labelProbs(request.temperature ? 1 : 0), request.random));
      const options = { ...request, minTokens: 0, maxTokens: this.maxRecordLength };
      const steps = new ParticleSearch(decoder, tokenizer, this.settings, options).run();
      const decode = tokenizer.streamDecoder();
      let [record, step] = [request.prompt, null];
      while (!(step = steps.next()).done) {
        record += decode(step.value);
        yield "";
      }
      if (step.value && record && !seen.has(record)) {
        seen.add(record);
        [count, failures] = [count - 1, 0];
        yield record;
      } else if (++failures >= maxFailures) {
        throw new Error("The model found no more records that differ. Raise the temperature.");
      }
    }
  }
}
