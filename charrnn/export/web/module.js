// The interface of the exported module. `data` is defined above it.

const model = new LanguageModel(data);

/** Returns the prompt and new text. The options are n, minLength, maxLength, exclude, temperature,
 * particles, seed and label. */
export const generate = (prompt, options) => model.generate(prompt, options);

/** Yields the text of `generate` in pieces, as soon as they are final. */
export function* stream(prompt, options) {
  for (const piece of model.stream(prompt, options)) if (piece) yield piece;
}

export const labels = [...data.labels];
