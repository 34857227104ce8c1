# @package _global_
# Evaluate, collect demonstrations, teach, run RL, evaluate and export, within overnight.hours.
defaults:
  - override /night: overnight  # conf/night/ holds its defaults for each env, policy and backend

mode: overnight
