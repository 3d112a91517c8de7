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

/** A field's whole number, or null if it holds none within the field's limits. */
function numberIn(id) {
  const field = byId(id);
  return field.value !== "" && field.validity.valid ? field.valueAsNumber : null;
}

/** Calls `act` when the user has changed a field, but not while an input method is composing. */
function onTyping(id, act) {
  byId(id).addEventListener("input", (event) => event.isComposing || act());
  byId(id).addEventListener("compositionend", act);
}

function decodeBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes.buffer;
}
