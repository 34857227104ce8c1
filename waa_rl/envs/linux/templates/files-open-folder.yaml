format: 1
app: files
instruction:
  - Open the folder $wanted.
  - Go into the $wanted folder.
  - Show me what is in $wanted.
params:
  wanted, a, b, c, d, e: word
files:
  Documents/$wanted/:
  Documents/$a/:
  Documents/$b/:
  Documents/$c/:
  Documents/$d/:
  Documents/$e/:
open: Documents
check:
  Documents: {holds: [$wanted, $a, $b, $c, $d, $e]}
  Documents/$wanted: {holds: []}
shows:
  - {role: frame, name: $wanted - Thunar}
expert:
  - double_click: $wanted
    why: I can see the folder $wanted, and a double click opens it.
near_misses:
  - with: {wanted: $a}
  - expert:
      - double_click: $wanted
      - click: File
      - click: Create Folder
      - type: "$a\n"
