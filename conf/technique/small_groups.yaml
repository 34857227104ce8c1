# @package _global_
# Still eight episodes to an update.
algo:
  group_size: 4

trainer:
  tasks_per_step: 2
