"""What a run leaves behind and shows: its directory, metrics, episodes, wandb and the terminal."""
