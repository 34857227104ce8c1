format: 1
app: files
instruction:
  - Delete the files in this folder whose names begin with $who, and keep the rest.
  - Remove every file here that is named after $who. Leave the others alone.
params:
  who, other: name
  a, b, c: word
files:
  Shared/$who $a.txt: About the $a
  Shared/$who $b.txt: About the $b
  Shared/$other $a.txt: Also about the $a
  Shared/$other $c.txt: About the $c
open: Shared
check:
  Shared/: {holds: [$other $a.txt, $other $c.txt]}
  Shared/$who $a.txt: absent
  Shared/$who $b.txt: absent
solution:
  remove: [Shared/$who $a.txt, Shared/$who $b.txt]
near_misses:
  - solution: {remove: Shared/$who $a.txt}
  - solution: {remove: [Shared/$who $a.txt, Shared/$who $b.txt, Shared/$other $a.txt]}
