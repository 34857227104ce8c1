format: 1
app: spreadsheet
instruction:
  - In the Total row, add up the sales in $city with a formula. Save the file.
  - Put a formula for the total of the $city column in the Total row, and save.
params:
  a, b, c: city
  a1, a2, a3, b1, b2, b3, c1, c2, c3: 100..999
  file: word
  city, column: {one_of: [[$a, B], [$b, C], [$c, D]]}
  total: = a1 + a2 + a3 if city == a else b1 + b2 + b3 if city == b else c1 + c2 + c3
files:
  Documents/$file.xlsx:
    - [Month, $a, $b, $c]
    - [April, $a1, $b1, $c1]
    - [May, $a2, $b2, $c2]
    - [June, $a3, $b3, $c3]
    - [Total]
open: Documents/$file.xlsx
check:
  Documents/$file.xlsx:
    cells:
      ${column}5: {value: $total, formula: true}
expert:
  - click: {cell: "${column}5"}
    why: $city is column $column and Total is row 5.
  - type: "=SUM(${column}2:${column}4)\n"
    why: The sales are in rows 2 to 4, so I sum those.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - expert:
      - click: {cell: "${column}5"}
      - type: "$total\n"
      - key: ctrl+s
