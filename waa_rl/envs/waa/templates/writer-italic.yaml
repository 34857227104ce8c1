format: 1
app: writer
instruction:
  - Make the whole paragraph that mentions $who italic, and save the document in its current format.
  - Set the sentence about $who in italics. Then save, keeping the Word format.
params:
  file: word
  a, b, c: name
  x, y, z: city
  who, first, second, third:
    one_of: [[$a, yes, no, no], [$b, no, yes, no], [$c, no, no, yes]]
files:
  $file.docx: [$a is moving to $x., $b works in $y., $c has never seen $z.]
open: $file.docx
check:
  $file.docx:
    paragraphs: &done
      - {text: $a is moving to $x., italic: $first}
      - {text: $b works in $y., italic: $second}
      - {text: $c has never seen $z., italic: $third}
solution:
  files: {$file.docx: *done}
near_misses:
  - with: {first: $third, second: $first, third: $second}
  - with: {first: yes, second: yes, third: yes}
