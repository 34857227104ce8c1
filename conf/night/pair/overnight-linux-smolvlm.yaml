# @package _global_
# Sized for two cores and 8 GB. docs/results.md has what it reaches.
overnight:
  hours: 1.3
  # RL adds little where there are demonstrations, so these show what it can do without any.
  no_demonstrations: [calculator-add, calculator-subtract, files-open-folder]
  student: {dialect: names, describe_actions: false, max_pixels: 307200, max_new_tokens: 20}
  teach_lr: 7.0e-4
  teach_lr_half_life: 60

env:
  task_ids:
    - calculator-add
    - calculator-enter
    - calculator-multiply
    - calculator-subtract
    - editor-replace-word
    - editor-save-as
    - editor-tab-size
    - files-delete
    - files-new-folder
    - files-open-folder
    - files-rename
  width: 640  # small text must stay readable in one 512 px tile
  height: 480
  desktops: 12  # so that replies are sampled in batches
  max_steps: 8
  stuck_after: 2

hardware:
  micro_batch_tokens: 768
  sample_batch_tokens: 12288
  check_memory: false  # the estimate allows for prompts ten times as long as these

policy:
  temperature: 0.8  # at 1, most sampled failures are misspelt names

algo:
  negative_weight: 0

collect:
  episodes: 128

sft:
  batch_size: 8
  validation: 0

trainer:
  lr: 2.0e-4
  tasks_per_step: 3
  save_every: 2
  eval_episodes: 88

record:
  groups_per_step: 3
