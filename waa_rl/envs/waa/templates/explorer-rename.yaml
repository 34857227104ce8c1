format: 1
app: files
instruction:
  - In the open folder, rename the text file $old to $new.
  - The text file $old in this folder should be called $new. Rename it.
params:
  old, new, other, third: word
  line: sentence
files:
  Desk/$old.txt: $line
  Desk/$other.txt: Notes on the $other
  Desk/$third.txt: Notes on the $third
open: Desk
check:
  Desk/: {holds: [$new.txt, $other.txt, $third.txt]}
  Desk/$old.txt: absent
  Desk/$new.txt: {same_as: Desk/$old.txt}
solution:
  remove: Desk/$old.txt
  files: {Desk/$new.txt: $line}
near_misses:
  - with: {old: $other}
  - solution: {files: {Desk/$new.txt: $line}}  # a copy
