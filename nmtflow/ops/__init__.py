"""The named operations that models are written in.

Each is stated in plain PyTorch, which any device runs. Which kernel stands in for it, the hand-written backward
passes and PyTorch's private operators are all in this package. Those marked `singledispatch` can also be recorded,
which is how `nmtflow.int8` runs a model without a second definition of it.
"""

from nmtflow.ops.attention import (
    BeamPastView,
    BeamSourceView,
    Cache,
    SelfView,
    SentenceView,
    StaticCache,
    StepView,
    View,
    additive_attention,
    dot_attention,
    looped_additive_attention,
    remember,
)
from nmtflow.ops.blocks import add_norm, add_positions, dropout, embed, feed_forward, join
from nmtflow.ops.gates import next_state
from nmtflow.ops.loss import output_loss
from nmtflow.ops.packing import DeviceIds, Packing, RowRanges, with_filler
from nmtflow.ops.products import linear, looped_linear
from nmtflow.ops.recurrence import CellWeights, recur, recur_packed
from nmtflow.ops.rotary import rotate
from nmtflow.ops.scan import scan

__all__ = [
    "BeamPastView",
    "BeamSourceView",
    "Cache",
    "CellWeights",
    "DeviceIds",
    "Packing",
    "RowRanges",
    "SelfView",
    "SentenceView",
    "StaticCache",
    "StepView",
    "View",
    "add_norm",
    "add_positions",
    "additive_attention",
    "dot_attention",
    "dropout",
    "embed",
    "feed_forward",
    "join",
    "linear",
    "looped_additive_attention",
    "looped_linear",
    "next_state",
    "output_loss",
    "recur",
    "recur_packed",
    "remember",
    "rotate",
    "scan",
    "with_filler",
]
