format: 1
app: spreadsheet
instruction:
  - Make the header row bold, and nothing else. Save the file in its current format.
  - Set the two column headings in bold, then save, keeping the Excel format.
params:
  file: word
  a, b: name
  x, y: city
files:
  $file.xlsx: [[Guest, City], [$a, $x], [$b, $y]]
open: $file.xlsx
check:
  $file.xlsx:
    cells: {A1: {bold: true}, B1: {bold: true}}
solution:
  files:
    $file.xlsx: [[{value: Guest, bold: true}, {value: City, bold: true}], [$a, $x], [$b, $y]]
near_misses:
  - solution:
      files:
        $file.xlsx: [[{value: Guest, bold: true}, {value: City, bold: true}], [{value: $a, bold: true}, $x], [$b, $y]]
