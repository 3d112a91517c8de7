// The report generates in this worker, so that the page stays responsive.
// The first message has the model's data. Each later one names the current job, which ends any other.

let model;
let currentJob;
let isPageReady; // Laying out a long text is slow, so more pieces wait for the page's next message.

onmessage = async ({ data: message }) => {
  if (!model) return void (model = new LanguageModel(message));
  const { job, prompt, options, records } = message;
  [currentJob, isPageReady] = [job, true];
  if (!options) return;
  const pieces = [];
  let [lastPost, error] = [performance.now(), null];
  try {
    const request = model.request(prompt, options);
    const steps = records ? model.records(request, records.count, new Set(records.seen)) : model.continueText(request);
    for (const piece of steps) {
      if (piece) pieces.push(piece);
      if (performance.now() - lastPost < 50) continue;
      if (pieces.length && isPageReady) {
        postMessage({ job, pieces: pieces.splice(0) });
        isPageReady = false;
      }
      await new Promise((resolve) => setTimeout(resolve)); // This lets the next message in.
      if (job !== currentJob) return;
      lastPost = performance.now();
    }
  } catch ({ message }) {
    error = message;
  }
  postMessage({ job, pieces, error, isDone: true });
};
