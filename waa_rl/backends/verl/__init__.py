"""Training with VAGEN on verl: a plan made from the config, and an engine that runs it in another interpreter."""
