// The terms that keep a search in the voice of the training text, as in inference/voice.py.

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}\u30fc]/u;
const NEW_WORD = "\0";
const END = "\ud800";

const isSpacedLetter = (char = "") => /[\p{L}\p{N}\p{M}]/u.test(char) && !UNSPACED.test(char);

class Voice {
  /** `words` are sorted, and the first stands for all others. Each has a frequency, a refund and a length. */
  constructor({ words, frequencies, refunds, lengths }, tokenizer, settings, temperature) {
    Object.assign(this, { settings, frequencies, refunds, lengths, ids: tokenizer.ids, ranges: new Map() });
    this.scale = 1 / Math.max(temperature, 1e-6) - 1;
    this.index = new Map(words.map((word, index) => [word, index]));
    words.forEach((word, index) => {
      for (let end = 1; end <= word.length; end++) {
        const [first = index, , frequency = 0] = this.ranges.get(word.slice(0, end)) ?? [];
        this.ranges.set(word.slice(0, end), [first, index + 1, frequency + frequencies[index]]);
      }
    });
    this.texts = tokenizer.tokens.map((token, id) => (id === tokenizer.endId ? END : token.replace(/^ /, "").toLowerCase()));
    this.spells = this.texts.map((text) => !tokenizer.pattern && isSpacedLetter([...text][0]));
    this.lengthFrequencies = this.sumByLength(frequencies);
    this.hasWords = Boolean(tokenizer.pattern);
  }

  startAfter(before) {
    const counts = new Float64Array(this.frequencies.length);
    const { word, last, finished } = this.read({ word: "", last: "" }, before.slice(-this.settings.window_chars));
    for (const index of finished) counts[index]++;
    if (this.index.has(END)) counts[this.index.get(END)] += 0.5;
    return { usage: this.usage(counts), word, last, surprisal: 0 };
  }

  advance(state, text, logProb) {
    const { word, last, finished } = this.read(state, text);
    if (!finished.length) return { usage: state.usage, word, last, surprisal: word ? state.surprisal - logProb : 0 };
    const decay = this.settings.decay ** finished.length;
    const counts = state.usage.counts.map((count) => count * decay);
    for (const index of finished) counts[index]++;
    return { usage: this.usage(counts), word, last, surprisal: 0 };
  }

  /** Returns the term for each next token. */
  bias({ usage: { bonuses, cumulative }, word: typed, last, surprisal }) {
    const word = this.hasWords ? "" : typed.toLowerCase();
    const mean = (prefix) => {
      const [first, end, frequency] = this.ranges.get(prefix) ?? [];
      return frequency && Math.log(Math.max(cumulative[end] - cumulative[first], 1e-30) / frequency);
    };
    const [got, whole] = [mean(word) ?? 0, bonuses[this.index.get(word)]];
    const asName = word && word !== typed ? this.settings.new_name : 0;
    const asNew = word && !this.ranges.has(word) ? 0 : Math.min(bonuses[0], got, whole ?? Infinity) + asName;
    const tooEasy = Math.max(this.settings.min_cost + this.refunds[this.index.get(word) ?? 0] - surprisal, 0);
    const ending = word ? (whole ?? asNew) - got - tooEasy : 0;
    return this.texts.map((text, id) => {
      if (this.spells[id]) return this.scale * ((mean(word + text) ?? asNew) - got);
      const mark = (last === " " || last === "\n") && id === this.ids.get(last) ? last + last : text;
      return this.scale * ((mark ? bonuses[this.index.get(mark) ?? 0] : 0) + (text === "\n" || text === END ? 0 : ending));
    });
  }

  usage(counts) {
    const { gain, length_gain, prior, max_bonus, min_bonus } = this.settings;
    const [total, cumulative] = [counts.reduce((a, b) => a + b), new Float64Array(counts.length + 1)];
    const feedback = (factor, frequency, actual) => Math.min(factor * Math.log((total * frequency + prior) / (actual + prior)), max_bonus);
    const byLength = this.sumByLength(counts).map((used, length) => length && feedback(length_gain, this.lengthFrequencies[length], used));
    const bonuses = counts.map((count, index) => {
      const bonus = Math.max(this.refunds[index] + feedback(gain, this.frequencies[index], count) + byLength[this.lengths[index]], min_bonus);
      cumulative[index + 1] = cumulative[index] + this.frequencies[index] * Math.exp(bonus);
      return bonus;
    });
    return { counts, bonuses, cumulative };
  }

  sumByLength(values) {
    const sums = [];
    values.forEach((value, index) => (sums[this.lengths[index]] = (sums[this.lengths[index]] ?? 0) + value));
    return sums;
  }

  read({ word, last }, text) {
    const finished = [];
    for (const char of text) {
      if (isSpacedLetter(char)) {
        word = (word + char).slice(-100);
      } else {
        const mark = char === last && " \n".includes(char) ? char + char : char.replace(" ", "");
        for (const one of [word, mark]) if (one) finished.push(this.index.get(one.toLowerCase()) ?? 0);
        word = "";
      }
      last = char;
    }
    return { word, last, finished };
  }
}
