format: 1
app: editor
instruction:
  - Delete the line about $who, and save the file.
  - $who is not coming. Remove that line from the list and save.
params:
  a, b, c, d: name
  file: word
  who, first, second, third:
    one_of: [[$a, $b, $c, $d], [$b, $a, $c, $d], [$c, $a, $b, $d], [$d, $a, $b, $c]]
files:
  Documents/$file.txt: |
    Guests
    $a is coming
    $b is coming
    $c is coming
    $d is coming
open: Documents/$file.txt
check:
  Documents/$file.txt:
    text: |
      Guests
      $first is coming
      $second is coming
      $third is coming
expert:
  - triple_click: {role: word, name: $who}
    why: A triple click selects the whole line about $who.
  - key: backspace
    why: Backspace removes the selected text.
  - key: backspace
    why: An empty line is left, and another Backspace removes it.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {who: $first}
