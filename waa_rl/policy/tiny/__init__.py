"""`policy=tiny`: a Qwen3-VL small enough to learn the embedded desktop on a laptop."""
