format: 1
app: editor
instruction:
  - Delete the line about $b from the open file, leaving no empty line, and save.
  - $b has cancelled. Take that whole line out of this list, then save the file.
params:
  file: word
  a, b, c, d: name
  w, x, y, z: city
  second, third: {one_of: [[$b from $x, $c from $y], [$c from $y, $b from $x]]}
files:
  $file.txt: [$a from $w, $second, $third, $d from $z]
open: $file.txt
check:
  $file.txt: {text: &kept [$a from $w, $c from $y, $d from $z]}
solution:
  files: {$file.txt: *kept}
near_misses:
  - with: {c: $b, y: $x}
