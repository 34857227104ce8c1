url: http://localhost:8000
mounts: [desk.py]
services:
  - {command: python3 $here/desk.py, port: 8000}
