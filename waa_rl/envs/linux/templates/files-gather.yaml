format: 1
app: files
instruction:
  - Create a folder named $folder here, and move $first.txt and $second.txt into it.
  - Gather $first.txt and $second.txt in a new folder called $folder.
params:
  folder, first, second, a, b, c: word
files:
  Documents/$first.txt: About the $first
  Documents/$second.txt: About the $second
  Documents/$a.txt: About the $a
  Documents/$b.txt: About the $b
  Documents/$c.txt: About the $c
open: Documents
check:
  Documents: {holds: [$folder, $a.txt, $b.txt, $c.txt]}
  Documents/$first.txt: absent
  Documents/$second.txt: absent
  Documents/$folder/$first.txt: {same_as: Documents/$first.txt}
  Documents/$folder/$second.txt: {same_as: Documents/$second.txt}
expert:
  - click: File
    why: The folder does not exist yet, and the File menu can create it.
  - click: Create Folder
    why: This entry asks for the new folder's name.
  - type: "$folder\n"
    why: I name it $folder and confirm.
  - click: $first.txt
    why: The folder is there. I select the first file, $first.txt.
  - key_down: ctrl
    why: Holding Ctrl lets me add to the selection.
  - click: $second.txt
    why: I add $second.txt.
  - key_up: ctrl
    why: Both files are selected, so I let go of Ctrl.
  - key: ctrl+x
    why: I cut them, as they are to move.
  - double_click: $folder
    why: I open $folder.
  - key: ctrl+v
    why: Pasting moves both files here.
near_misses:
  - with: {second: $a}
