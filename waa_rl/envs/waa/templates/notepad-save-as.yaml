format: 1
app: editor
instruction:
  - Save the open file under the name $new.txt in the folder $home, and keep the original.
  - Use Save As to make a copy of this file named $new.txt, in $home.
params:
  old, new, other: word
  line: sentence
files:
  $old.txt: $line
open: $old.txt
check:
  $new.txt: {same_as: $old.txt}
solution:
  files: {$new.txt: $line}
near_misses:
  - with: {new: $other}
  - with: {line: ''}
