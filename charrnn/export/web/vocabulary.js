// Text to tokens and back, as the model's training text was cleaned.

class Vocabulary {
  constructor({ vocabulary, labels, cleaning, longestRecord, plainForms }) {
    Object.assign(this, { tokens: vocabulary, labels, cleaning, plainForms });
    this.ids = new Map(vocabulary.map((token, id) => [token, id]));
    this.end = longestRecord === null ? null : this.ids.get("<end>");
    this.characters = vocabulary.filter((token) => [...token].length === 1);
    this.writable = new Set([...this.characters.map((token) => this.ids.get(token)), this.end]);
    // What stands between two records, on the page.
    this.between = this.ids.has("\n") ? "\n\n" : "\n";
  }

  split(text) {
    const { raw_bytes, verbatim, lowercase, newlines_to_spaces } = this.cleaning;
    if (lowercase) text = text.replace(raw_bytes ? /[A-Z]+/g : /.+/gs, (run) => run.toLowerCase());
    if (newlines_to_spaces) text = text.replaceAll("\n", " ");
    if (raw_bytes) return Array.from(new TextEncoder().encode(text), (b) => String.fromCharCode(b));
    return [...(verbatim ? text : text.normalize("NFC"))];
  }

  /** The parts of a text that are shown each on its own. */
  pieces(text) {
    return [...text];
  }

  /** The ids that may be written after this one. */
  writableAfter() {
    return this.writable;
  }

  /** The text of these tokens. Bytes that only begin a character give none yet. */
  join(tokens) {
    if (!this.cleaning.raw_bytes) return tokens.join("");
    const bytes = Uint8Array.from(tokens, (token) => token.charCodeAt(0));
    return new TextDecoder().decode(bytes, { stream: true });
  }

  /** The typed characters that it can't read, each with the nearest that it can, or "". */
  unknownIn(text) {
    const typed = new Set(this.cleaning.verbatim ? text : text.normalize("NFC"));
    const unknown = [...typed].filter((char) => this.split(char).some((each) => !this.ids.has(each)));
    return new Map(unknown.map((char) => [char, this.nearest(char)]));
  }

  /** As in lookalikes.py. */
  nearest(char) {
    const plain = (each) => this.plainForms[each] ?? [...each.normalize("NFKD").toLowerCase()][0];
    const isUpper = (each) => each !== each.toLowerCase();
    const known = this.characters.filter((each) => !this.cleaning.raw_bytes || each < "\x80");
    const alike = known.filter((each) => plain(each) === plain(char));
    return alike.find((each) => isUpper(each) === isUpper(char)) ?? alike[0] ?? "";
  }

  /** A token's name, after the bytes of a character that is not yet whole. */
  nameOf(token, unfinished = []) {
    if (!this.cleaning.raw_bytes || token < "\x80") return visible(token);
    const char = this.join([...unfinished, token]);
    return char && !char.includes("\ufffd") ? visible(char) : `byte ${hex(token, 2)}`;
  }
}

/** As in word_tokenizer.py. */
class WordVocabulary extends Vocabulary {
  constructor(data) {
    super(data);
    this.pattern = new RegExp(data.wordPattern, "gu");
    const words = this.tokens.filter((token) => !/^<.+>$/s.test(token));
    this.characters = [...new Set(this.join(this.tokens.filter((token) => !/^<(end|label )/.test(token))))];
    this.writable = new Set([...words.map((token) => this.ids.get(token)), this.end]);
    this.afterWord = new Set([...this.writable].filter((id) => !this.isLetter(id, 0)));
  }

  /** Whether a token's first (0) or last (-1) character is a part of a word. */
  isLetter(id, at) {
    const char = id === null ? " " : [...this.join([this.tokens[id]])].at(at);
    return this.pieces(char + char).length === 1;
  }

  writableAfter(id) {
    return this.isLetter(id, -1) ? this.afterWord : this.writable;
  }

  pieces(text) {
    return text.match(this.pattern) ?? [];
  }

  split(text) {
    const spelt = (piece) => Array.from(piece, (char) => `<spell ${char}>`);
    return this.pieces(super.split(text).join("")).flatMap((piece) => (this.ids.has(piece) ? piece : spelt(piece)));
  }

  join(tokens) {
    return tokens.map((token) => token.replace(/^<spell (.+)>$/s, "$1")).join("");
  }
}

const hex = (char, digits) => char.codePointAt(0).toString(16).toUpperCase().padStart(digits, "0");

function visible(token) {
  const names = { " ": "space", "\n": "line break", "\t": "tab", "\u3000": "wide space", "<end>": "the end" };
  if (/^\p{Z}$/u.test(token)) return names[token] ?? `special space U+${hex(token, 4)}`;
  return names[token] ?? (/^[\p{C}\p{M}]$/u.test(token) ? `U+${hex(token, 4)}` : token);
}
