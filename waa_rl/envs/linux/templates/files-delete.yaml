format: 1
app: files
instruction:
  - Delete $doomed.txt.
  - Remove the file $doomed.txt for good.
  - I no longer need $doomed.txt. Get rid of it.
params:
  doomed, a, b, c, d, e: word
files:
  Documents/$doomed.txt: About the $doomed
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
  Documents/$e.txt: About the $e
open: Documents
check:
  Documents: {holds: [$a.txt, $b.txt, $c.txt, $d.txt, $e.txt]}
  Documents/$doomed.txt: absent
expert:
  - click: $doomed.txt
    why: I select $doomed.txt, the file to delete.
  - key: delete
    why: The Delete key removes what is selected.
  - click: {name: Delete, role: button}
    why: The dialog names the right file, so I confirm.
near_misses:
  - with: {doomed: $a}
  - skip: 3
