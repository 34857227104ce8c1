format: 1
app: spreadsheet
instruction:
  - Add $who from $city, with a score of $score, below the last row. Save the file.
  - "Append a row to the table and save it: name $who, city $city, score $score."
params:
  a, b, c, who: name
  ca, cb, cc, city: city
  sa, sb, sc, score, other: 10..99
  file: word
files:
  Documents/$file.xlsx:
    - [Name, City, Score]
    - [$a, $ca, $sa]
    - [$b, $cb, $sb]
    - [$c, $cc, $sc]
open: Documents/$file.xlsx
check:
  Documents/$file.xlsx:
    rows:
      - [Name, City, Score]
      - [$a, $ca, $sa]
      - [$b, $cb, $sb]
      - [$c, $cc, $sc]
      - [$who, $city, $score]
expert:
  - click: {cell: A5}
    why: Row 5 is the first empty one.
  - type: "$who\t$city\t$score\n"
    why: I type the three values, with Tab to move right between them.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {score: $other}
