format: 1
app: editor
instruction:
  - Replace every $old in this file with $new, and save it.
  - $new has taken over from $old. Change the name throughout the open file, then save.
params:
  file: word
  old, new, other: name
  city: city
files:
  $file.txt: |
    $old books the rooms in $city.
    $other meets $old at the station.
    Questions go to $old.
open: $file.txt
check:
  $file.txt:
    text: &changed
      - $new books the rooms in $city.
      - $other meets $new at the station.
      - Questions go to $new.
solution:
  files: {$file.txt: *changed}
near_misses:
  - with: {other: $new}
