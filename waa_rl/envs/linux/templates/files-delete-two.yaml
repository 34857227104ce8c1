format: 1
app: files
instruction:
  - Delete $first.txt and $second.txt.
  - Remove both $first.txt and $second.txt, and keep the other files.
params:
  first, second, a, b, c, d: word
files:
  Documents/$first.txt: About the $first
  Documents/$second.txt: About the $second
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
  Documents/$d.txt: About the $d
open: Documents
check:
  Documents: {holds: [$a.txt, $b.txt, $c.txt, $d.txt]}
  Documents/$first.txt: absent
  Documents/$second.txt: absent
expert:
  - click: $first.txt
    why: I select the first file, $first.txt.
  - key_down: ctrl
    why: Holding Ctrl lets me add to the selection.
  - click: $second.txt
    why: I add $second.txt.
  - key_up: ctrl
    why: Both files are selected, so I let go of Ctrl.
  - key: delete
    why: The Delete key removes what is selected.
  - click: {name: Delete, role: button}
    why: The dialog asks about two files, so I confirm.
near_misses:
  - skip: [2, 4]
