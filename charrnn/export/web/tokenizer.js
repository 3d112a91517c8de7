// Converting between text and tokens. Text is cleaned in the same way as the training text was.

class Tokenizer {
  constructor({ vocabulary, labels, cleaning, longestRecord, plainForms, separator }) {
    Object.assign(this, { tokens: vocabulary, labels, cleaning, plainForms, separator });
    this.ids = new Map(vocabulary.map((token, id) => [token, id]));
    this.endId = longestRecord === null ? null : this.ids.get("<end>");
    this.characters = vocabulary.filter((token) => [...token].length === 1);
    // These are the tokens that may be generated.
    this.allowedIds = new Set([...this.characters.map((token) => this.ids.get(token)), this.endId]);
    this.recordSeparator = this.ids.has("\n") ? "\n\n" : "\n";
  }

  normalize(text) {
    return this.cleaning.verbatim ? text : text.normalize("NFC");
  }

  tokenize(text) {
    const { raw_bytes, lowercase, newlines_to_spaces } = this.cleaning;
    if (lowercase) text = text.replace(raw_bytes ? /[A-Z]+/g : /.+/gs, (part) => part.toLowerCase());
    if (newlines_to_spaces) text = text.replaceAll("\n", " ");
    if (raw_bytes) return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte));
    return [...this.normalize(text)];
  }

  /** Splits a text into the pieces that are displayed separately. */
  pieces(text) {
    return [...text];
  }

  allowedAfter() {
    return this.allowedIds;
  }

  /** Returns the text of the tokens. The bytes of an incomplete character give no text. */
  detokenize(tokens, utf8 = new TextDecoder()) {
    if (!this.cleaning.raw_bytes) return tokens.join("");
    const bytes = Uint8Array.from(tokens, (token) => token.charCodeAt(0));
    return utf8.decode(bytes, { stream: true });
  }

  /** Returns a function from ids to their text. It holds back the bytes of an incomplete character. */
  streamDecoder() {
    const utf8 = new TextDecoder();
    return (ids) => this.detokenize(ids.map((id) => this.tokens[id]), utf8);
  }

  /** Maps each unknown character of a text to the nearest known character, or to "". */
  findUnknown(text) {
    const isUnknown = (char) => this.tokenize(char).some((token) => !this.ids.has(token));
    const unknown = [...new Set(this.normalize(text))].filter(isUnknown);
    return new Map(unknown.map((char) => [char, this.nearest(char)]));
  }

  /** Returns typed text as the model reads it, with no unknown characters. */
  readable(text) {
    const unknown = this.findUnknown(text);
    return Array.from(this.normalize(text), (char) => unknown.get(char) ?? char).join("");
  }

  /** Finds a known character that differs only in its case, accent or width, as Python does. */
  nearest(unknown) {
    const plain = (char) => this.plainForms[char] ?? [...char.normalize("NFKD").toLowerCase()][0];
    const isUpper = (char) => char !== char.toLowerCase();
    const known = this.characters.filter((char) => !this.cleaning.raw_bytes || char < "\x80");
    const similar = known.filter((char) => plain(char) === plain(unknown));
    return similar.find((char) => isUpper(char) === isUpper(unknown)) ?? similar[0] ?? "";
  }

  /** Returns a token's name for display. `pendingBytes` are the start of an incomplete character. */
  displayName(token, pendingBytes = []) {
    if (!this.cleaning.raw_bytes || token < "\x80") return visibleName(token);
    const char = this.detokenize([...pendingBytes, token]);
    return char && !char.includes("\ufffd") ? visibleName(char) : `byte ${toHex(token, 2)}`;
  }
}

/** This must split text in the same way as WordTokenizer does in Python. */
class WordTokenizer extends Tokenizer {
  constructor(data) {
    super(data);
    this.pattern = new RegExp(data.wordPattern, "gu");
    const words = this.tokens.filter((token) => !/^<.+>$/s.test(token));
    const textTokens = this.tokens.filter((token) => !/^<(end|label )/.test(token));
    this.characters = [...new Set(this.detokenize(textTokens))];
    this.allowedIds = new Set([...words.map((token) => this.ids.get(token)), this.endId]);
    this.allowedAfterWord = new Set([...this.allowedIds].filter((id) => !this.hasLetterAt(id, 0)));
  }

  /** Returns whether the first (0) or the last (-1) character of a token is part of a word. */
  hasLetterAt(id, index) {
    const char = id === null ? " " : [...this.detokenize([this.tokens[id]])].at(index);
    return this.pieces(char + char).length === 1;
  }

  allowedAfter(id) {
    return this.hasLetterAt(id, -1) ? this.allowedAfterWord : this.allowedIds;
  }

  pieces(text) {
    return text.match(this.pattern) ?? [];
  }

  tokenize(text) {
    const spell = (piece) => Array.from(piece, (char) => `<spell ${char}>`);
    const pieces = this.pieces(super.tokenize(text).join(""));
    return pieces.flatMap((piece) => (this.ids.has(piece) ? piece : spell(piece)));
  }

  detokenize(tokens) {
    return tokens.map((token) => token.replace(/^<spell (.+)>$/s, "$1")).join("");
  }
}

const makeTokenizer = (data) => (data.wordPattern ? new WordTokenizer(data) : new Tokenizer(data));

const toHex = (char, digits) => char.codePointAt(0).toString(16).toUpperCase().padStart(digits, "0");

/** Returns a name for an invisible token, and any other token unchanged. */
function visibleName(token) {
  const names = { " ": "space", "\n": "line break", "\t": "tab", "\u3000": "wide space", "<end>": "the end" };
  if (Object.hasOwn(names, token)) return names[token];
  if (/^\p{Z}$/u.test(token)) return `special space U+${toHex(token, 4)}`;
  return /^[\p{C}\p{M}]$/u.test(token) ? `U+${toHex(token, 4)}` : token;
}
