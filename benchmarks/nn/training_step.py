"""Time the default network's training beside a plain torch loop."""

import time
from itertools import product

import numpy as np
import torch

from sklearn_evitram.nn import build_autoencoder, resolve_device, train_autoencoder

from ..common import Results, make_parser

N_INPUTS, LATENT_DIM, BATCH_SIZE, LEARNING_RATE = 64, 32, 256, 0.01


def train_with_library(autoencoder, inputs, targets, n_steps):
    train_autoencoder(
        autoencoder,
        inputs,
        targets,
        prepare=None,
        evidence_weight=1.0,
        encode_evidence=False,
        corruption="gaussian",
        uses_global_generator=False,
        n_steps=n_steps,
        seed=0,
        device=inputs.device,
        net_params={"lr": LEARNING_RATE, "batch_size": BATCH_SIZE},
    )


def train_with_plain_loop(autoencoder, inputs, targets, n_steps):
    """Minimize the same loss with autograd and fused AdamW, in float32."""
    body, output_layer = autoencoder.decoder[:-1], autoencoder.decoder[-1]
    heads = [torch.nn.Linear(output_layer.in_features, t.shape[1]) for t in targets]
    modules = torch.nn.ModuleList([autoencoder, *heads]).to(inputs.device)
    optimizer = torch.optim.AdamW(modules.parameters(), lr=LEARNING_RATE, fused=True)
    for indices in torch.randint(len(inputs), (n_steps, BATCH_SIZE)).to(inputs.device):
        batch = inputs[indices]
        hidden = body(autoencoder.encoder(batch + 0.6 * torch.randn_like(batch)))
        loss = torch.nn.functional.mse_loss(output_layer(hidden), batch)
        for head, target in zip(heads, targets, strict=True):
            loss += torch.nn.functional.cross_entropy(head(hidden), target[indices])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()  # Waits for the device.


def measure_step_milliseconds(train, hidden_width, inputs, targets, n_steps):
    clock = time.perf_counter if inputs.is_cuda else time.process_time
    start = clock()
    autoencoder = build_autoencoder(None, N_INPUTS, LATENT_DIM, hidden_width)
    train(autoencoder, inputs, targets, n_steps)
    return 1000 * (clock() - start) / n_steps


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--device", type=resolve_device, default="cpu")
    parser.add_argument("--steps", type=int, default=300, help="steps per repeat")
    args = parser.parse_args()
    results = Results(f"training_step_{args.device.type}_{args.steps}", fresh=True)
    torch.manual_seed(0)
    inputs = torch.randn(70_000, N_INPUTS).to(args.device)
    target = torch.eye(3)[torch.arange(len(inputs)) % 3].to(args.device)
    trainers = (train_with_library, train_with_plain_loop)
    for width, targets in product((128, 256), ([], [target])):
        # A short first repeat warms up. The two sides alternate, to share any drift.
        times = [
            [measure_step_milliseconds(t, width, inputs, targets, n) for t in trainers]
            for n in [5, *[args.steps] * args.seeds]
        ]
        library, plain = np.median(times[1:], axis=0)
        results.add(
            width=width, sources=len(targets), library_ms=library, plain_ms=plain
        )
    print(results.to_frame().round(3).to_string(index=False))
