title: Loss by memory ratio by batch size
about: Every combination of the three losses with the paper's memory ratios and batch sizes.
datasets: [glyphs]
any_dataset: true

groups:
  grid:
    - loss: [contrastive, triplet, multi-similarity]
      memory_ratio: [0, 0.01, 0.05, 0.1, 0.2, 0.5, 1]
      batch_size: [16, 32, 64, 128, 256]
  losses:
    - {loss: [contrastive, triplet, multi-similarity], memory_ratio: [0, default]}
  batch_by_loss:
    - loss: [contrastive, triplet, multi-similarity]
      batch_size: [16, 32, 64, 128, 256]
      memory_ratio: 0
  ratios:
    - {batch_size: 16, memory_ratio: [0, 0.01, 0.05, 0.1, 0.2, 0.5, 1]}
