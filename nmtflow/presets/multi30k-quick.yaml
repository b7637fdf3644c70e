base: multi30k
vocab: {size: 3000}
model: {layers: 2, decoder_layers: null, size: 128, heads: 4, feed_forward: 256, dropout: 0.0}
train: {max_steps: 1500, learning_rate: 0.008, weight_decay: 0.2, warmup_steps: 20}
