from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def scan(fn: Callable[[Any, Any], Any], elems: Tensor | tuple[Tensor, ...], initializer: Any = None) -> Any:
    """Run `state = fn(state, element)` along the first dimension and return every state, stacked.

    Elements and states are tensors or tuples of them. Without an initializer, the first element is the first
    state. Gradients flow through the result as through any PyTorch code.

    >>> scan(torch.add, torch.tensor([1, 2, 2, 2]))
    tensor([1, 3, 5, 7])
    """
    elements = elems.unbind() if isinstance(elems, Tensor) else zip(*(part.unbind() for part in elems), strict=True)
    state = initializer
    states: list[Any] = []
    for element in elements:
        state = element if state is None else fn(state, element)
        states.append(state)
    if not states:
        raise ValueError("scan needs at least one element")
    if isinstance(state, Tensor):
        return torch.stack(states)
    return tuple(torch.stack(parts) for parts in zip(*states, strict=True))
