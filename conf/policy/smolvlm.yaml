# @package _global_
policy:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  dialect: calls
  prompt: native
  max_pixels: 262144
  max_new_tokens: 32
  # One 512 px tile: splitting would make 17 of them.
  image_processor:
    do_image_splitting: false
    size: {longest_edge: 512}
  dimensions: {parameters: 2.565e+8, layers: 30, hidden: 576, intermediate: 1536, kv_width: 192, vocabulary: 49280}

trainer:
  lr: 1.0e-4
