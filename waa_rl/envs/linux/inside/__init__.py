"""What runs inside a sandbox, under the system's Python. It imports nothing else of waa_rl."""
