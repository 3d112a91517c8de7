// A model that generates text. The report's worker and the exported module both use it.

class LanguageModel {
  static MAX_ATTEMPTS = 200;

  constructor(data) {
    this.network = new Network(data);
    this.tokenizer = makeTokenizer(data);
    this.settings = data.search;
    this.styles = new Map(data.search.styles);
    this.maxRecordLength = Math.max(2 * data.longestRecord, 500);
  }

  /** Returns the prompt and a few new sentences, or exactly `n` tokens, or one record. */
  generate(prompt = "", options = {}) {
    return [...this.stream(prompt, options)].join("");
  }

  /** Yields the text of `generate` in pieces. A piece is empty if a step has decided nothing. */
  *stream(prompt = "", options = {}) {
    const request = this.request(prompt, options);
    if (this.tokenizer.endId !== null || request.minLength || request.maxLength) return yield* this.records(request, 1, new Set());
    yield request.prompt;
    yield* this.continueText(request);
  }

  /** Validates the options, and fills in the defaults. */
  request(prompt, options) {
    const { settings, tokenizer } = this;
    const { n, particles = settings.particles, label, seed = Math.floor(Math.random() * 2 ** 32), ...rest } = options;
    const { temperature = particles > 1 ? settings.temperature : 1, minLength, maxLength, exclude = [], ...unknown } = rest;
    const isPhrase = (text) => typeof text === "string" && text.trim() && text.length <= 100;
    const isWhole = (value, min, max) => Number.isInteger(value) && min <= value && value <= max;
    const problem = [
      [typeof prompt !== "string", "The prompt must be a string."],
      [Object.keys(unknown).length, `There is no option named ${Object.keys(unknown)[0]}.`],
      [n !== undefined && !isWhole(n, 0, Infinity), "n must be a whole number, 0 or more."],
      [!isWhole(particles, 1, 1000), "particles must be a whole number from 1 to 1,000."],
      [!isWhole(seed, 0, 2 ** 32 - 1), "seed must be a whole number from 0 to 4,294,967,295."],
      [!(Number.isFinite(temperature) && temperature >= 0), "temperature must be a number, 0 or more."],
      [minLength !== undefined && !isWhole(minLength, 0, maxLength ?? Infinity), "minLength must be a whole number from 0 to maxLength."],
      [maxLength !== undefined && !isWhole(maxLength, 1, Infinity), "maxLength must be a whole number, 1 or more."],
      [n !== undefined && (minLength || maxLength), "Give n, or minLength and maxLength, not both."],
      [!(Array.isArray(exclude) && exclude.every(isPhrase)), "exclude must be a list of words or phrases of up to 100 characters."],
      [label && !tokenizer.labels.includes(label), `label must be one of [${tokenizer.labels}].`],
    ].find(([isWrong]) => isWrong);
    if (problem) throw new RangeError(problem[1]);
    // A word token includes the space before it.
    if (tokenizer.pattern) prompt = prompt.replace(/ +$/, "");
    const isExcluded = exclude.length ? excluder(exclude, Boolean(tokenizer.pattern)) : null;
    const keepsForm = particles > 1 && temperature > 0 && !isExcluded;
    return { prompt, before: prompt, n, particles, temperature, label, minLength, maxLength, isExcluded, keepsForm, random: seededRandom(seed) };
  }

  /** Returns the style of a label, and one of its forms that suits the prompt, if there is one. */
  styleFor(label, { prompt, keepsForm, random }) {
    const { tokenizer, styles } = this;
    const style = styles.get(label) ?? styles.get("");
    const form = keepsForm && style.forms[Math.floor(random() * style.forms.length)];
    if (!form || (prompt && tokenizer.endId === null)) return { style };
    const next = (place, token) => form.table[place]?.[form.classOf[tokenizer.ids.get(token)]];
    const start = tokenizer.tokenize(tokenizer.readable(prompt)).reduce(next, form.start);
    return { style, form: start >= 0 ? { ...form, start } : undefined };
  }

