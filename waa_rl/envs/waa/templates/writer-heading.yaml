format: 1
app: writer
instruction:
  - Give the first line the style Heading $level, and save the document in its current format.
  - Apply the paragraph style Heading $level to "A week in $city". Then save, keeping the Word format.
params:
  file: word
  city: city
  one, two: sentence
  level: {one_of: [1, 2, 3]}
files:
  $file.docx: [A week in $city, $one, $two]
open: $file.docx
check:
  $file.docx:
    paragraphs: &done [{text: A week in $city, style: Heading $level}, $one, $two]
solution:
  files: {$file.docx: *done}
near_misses:
  - solution:
      files:
        $file.docx: [{text: A week in $city, style: Title}, $one, $two]
