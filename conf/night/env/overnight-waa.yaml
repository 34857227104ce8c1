# @package _global_
algo:
  group_size: 4

trainer:
  tasks_per_step: 2
  eval_episodes: 154

curriculum:
  retry: true
