// The page generates in a worker, so that it stays responsive. The worker runs the same script as
// the page. Each message names the current job, which ends any other.

/** Returns the function that handles the page's messages. */
function serve(data, post) {
  const model = new LanguageModel(data);
  let currentJob;
  let isPageReady; // Laying out a long text is slow, so more pieces wait for the page's next message.

  return async ({ job, prompt, options, records }) => {
    [currentJob, isPageReady] = [job, true];
    if (!options) return;
    const [pieces, total] = [[], records?.count ?? options.n ?? model.settings.passageTokens];
    let [lastPost, done, error] = [performance.now(), 0, null];
    try {
      const request = model.request(prompt, options);
      const steps = records ? model.records(request, total, new Set(records.seen)) : model.continueText(request);
      for (const piece of steps) {
        if (piece) pieces.push(piece);
        if (piece || !records) done++;
        if (performance.now() - lastPost < 50) continue;
        if (isPageReady) post({ job, pieces: pieces.splice(0), progress: done / total });
        isPageReady = false;
        await new Promise((resolve) => setTimeout(resolve)); // This lets the next message in.
        if (job !== currentJob) return;
        lastPost = performance.now();
      }
    } catch ({ message }) {
      error = message;
    }
    post({ job, pieces, error, isDone: true });
  };
}

/** Returns the function that sends the page's messages. Where a frame forbids workers, the page serves itself. */
function connect(data, receive) {
  let send, lastRequest;
  const serveInPage = () => {
    send = serve(data, receive);
    if (lastRequest) send(lastRequest);
  };
  try {
    const worker = new Worker(URL.createObjectURL(new Blob([document.getElementById("engine").textContent])));
    worker.postMessage(data);
    Object.assign(worker, { onmessage: (event) => receive(event.data), onerror: serveInPage });
    send = (message) => worker.postMessage(message);
  } catch {
    serveInPage();
  }
  return (message) => send((lastRequest = message));
}

if (typeof document === "undefined") {
  onmessage = ({ data }) => {
    const handle = serve(data, (message) => postMessage(message));
    onmessage = (event) => handle(event.data);
  };
}
