base: phrasebook
probes:
  regression:
    task: regression
    model: &small {cell: tanh, layers: 1, size: 64, dropout: 0.0}
    training: &brief
      {max_steps: 1000, optimizer: adamw, learning_rate: 0.005, weight_decay: 0.0, precision: fp32, device: cpu}
  countdown: {task: countdown, model: {<<: *small, cell: gru}, training: *brief}
  adding: {task: adding, length: 150, model: {<<: *small, cell: gru}, training: {<<: *brief, max_steps: 2000}}
  running_sum: {task: running_sum, model: {<<: *small, size: 256}, training: {<<: *brief, learning_rate: 0.001}}
  reverse: {task: reverse, length: 5, model: {<<: *small, cell: lstm}, training: {<<: *brief, max_steps: 2000}}
