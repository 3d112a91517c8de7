"""Fine-tune a two-layer LSTM as a short PyTorch script would. It is command.py's peer.

python benchmarks/plain_pytorch.py JOB.npz LEARNING_RATE STEPS
"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

from charrnn.arrays import keep_freed_memory

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()  # It is then faster.
State = list[tuple[Tensor, Tensor] | None]


class Network(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        vocab_size, width = weights["embedding"].shape
        self.embedding, self.head = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.layers = nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(2))
        values = {
            "embedding.weight": weights["embedding"],
            "head.weight": weights["head.kernel"].T,
            "head.bias": weights["head.bias"],
        }
        for depth in range(2):
            values[f"layers.{depth}.weight_ih_l0"] = weights[f"layer{depth}.kernel"].T
            values[f"layers.{depth}.weight_hh_l0"] = weights[f"layer{depth}.recurrent_kernel"].T
            values[f"layers.{depth}.bias_ih_l0"] = weights[f"layer{depth}.bias"]
            values[f"layers.{depth}.bias_hh_l0"] = torch.zeros(4 * width)
        self.load_state_dict(values)

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the losses [B, T] for ids [B, T + 1]."""
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
            below, first = self.layers[0](self.embedding(ids[:, :-1]), state[0])
            above, second = self.layers[1](below, state[1])
            logits = self.head(below + above).flatten(0, 1).float()
        losses = nn.functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none")
        return losses.view(len(ids), -1), [(h.detach(), c.detach()) for h, c in (first, second)]


def main() -> None:
    job = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    rate, steps, length = float(sys.argv[2]), int(sys.argv[3]), int(job["seq_length"])
    torch.set_flush_denormal(True)
    keep_freed_memory()
    network, rows = Network(job), job["train"]
    optimizer = torch.optim.AdamW(network.parameters(), rate, (0.9, 0.99), fused=True)
    for step in range(steps):
        start = step % ((rows.shape[1] - 1) // length) * length
        if not start:
            state: State = [None, None]
        progress = (step + 1) / steps
        optimizer.param_groups[0]["lr"] = rate * min(progress * 10, 1, (1.01 - progress) / 0.7)
        losses, state = network(rows[:, start : start + length + 1], state)
        optimizer.zero_grad()
        losses.mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5, foreach=True)
        optimizer.step()
        if (step + 1) % int(job["val_every"]) == 0 or step + 1 == steps:
            with torch.no_grad():
                loss = network(job["val"], [None, None])[0][job["is_scored"]].mean()
            torch.save(network.state_dict(), f"{sys.argv[1]}.pt")
            print(f"step {step + 1}: val_loss = {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
