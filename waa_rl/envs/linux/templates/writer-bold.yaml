format: 1
app: writer
instruction:
  - Make the name $who bold, and save the document.
  - Put the word $who in bold, and nothing else. Then save.
params:
  a, b, c: name
  file, thing: word
  who, other: {one_of: [[$a, $b], [$b, $c], [$c, $a]]}
  line: $a books the room, $b brings the $thing, and $c takes the minutes.
files:
  Documents/$file.docx: [Jobs for Friday, $line]
open: Documents/$file.docx
check:
  Documents/$file.docx:
    paragraphs:
      - Jobs for Friday
      - {text: $line, bold: $who}
expert:
  - double_click: {role: word, name: $who}
    why: A double click selects the word $who.
  - click: Bold
    why: The toolbar's Bold button formats the selection.
  - key: ctrl+s
    why: Ctrl+S saves the document.
near_misses:
  - with: {who: $other}
