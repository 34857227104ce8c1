format: 1
app: files
instruction:
  - Copy only the file $wanted out of the archive $pack, into the folder that holds the archive.
  - The zip file $pack here contains a file named $wanted. Put that one file next to the zip file.
params:
  pack: city
  wanted, other: word
files:
  Received/$pack.zip:
    $wanted.txt: Notes on the $wanted
    $other.txt: Notes on the $other
open: Received
check:
  Received/: {holds: [$pack.zip, $wanted.txt]}
  Received/$wanted.txt: {text: Notes on the $wanted}
solution:
  files: {Received/$wanted.txt: Notes on the $wanted}
near_misses:
  - with: {wanted: $other}
