"""The embedded desktop as a VM: WAA's guest server and a scorer, on loopback."""
