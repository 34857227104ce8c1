format: 1
app: spreadsheet
instruction:
  - Sort the table by Points, lowest first, and save the file in its current format.
  - Put the players in order of rising points, with the header on top. Then save, keeping the Excel format.
params:
  file: word
  a, b, c, d: name
  w: 10..29
  x: 30..49
  y: 50..69
  z: 70..99
  p1, s1, p2, s2, p3, s3, p4, s4:
    one_of:
      - [$c, $y, $a, $w, $d, $z, $b, $x]
      - [$b, $x, $d, $z, $a, $w, $c, $y]
      - [$d, $z, $a, $w, $c, $y, $b, $x]
      - [$a, $w, $d, $z, $b, $x, $c, $y]
files:
  $file.xlsx: [[Player, Points], [$p1, $s1], [$p2, $s2], [$p3, $s3], [$p4, $s4]]
open: $file.xlsx
check:
  $file.xlsx:
    rows: &sorted [[Player, Points], [$a, $w], [$b, $x], [$c, $y], [$d, $z]]
solution:
  files: {$file.xlsx: *sorted}
near_misses:
  - with: {a: $p1, b: $p2, c: $p3, d: $p4}  # only the points were sorted
