format: 1
app: editor
instruction:
  - Add $new as a new last line of the open list, and save the file.
  - The open list lacks $new. Put it on a line of its own at the end, then save.
params:
  file, a, b, c, new: word
files:
  $file.txt: [$a, $b, $c]
open: $file.txt
check:
  $file.txt: {text: [$a, $b, $c, $new]}
solution:
  files: {$file.txt: [$a, $b, $c, $new]}
near_misses:
  - solution: {files: {$file.txt: [$new, $a, $b, $c]}}
