"""One task for each shape of recurrent network. T is time, B examples and I inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator


@dataclass
class Examples:
    inputs: np.ndarray  # [T, B, I]
    targets: np.ndarray  # [steps, B], wanted at the last steps

    @property
    def size(self) -> int:
        return self.targets.size


def regression(random: Generator, length: int, count: int) -> Examples:
    inputs = random.uniform(-1, 1, (1, count, 3))
    return Examples(inputs, inputs @ [0.6, -0.3, 0.1] + 0.2)


def countdown(random: Generator, length: int, count: int) -> Examples:
    """From a number, given once, down to zero; in units of the length."""
    inputs = np.zeros((length, count, 1))
    inputs[0] = random.integers(1, length + 1, (count, 1)) / length
    return Examples(inputs, np.maximum(inputs[0, :, 0] - np.arange(length)[:, None] / length, 0))


def adding(random: Generator, length: int, count: int) -> Examples:
    """The sum of two marked numbers, one in each half (Hochreiter and Schmidhuber, 1997)."""
    values, marks = random.random((length, count)), np.zeros((length, count))
    for low, high in ((0, length // 2), (length // 2, length)):
        marks[random.integers(low, high, count), np.arange(count)] = 1
    return Examples(np.stack([values, marks], 2), (values * marks).sum(0, keepdims=True))


def running_sum(random: Generator, length: int, count: int) -> Examples:
    values = random.random((length, count))
    return Examples(values[..., None], values.cumsum(0))


def reverse(random: Generator, length: int, count: int) -> Examples:
    """The second input is 1 while the answer is due."""
    inputs = np.zeros((2 * length, count, 2))
    inputs[:length, :, 0], inputs[length:, :, 1] = random.uniform(-1, 1, (length, count)), 1
    return Examples(inputs, inputs[:length, :, 0][::-1].copy())


TASKS: dict[str, Callable[[Generator, int, int], Examples]] = {
    task.__name__: task for task in (regression, countdown, adding, running_sum, reverse)
}
