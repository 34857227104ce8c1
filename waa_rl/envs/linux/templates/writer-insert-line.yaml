format: 1
app: writer
instruction:
  - 'Insert a new paragraph, "$line", right after the one about $city. Save the document.'
  - 'Below the line that mentions $city, add the line "$line" and save.'
params:
  a, b: city
  line: sentence
  file: word
  city, other: {one_of: [[$a, $b], [$b, $a]]}
  second: = line if city == a else "Then we go on to " + b + "."
  third: = line if city == b else "Then we go on to " + b + "."
files:
  Documents/$file.docx:
    - We begin in $a.
    - Then we go on to $b.
    - We are back on Friday.
open: Documents/$file.docx
check:
  Documents/$file.docx:
    paragraphs: [We begin in $a., $second, $third, We are back on Friday.]
expert:
  - click: {role: word, name: $city}
    why: I put the caret in the line about $city.
  - key: end
    why: End moves it to the end of that line.
  - key: enter
    why: Enter begins a new paragraph.
  - type: $line
    why: I type the new line.
  - key: ctrl+s
    why: Ctrl+S saves the document.
near_misses:
  - with: {city: $other}
