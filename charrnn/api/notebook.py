"""Showing the progress of training, and a model's HTML page, in a Jupyter notebook."""

import html
import sys

from charrnn.events import Event, Sampled, Started, Stepped, Stopped


def is_in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def to_iframe(page: bytes) -> str:
    """Wrap a page in an iframe, which isolates its styles and scripts from the notebook's."""
    style = "width: 100%; height: 42rem; border: 0"
    content = html.escape(page.decode())
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'


class NotebookProgress:
    """A callback that updates one output with a progress bar, the losses and the latest sample."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._output = DisplayHandle()
        self._is_shown = False
        self._fraction_done = 0.0
        self._status, self._val_loss, self._sample = "Starting", "", ""

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                pass
            case Stepped():
                self._fraction_done = event.step / event.total_steps
                if event.val_loss is not None:
                    self._val_loss = f", validation loss {event.val_loss:.3f}"
                self._status = (
                    f"step {event.step:,} of {event.total_steps:,}, loss {event.train_loss:.3f}"
                    f"{self._val_loss}, {event.seconds_left:.0f} s left"
                )
            case Sampled():
                self._sample = event.text
            case Stopped():
                self._status = f"{event.step:,} steps in {event.seconds:.0f} s"
                if event.best_val_loss is not None:
                    self._status += f", best validation loss {event.best_val_loss:.3f}"
                self._sample = event.sample or self._sample
            case _:
                return
        self._draw()

    def _draw(self) -> None:
        bar = f'<progress value="{self._fraction_done:.3f}"></progress> {self._status}'
        content = f"{bar}<pre>{html.escape(self._sample)}</pre>"
        draw = self._output.update if self._is_shown else self._output.display
        draw({"text/html": content, "text/plain": self._status}, raw=True)
        self._is_shown = True
