format: 1
app: spreadsheet
instruction:
  - Set the stock of $item to $count, and save the file in its current format.
  - We now have $count of the item $item. Update the sheet and save it as it is, an Excel file.
params:
  file, a, b, c, d: word
  w, x, y, z, count: 10..99
  item, row, w2, x2, y2, z2:  # which item changes, and the stock afterwards
    one_of:
      - [$a, 2, $count, $x, $y, $z]
      - [$b, 3, $w, $count, $y, $z]
      - [$c, 4, $w, $x, $count, $z]
      - [$d, 5, $w, $x, $y, $count]
files:
  $file.xlsx: [[Item, Stock], [$a, $w], [$b, $x], [$c, $y], [$d, $z]]
open: $file.xlsx
check:
  $file.xlsx: {cells: {B$row: $count}}
solution:
  files:
    $file.xlsx: [[Item, Stock], [$a, $w2], [$b, $x2], [$c, $y2], [$d, $z2]]
near_misses:
  - with: {count: 100}
  - with: {w2: $count, x2: $count, y2: $count, z2: $count}
