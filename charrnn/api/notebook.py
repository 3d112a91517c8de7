"""How training and a model show themselves in a notebook."""

import html
import sys

from charrnn.events import Event, Sampled, Started, Stepped, Stopped


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def framed(page: bytes) -> str:
    """The frame keeps the page's styles and scripts apart from the notebook's."""
    style = "width: 100%; height: 42rem; border: 0"
    content = html.escape(page.decode())
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'


class LiveBar:
    """One output that is drawn anew: a bar, the losses and the latest sample."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._output, self._is_shown = DisplayHandle(), False
        self._share, self._figures, self._val_loss, self._sample = 0.0, "Starting", "", ""

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                pass
            case Stepped():
                self._share = event.step / event.total_steps
                if event.val_loss is not None:
                    self._val_loss = f", validation {event.val_loss:.3f}"
                self._figures = (
                    f"step {event.step:,} of {event.total_steps:,}, loss {event.train_loss:.3f}"
                    f"{self._val_loss}, {event.seconds_left:.0f} s left"
                )
            case Sampled():
                self._sample = event.text
            case Stopped():
                best = f", best validation loss {event.best_val_loss or 0:.3f}"
                self._figures = f"{event.step:,} steps in {event.seconds:.0f} s"
                self._figures += best * (event.best_val_loss is not None)
                self._sample = event.sample or self._sample
            case _:
                return
        self._draw()

    def _draw(self) -> None:
        bar = f'<progress value="{self._share:.3f}"></progress> {self._figures}'
        content = {"text/html": f"{bar}<pre>{html.escape(self._sample)}</pre>"}
        draw = self._output.update if self._is_shown else self._output.display
        draw(content | {"text/plain": self._figures}, raw=True)
        self._is_shown = True
