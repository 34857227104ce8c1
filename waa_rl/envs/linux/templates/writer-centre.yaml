format: 1
app: writer
instruction:
  - Centre the line about $city, and save the document.
  - Align the paragraph that mentions $city to the centre. Then save.
params:
  a, b, c: city
  who: name
  file: word
  city, other: {one_of: [[$a, $b], [$b, $c], [$c, $a]]}
  align_a: = "center" if city == a else "left"
  align_b: = "center" if city == b else "left"
  align_c: = "center" if city == c else "left"
files:
  Documents/$file.docx:
    - $who leaves $a on Monday.
    - The meeting is in $b.
    - The last stop is $c.
open: Documents/$file.docx
check:
  Documents/$file.docx:
    paragraphs:
      - {text: $who leaves $a on Monday., align: $align_a}
      - {text: The meeting is in $b., align: $align_b}
      - {text: The last stop is $c., align: $align_c}
expert:
  - click: {role: word, name: $city}
    why: I put the caret in the line about $city.
  - key: ctrl+e
    why: Ctrl+E centres the paragraph.
  - key: ctrl+s
    why: Ctrl+S saves the document.
near_misses:
  - with: {city: $other}
