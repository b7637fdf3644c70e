"""The one training loop, with its loss, optimisers and checkpoints."""
