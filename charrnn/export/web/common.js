// What the parts of the page share. Users' text only ever goes into text nodes.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

/** Returns a function to await inside a long loop. It lets the browser draw now and then. */
function pacer() {
  let drawnAt = performance.now();
  return async (beforeDrawing) => {
    if (performance.now() - drawnAt < 25) return;
    beforeDrawing?.();
    await new Promise((resolve) => setTimeout(resolve));
    drawnAt = performance.now();
  };
}

/** Text to tokens and back, as the model's training text was cleaned. */
class Vocabulary {
  constructor({ vocabulary, cleaning, longestRecord }) {
    this.tokens = vocabulary;
    this.cleaning = cleaning;
    this.ids = new Map(vocabulary.map((token, id) => [token, id]));
    this.end = longestRecord === null ? null : this.ids.get("<end>");
    this.neverWritten = ["<unk>", "<end>"]
      .map((name) => this.ids.get(name))
      .filter((id) => id !== undefined && id !== this.end);
  }

  split(text) {
    const { raw_bytes, verbatim, lowercase, newlines_to_spaces } = this.cleaning;
    if (lowercase) text = text.replace(raw_bytes ? /[A-Z]+/g : /.+/gs, (run) => run.toLowerCase());
    if (newlines_to_spaces) text = text.replaceAll("\n", " ");
    if (raw_bytes) return Array.from(new TextEncoder().encode(text), (b) => String.fromCharCode(b));
    return [...(verbatim ? text : text.normalize("NFC"))];
  }

  join(tokens) {
    if (!this.cleaning.raw_bytes) return tokens.join("");
    return new TextDecoder().decode(Uint8Array.from(tokens, (token) => token.charCodeAt(0)));
  }

  static label(token) {
    const names = { " ": "space", "\n": "line break", "\t": "tab", "<end>": "end of record" };
    return names[token] ?? (/\p{C}/u.test(token) ? `U+${token.codePointAt(0).toString(16)}` : token);
  }
}
