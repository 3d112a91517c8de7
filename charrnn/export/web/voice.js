// The terms that keep a search in the voice of the training text, as in inference/voice.py.

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}\u30fc]/u;
const NEW_WORD = "\0";

const isSpacedLetter = (char = "") => /[\p{L}\p{N}\p{M}]/u.test(char) && !UNSPACED.test(char);

function countOf(part, text) {
  let count = 0;
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + part.length)) count++;
  return count;
}

class Voice {
  /** `counts` lists the text's common words and marks, each with its count. */
  constructor(counts, tokenizer, settings, temperature) {
    Object.assign(this, { settings, counts: new Map(counts), prefixes: new Map(), cache: new Map() });
    this.scale = 1 / Math.max(temperature, 1e-6) - 1;
    for (const [word, count] of counts) {
      for (let end = 0; end <= word.length; end++) {
        this.prefixes.set(word.slice(0, end), (this.prefixes.get(word.slice(0, end)) ?? 0) + count);
      }
    }
    this.total = this.prefixes.get("") ?? 1;
    this.hasWords = Boolean(tokenizer.pattern);
    this.texts = tokenizer.tokens.map((token, id) => (id === tokenizer.endId ? "" : token.replace(/^ /, "").toLowerCase()));
    this.rarities = this.texts.map((text) => this.rarity(this.total, this.counts.get(text)));
  }

  startAfter(before) {
    const state = this.advance({ words: " ", word: "" }, before.slice(-this.settings.window_chars), false);
    return { ...state, owed: 0 };
  }

  /** Returns the term for each next token. */
  bias({ word, owed }) {
    if (!this.cache.has(word)) this.cache.set(word, this.refunds(word));
    return this.cache.get(word).map((refund) => this.scale * (refund + owed));
  }

  advance({ words, word }, text, isJudged = true) {
    let owed = 0;
    for (const char of text) {
      if (isSpacedLetter(char)) {
        word = (word + char).slice(-100);
        continue;
      }
      const isBlankLine = char === "\n" && !word && words.endsWith("\n ");
      for (const one of isBlankLine ? ["\n\n"] : [word.toLowerCase(), char === " " ? "" : char].filter(Boolean)) {
        const name = this.counts.has(one) || isBlankLine ? one : one + NEW_WORD;
        if (isJudged) owed += this.feedback(` ${name} `, name, words);
        if (isJudged && name !== one) owed += this.feedback(NEW_WORD, NEW_WORD, words);
        words = `${words.slice(-this.settings.window_chars)}${name} `;
      }
      word = "";
    }
    return { words, word, owed };
  }

  refunds(typed) {
    const word = typed.toLowerCase();
    const [count, whole] = [this.prefixes.get(word), this.counts.get(word)];
    if (this.hasWords) return this.rarities;
    if (!count) return this.rarities.map(() => 0);
    const leaving = -(typed === word ? this.settings.new_word : this.settings.new_name);
    const ending = !word ? 0 : whole ? this.rarity(count, whole) : leaving;
    return this.texts.map((text, id) => {
      if (!isSpacedLetter([...text][0])) return this.rarities[id] + ending;
      return this.prefixes.has(word + text) ? this.rarity(count, this.prefixes.get(word + text)) : leaving;
    });
  }

  rarity(among, count) {
    return count ? this.settings.refund * Math.log(among / count) : 0;
  }

  feedback(key, word, words) {
    const { gain, prior, max_bonus } = this.settings;
    const expected = (countOf(" ", words) * (this.counts.get(word) ?? 0)) / this.total;
    return Math.min(gain * Math.log((expected + prior) / (countOf(key, words) + prior)), max_bonus);
  }
}
