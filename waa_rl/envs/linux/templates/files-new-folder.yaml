format: 1
app: files
instruction:
  - Make a folder called $new inside $parent.
  - In the folder $parent, create a new folder named $new.
params:
  new, parent, a, b, c: word
files:
  Documents/$parent/:
  Documents/$a/:
  Documents/$b/:
  Documents/$c/:
open: Documents
check:
  Documents: {holds: [$parent, $a, $b, $c]}
  Documents/$parent: {holds: [$new]}
  Documents/$parent/$new: {holds: []}
expert:
  - double_click: $parent
    why: The new folder belongs inside $parent, so I open that first.
  - click: File
    why: The File menu can create a folder.
  - click: Create Folder
    why: This entry asks for the new folder's name.
  - type: "$new\n"
    why: I type $new over the suggested name and confirm.
near_misses:
  - with: {parent: $a}
