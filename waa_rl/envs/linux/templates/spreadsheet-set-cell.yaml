format: 1
app: spreadsheet
instruction:
  - Change the hours of $who to $hours, and save the file.
  - $who worked $hours hours. Correct the sheet and save it.
params:
  a, b, c, d, e: name
  ha, hb, hc, hd, he, hours: 10..99
  file: word
  who, row, other_row: {one_of: [[$a, 2, 3], [$b, 3, 4], [$c, 4, 5], [$d, 5, 6], [$e, 6, 2]]}
files:
  Documents/$file.xlsx:
    - [Name, Hours]
    - [$a, $ha]
    - [$b, $hb]
    - [$c, $hc]
    - [$d, $hd]
    - [$e, $he]
open: Documents/$file.xlsx
check:
  Documents/$file.xlsx:
    cells: {B$row: $hours}
expert:
  - click: {cell: B$row}
    why: $who is in row $row and the hours are in column B, so I select B$row.
  - type: "$hours\n"
    why: Typing replaces the value, and Enter confirms it.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {row: $other_row}
