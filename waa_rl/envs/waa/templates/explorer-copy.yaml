format: 1
app: files
instruction:
  - Copy the file $file from the $who folder to the Backup folder. Both folders are in this window.
  - The folders $who and Backup are in this window. Put a copy of $who's file $file in Backup.
params:
  who, other: name
  file, second: word
files:
  Team/$who/$file.txt: Written by $who
  Team/$who/$second.txt: Notes on the $second
  Team/$other/$file.txt: Written by $other
  Team/Backup/:
open: Team
check:
  Team/Backup/: {holds: $file.txt}
  Team/Backup/$file.txt: {same_as: Team/$who/$file.txt}
solution:
  files: {Team/Backup/$file.txt: Written by $who}
near_misses:
  - with: {who: $other}
  - solution: {remove: Team/$who/$file.txt, files: {Team/Backup/$file.txt: Written by $who}}  # a move
