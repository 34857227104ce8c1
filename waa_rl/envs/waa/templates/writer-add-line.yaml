format: 1
app: writer
instruction:
  - Add "$new" as a new last paragraph, without the quotes, and save the document in its current format.
  - 'End the document with one more paragraph, then save, keeping the Word format. Its text is: $new'
params:
  file: word
  one, two, new: sentence
files:
  $file.docx: [{text: To do, style: Heading 1}, $one, $two]
open: $file.docx
check:
  $file.docx: {text: [To do, $one, $two, $new]}
solution:
  files:
    $file.docx: [{text: To do, style: Heading 1}, $one, $two, $new]
near_misses:
  - with: {new: $one}
