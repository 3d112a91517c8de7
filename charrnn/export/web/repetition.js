// The penalty for repetition, as in inference/potentials.py.

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}\u30fc]$/u;
const LETTER = /[\p{L}\p{N}\p{M}]/u;

class Repetition {
  constructor(settings, temperature) {
    this.penalties = settings.repetition;
    this.scale = 1 / Math.max(temperature, 1e-6) - 1;
  }

  startAfter(prompt) {
    const empty = { words: " ", word: "", surprisal: 0, run: 0 };
    return this.advance(empty, prompt.slice(-this.penalties.window_chars), 0)[0];
  }

  /** Returns the memory after a token, and the token's penalty. */
  advance({ words, word, surprisal, run }, text, logProb) {
    const { per_char, stem_chars, doubling_run, window_chars, max_word_chars } = this.penalties;
    let penalty = 0;
    surprisal -= logProb;
    for (const char of text.toLowerCase()) {
      const isUnspaced = LETTER.test(char) && UNSPACED.test(char);
      if (LETTER.test(char) || (word && "'\u2019".includes(char))) {
        [word, run] = [word + char, 0];
        if (word.length > stem_chars) penalty += per_char;
        if (!isUnspaced && word.length < max_word_chars) continue;
      } else {
        if (!(word && /\s/.test(char))) penalty += per_char * (1 + run / doubling_run);
        run++;
        if (UNSPACED.test(word)) word = "";
      }
      if (word) {
        penalty += this.wordPenalty(word, words, surprisal);
        words = `${words.slice(-window_chars)}${word} `;
      }
      [word, surprisal] = [isUnspaced ? char : "", 0];
    }
    return [{ words, word, surprisal, run }, this.scale * penalty];
  }

  wordPenalty(word, recent, surprisal) {
    const { per_char, trigram, form_surprisal } = this.penalties;
    if (!recent.includes(` ${word} `)) return 0;
    const lastTwo = recent.slice(-100).trim().split(" ").slice(-2);
    const isLoop = recent.includes(["", ...lastTwo, word, ""].join(" "));
    return per_char * ([...word].length + 1) + (isLoop ? trigram * Math.min(surprisal / form_surprisal, 1) : 0);
  }
}
