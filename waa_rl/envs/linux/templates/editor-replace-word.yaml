format: 1
app: editor
instruction:
  - Change the word "$old" to "$new", and save the file.
  - Replace "$old" with "$new" in this list, then save.
params:
  new, a, b, c, d, e, f, file: word
  old, other: {one_of: [[$a, $b], [$b, $c], [$c, $d], [$d, $e], [$e, $f], [$f, $a]]}
  a2: = new if old == a else a
  b2: = new if old == b else b
  c2: = new if old == c else c
  d2: = new if old == d else d
  e2: = new if old == e else e
  f2: = new if old == f else f
files:
  Documents/$file.txt: |
    Monday: $a and $b
    Tuesday: $c and $d
    Wednesday: $e and $f
open: Documents/$file.txt
check:
  Documents/$file.txt:
    text: |
      Monday: $a2 and $b2
      Tuesday: $c2 and $d2
      Wednesday: $e2 and $f2
expert:
  - double_click: {role: word, name: $old}
    why: A double click selects the word $old.
  - type: $new
    why: Typing replaces the selection with $new.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {old: $other}
  - skip: 3
