format: 1
app: writer
instruction:
  - Change $old to $new in this letter, and save it.
  - The letter says $old where it should say $new. Correct it and save.
params:
  a, b, c, new: city
  who: name
  file: word
  old, other: {one_of: [[$a, $b], [$b, $c], [$c, $a]]}
  a2: = new if old == a else a
  b2: = new if old == b else b
  c2: = new if old == c else c
files:
  Documents/$file.docx:
    - Dear $who,
    - Your train leaves $a at nine and reaches $b at noon.
    - A car will take you to $c after lunch.
open: Documents/$file.docx
check:
  Documents/$file.docx:
    paragraphs:
      - Dear $who,
      - Your train leaves $a2 at nine and reaches $b2 at noon.
      - A car will take you to $c2 after lunch.
expert:
  - double_click: {role: word, name: $old}
    why: A double click selects the word $old.
  - type: $new
    why: Typing replaces the selection with $new.
  - key: ctrl+s
    why: Ctrl+S saves the document.
near_misses:
  - with: {old: $other}
