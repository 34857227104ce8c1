format: 1
app: spreadsheet
instruction:
  - Put a formula for the total of the visitors in cell B5, and save the file in its current format.
  - Fill in the Total row with a formula that adds up the visitors. Then save, keeping the Excel format.
params:
  file: word
  a, b, c: city
  x, y, z: 100..999
  total: = x + y + z
files:
  $file.xlsx: [[City, Visitors], [$a, $x], [$b, $y], [$c, $z], [Total]]
open: $file.xlsx
check:
  $file.xlsx:
    cells:
      B5: {value: $total, formula: true}
solution:
  files:
    $file.xlsx: [[City, Visitors], [$a, $x], [$b, $y], [$c, $z], [Total, {formula: SUM(B2:B4), value: $total}]]
near_misses:
  - with: {total: $x}
  - solution:
      files:
        $file.xlsx: [[City, Visitors], [$a, $x], [$b, $y], [$c, $z], [Total, $total]]
