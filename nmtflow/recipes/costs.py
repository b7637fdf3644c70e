"""Estimates the time of a training step from the model's shape and the machine's measurements."""

from typing import NamedTuple

from nmtflow.models.settings import ModelSettings
from nmtflow.recipes.settings import RecipeSettings


class StepCost(NamedTuple):
    batch_seconds: float  # whatever the batch's size
    token_seconds: float  # for each target token


class CostFactors(NamedTuple):
    """Work other than matrix products is counted as the operations that would take as long."""

    product_fraction: float  # of `recipe.gflops`, that a model's products reach
    norm_flops: float  # for each token, block and feature
    attention_flops: float  # the same, for each token that it attends to
    pretrained_flops: float  # for each token and weight


CPU_FACTORS = CostFactors(0.62, 1900, 85, 16)
CPU_BATCH_SECONDS = 0.014
GPU_FACTORS = CostFactors(0.75, 20_000, 0, 24)
GPU_STEP_KERNELS = 350  # for packing, the loss and the optimizers
GPU_BLOCK_KERNELS = 12
GPU_KERNEL_LAUNCHES = 2.5  # a kernel's fixed time, in units of `recipe.launch_microseconds`
GPU_UPDATE_FLOPS = 20_000  # for each weight
GPU_EAGER_BATCH_SECONDS = 0.04  # of a pretrained model, whose kernels are launched from Python


def estimate_step_cost(
    recipe: RecipeSettings, model: ModelSettings, vocab_size: int, mean_length: float, pretrained_weights: int | None
) -> StepCost:
    """`pretrained_weights` is the weight count of a pretrained model that is fine-tuned, if any."""
    factors, flop_seconds = GPU_FACTORS if recipe.is_for_gpu else CPU_FACTORS, 1 / recipe.gflops / 1e9
    if pretrained_weights:
        batch_seconds = GPU_EAGER_BATCH_SECONDS if recipe.is_for_gpu else CPU_BATCH_SECONDS
        return StepCost(batch_seconds, factors.pretrained_flops * pretrained_weights * flop_seconds)

    size, decoder_layers = model.size, model.decoder_layers or model.layers
    feed_forward = 2 * size * model.feed_forward
    weight_count = model.layers * (4 * size**2 + feed_forward) + decoder_layers * (8 * size**2 + feed_forward)
    weight_count += vocab_size * size
    block_count = 2 * model.layers + 3 * decoder_layers
    block_flops = (factors.norm_flops + factors.attention_flops * mean_length) * block_count * size
    token_seconds = (6 * weight_count / factors.product_fraction + block_flops) * flop_seconds
    if not recipe.is_for_gpu:
        return StepCost(CPU_BATCH_SECONDS, token_seconds)
    kernel_seconds = GPU_KERNEL_LAUNCHES * recipe.launch_microseconds / 1e6
    launch_seconds = (GPU_STEP_KERNELS + GPU_BLOCK_KERNELS * block_count) * kernel_seconds
    return StepCost(launch_seconds + GPU_UPDATE_FLOPS * weight_count * flop_seconds, token_seconds)
