"""Two small networks. Run under Understudy, this is the benchmark: their training steps on "cuda" beside "cpu"."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

Task = tuple[nn.Module, Tensor, Tensor]


def convolutional() -> Task:
    layers = []
    for before, after in [(3, 32), (32, 64), (64, 128)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))
    return model, torch.randn(32, 3, 32, 32), torch.randint(10, (32,))


def transformer() -> Task:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(1000, 256), *layers, nn.Linear(256, 1000), nn.Flatten(0, 1))
    return model, torch.randint(1000, (8, 128)), torch.randint(1000, (8 * 128,))


def trainer(task: Callable[[], Task], device: str) -> Callable[[], float]:
    """A function that takes a step and gives its loss."""
    torch.manual_seed(0)
    model, inputs, labels = (part.to(device) for part in task())
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> float:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimiser.step()
        return float(loss.item())

    return step


def seconds(step: Callable[[], float]) -> tuple[float, float]:
    """The wall time and the CPU time of one step."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    step()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def main() -> None:
    for task in (convolutional, transformer):
        steps = trainer(task, "cuda"), trainer(task, "cpu")
        rounds = [[seconds(step) for step in steps] for _ in range(15)]
        for clock, name in enumerate(["wall", "CPU"]):
            cuda, cpu = (statistics.median(times[device][clock] for times in rounds) * 1e3 for device in (0, 1))
            print(f"{task.__name__}, {name} time: {cuda:.0f} ms on cuda, {cpu:.0f} ms on cpu, {cuda / cpu:.2f}x")


if __name__ == "__main__":
    main()
