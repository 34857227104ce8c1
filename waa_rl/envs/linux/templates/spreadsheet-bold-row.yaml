format: 1
app: spreadsheet
instruction:
  - Make the three cells in the row of $who bold, and save the file.
  - Put the name, city and score of $who in bold. Then save.
params:
  a, b, c, d: name
  ca, cb, cc, cd: city
  sa, sb, sc, sd: 10..99
  file: word
  who, row, other_row: {one_of: [[$a, 2, 3], [$b, 3, 4], [$c, 4, 5], [$d, 5, 2]]}
files:
  Documents/$file.xlsx:
    - [Name, City, Score]
    - [$a, $ca, $sa]
    - [$b, $cb, $sb]
    - [$c, $cc, $sc]
    - [$d, $cd, $sd]
open: Documents/$file.xlsx
check:
  Documents/$file.xlsx:
    cells:
      A$row: {bold: true}
      B$row: {bold: true}
      C$row: {bold: true}
expert:
  - drag: {cell: A$row}
    to: {cell: C$row}
    why: $who is in row $row, so I drag from A$row to C$row.
  - click: Bold
    why: The three cells are selected, and the toolbar has a Bold button.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {row: $other_row}
  - expert:
      - key: ctrl+a
      - key: ctrl+b
      - key: ctrl+s
