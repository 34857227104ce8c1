# @package _global_
# The prompt settings are those of its warm start.
policy:
  model: tiny
  dialect: calls
  max_pixels: 16384
  pixel_multiple: 32
  history: 0
  describe_actions: false
  max_new_tokens: 12
  temperature: 1.2

trainer:
  lr: 3.0e-3
  lr_half_life: 100
