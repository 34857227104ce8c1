format: 1
app: editor
instruction:
  - Save a copy of this file as $new.txt, in the same folder.
  - Use Save As to store this text beside the original, under the name $new.txt.
params:
  file, new, other: word
  content: sentence
files:
  Documents/$file.txt: |
    $content
open: Documents/$file.txt
check:
  Documents: {holds: [$file.txt, $new.txt]}
  Documents/$new.txt: {same_as: Documents/$file.txt}
expert:
  - click: File
    why: Save As is in the File menu.
  - click: Save As
    why: This asks for a new name.
  - type: $new
    why: The name is selected without its ending, so I type $new over it.
  - click: {role: button, name: Save}
    why: The name and the folder are right, so I save.
near_misses:
  - with: {new: $other}
