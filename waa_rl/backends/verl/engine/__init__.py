"""What runs in VAGEN's interpreter. `trainer.Trainer` and `agent_loop.AgentLoop` are the classes to extend."""
