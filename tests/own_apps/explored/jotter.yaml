command: python3 $here/jotter.py
mounts: [jotter.py]
