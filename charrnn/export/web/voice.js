// The terms that keep a search in the voice of the training text, as in inference/voice.py.

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}\u30fc]/u;
const NEW_WORD = "\0";
const END = "\ud800";

const isSpacedLetter = (char = "") => /[\p{L}\p{N}\p{M}]/u.test(char) && !UNSPACED.test(char);

class Voice {
  /** `words` are sorted, and the first stands for all others. Each has a frequency and a refund. */
  constructor({ words, frequencies, refunds }, tokenizer, settings, temperature, random) {
    Object.assign(this, { settings, frequencies, ids: tokenizer.ids, ranges: new Map() });
    const normal = () => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
    this.refunds = refunds.map((refund) => refund && refund + settings.spread * normal());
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
    this.hasWords = Boolean(tokenizer.pattern);
  }

  startAfter(before) {
    const counts = new Float64Array(this.frequencies.length);
    const { word, last, finished } = this.read({ word: "", last: "" }, before.slice(-this.settings.window_chars));
    for (const index of finished) counts[index]++;
    counts[0] = finished.length * this.frequencies[0];
    if (this.index.has(END)) counts[this.index.get(END)] += 0.5;
    return { usage: this.usage(counts), word, last };
  }

  advance(state, text) {
    const { word, last, finished } = this.read(state, text);
    if (!finished.length) return { usage: state.usage, word, last };
    const decay = this.settings.decay ** finished.length;
    const counts = state.usage.counts.map((count) => count * decay);
    for (const index of finished) counts[index]++;
    return { usage: this.usage(counts), word, last };
  }

  /** Returns the term for each next token. */
  bias({ usage: { bonuses, cumulative }, word: typed, last }) {
    const word = this.hasWords ? "" : typed.toLowerCase();
    const mean = (prefix) => {
      const [first, end, frequency] = this.ranges.get(prefix) ?? [];
      return frequency && Math.log(Math.max(cumulative[end] - cumulative[first], 1e-30) / frequency);
    };
    const [got, whole] = [mean(word) ?? 0, bonuses[this.index.get(word)]];
    const asName = word && word !== typed ? this.settings.new_name : 0;
    const asNew = word && !this.ranges.has(word) ? 0 : Math.min(bonuses[0], got, whole ?? Infinity) + asName;
    const ending = word ? (whole ?? asNew) - got : 0;
    return this.texts.map((text, id) => {
      if (this.spells[id]) return this.scale * ((mean(word + text) ?? asNew) - got);
      const mark = (last === " " || last === "\n") && id === this.ids.get(last) ? last + last : text;
      return this.scale * ((mark ? bonuses[this.index.get(mark) ?? 0] : 0) + (text === "\n" || text === END ? 0 : ending));
    });
  }

  usage(counts) {
    const { gain, prior, max_bonus, min_bonus } = this.settings;
    const [total, cumulative] = [counts.reduce((a, b) => a + b), new Float64Array(counts.length + 1)];
    const bonuses = counts.map((count, index) => {
      const shortfall = (total * this.frequencies[index] + prior) / (count + prior);
      const bonus = Math.max(this.refunds[index] + Math.min(gain * Math.log(shortfall), max_bonus), min_bonus);
      cumulative[index + 1] = cumulative[index] + this.frequencies[index] * Math.exp(bonus);
      return bonus;
    });
    return { counts, bonuses, cumulative };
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
