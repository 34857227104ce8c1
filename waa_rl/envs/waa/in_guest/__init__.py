"""Programs whose source is sent to the guest. Each is ASCII, and needs only Python 3.9's standard library."""
