format: 1
app: files
instruction:
  - Move the file $file into the folder $to, which lies beside it.
  - In this window, put the file $file in the $to folder, so that it is no longer where it was.
params:
  file, other: word
  to, elsewhere: city
  line: sentence
files:
  Inbox/$file.txt: $line
  Inbox/$other.txt: Notes on the $other
  Inbox/$to/:
  Inbox/$elsewhere/:
open: Inbox
check:
  Inbox/$file.txt: absent
  Inbox/$to/$file.txt: {same_as: Inbox/$file.txt}
  Inbox/$elsewhere/: {holds: []}
solution:
  remove: Inbox/$file.txt
  files: {Inbox/$to/$file.txt: $line}
near_misses:
  - with: {to: $elsewhere}
  - solution: {files: {Inbox/$to/$file.txt: $line}}  # a copy
