# @package _global_
algo:
  group_size: 4

curriculum:
  focus: true
  retry: true

collect:
  episodes: 400