  /** Returns how a continuous text ends, as in inference/request.py. */
  ending({ prompt, n, minLength, maxLength, keepsForm }, style) {
    const { passageTokens, cutAfter } = this.settings;
    if (n !== undefined) return { maxTokens: n };
    const sections = keepsForm && !(minLength || maxLength) ? style.sections : null;
    const least = minLength || (maxLength && Math.min(maxLength / 2, 400));
    const minTokens = least ? Math.max(((least - prompt.length) * passageTokens) / 400, 1) : (sections?.[2] ?? passageTokens);
    return { passage: { minTokens, sections, hasFallbacks: !maxLength }, maxTokens: maxLength ? maxLength + 1 : cutAfter * minTokens };
  }

  /** Returns whether the text has ended by itself. */
  *continueText(request) {
    const { network, tokenizer, settings } = this;
    const [isPlain, chosen] = [request.particles === 1 || !request.temperature, this.styleFor("", request)];
    const sectionStart = request.keepsForm ? chosen.style.sections?.[0].slice(2) : "";
    const decoder = yield* Decoder.prefill(network, tokenizer, request.prompt || sectionStart || "", null, !isPlain);
    const ending = this.ending(request, chosen.style);
    const steps = new ParticleSearch(decoder, tokenizer, settings, { ...request, ...chosen, ...ending }).run();
    const decode = tokenizer.streamDecoder();
    let [held, step] = ["", null]; // The line breaks after a section are held back, and then dropped.
    while (!(step = steps.next()).done) {
      const text = held + decode(step.value);
      held = ending.passage?.sections ? text.match(/\n*$/)[0] : "";
      yield text.slice(0, text.length - held.length);
    }
    return step.value;
  }

  /** Returns whether the record has ended by itself. */
  *continueRecord(request, start) {
    const { tokenizer } = this;
    const row = sampleIndex(start.labelProbs(request.temperature ? 1 : 0), request.random);
    const chosen = this.styleFor(request.label || tokenizer.labels[row], request);
    const options = { ...request, ...chosen, maxTokens: (request.maxLength ?? this.maxRecordLength) + 1 };
    const steps = new ParticleSearch(start.copy(row), tokenizer, this.settings, options).run();
    let [decode, step] = [tokenizer.streamDecoder(), null];
    while (!(step = steps.next()).done) yield decode(step.value);
    return step.value;
  }

  /** Yields `count` whole samples that are not in `seen`, and empty strings in between. */
  *records(request, count, seen) {
    const { network, tokenizer } = this;
    const { prompt, minLength, maxLength = Infinity } = request;
    const start = tokenizer.endId !== null && (yield* Decoder.prefill(network, tokenizer, prompt, request.label));
    const maxFailures = request.temperature ? LanguageModel.MAX_ATTEMPTS : 1;
    for (let failures = 0; count > 0; ) {
      const before = [...seen, prompt].slice(-500).join(start ? END : " ");
      const steps = start ? this.continueRecord({ ...request, before }, start) : this.continueText(request);
      let [record, step] = [prompt, null];
      while (!(step = steps.next()).done) {
        record += step.value;
        yield "";
      }
      const { length } = [...record];
      if (step.value && length >= (minLength || 1) && length <= maxLength && !seen.has(record)) {
        seen.add(record);
        [count, failures] = [count - 1, 0];
        yield record;
      } else if ((failures += Math.min(1 + length / 20, 7)) >= maxFailures) { // A long attempt counts as several.
        throw new Error("The model found no more records that differ and fit. Raise the temperature.");
      }
    }
  }
}

/** Returns a function that says whether a token would complete one of the phrases. */
function excluder(phrases, tokensAreWords) {
  const letter = "[\\p{L}\\p{N}\\p{M}]";
  const patterns = phrases.map((phrase) => {
    const chars = [...phrase.trim()];
    const text = chars.join("").replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
    const [before, after] = [chars[0], chars.at(-1)].map(isSpacedLetter);
    return `${before ? `(?<!${letter})` : ""}${text}${after ? `(?!${letter})[^]` : ""}`;
  });
  const pattern = new RegExp(`(?:${patterns.join("|")})$`, "iu");
  return (tail, text, isLast) => pattern.test(tail + text) || ((tokensAreWords || isLast) && pattern.test(`${tail}${text} `));
}
