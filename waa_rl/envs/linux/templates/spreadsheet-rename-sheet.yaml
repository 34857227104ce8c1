format: 1
app: spreadsheet
instruction:
  - Rename the sheet $old to $new, and save the file.
  - The sheet called $old should be called $new. Change that and save.
params:
  old, new, other: city
  file, item: word
  count: 10..99
files:
  Documents/$file.xlsx:
    sheets:
      $old:
        - [Item, Count]
        - [$item, $count]
open: Documents/$file.xlsx
check:
  Documents/$file.xlsx:
    sheets: [$new]
    rows:
      - [Item, Count]
      - [$item, $count]
expert:
  - click: {role: menu, name: Sheet}
    why: The Sheet menu can rename the current sheet.
  - click: Rename Sheet
    why: This asks for the new name.
  - type: "$new\n"
    why: The old name is selected, so I type $new over it and confirm.
  - key: ctrl+s
    why: Ctrl+S saves the file.
near_misses:
  - with: {new: $other}
