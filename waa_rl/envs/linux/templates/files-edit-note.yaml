format: 1
app: files
instruction:
  - 'Open $file.txt, add the line "$line" at its end, and save it.'
  - 'Add a last line to $file.txt that reads "$line", and save the file.'
params:
  file, a, b, c: word
  first, line: sentence
files:
  Documents/$file.txt: |
    $first
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
open: Documents
check:
  Documents: {holds: [$file.txt, $a.txt, $b.txt, $c.txt]}
  Documents/$file.txt:
    text: |
      $first
      $line
expert:
  - double_click: $file.txt
    why: A double click opens $file.txt in the text editor.
  - click: {role: text, in: {role: page tab}, at: [0.5, 0.8]}
    why: A click below the text puts the caret at its end.
  - type: $line
    why: The caret is on an empty last line, so I type the new one.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {file: $a}
