# @package _global_
# What needed the fewest episodes (docs/results.md). Not in env/waa.yaml, whose group size the algorithm's would replace.
algo:
  group_size: 4

trainer:
  tasks_per_step: 2

curriculum:
  retry: ${curriculum.focus}  # which it needs
