format: 1
app: files
instruction:
  - Inside the $city folder that you see here, make a new folder named $new.
  - Create a folder called $new in the $city folder of this window.
params:
  city, other: city
  new: word
files:
  Trips/$city/:
  Trips/$other/:
open: Trips
check:
  Trips/: {holds: [$city, $other]}
  Trips/$city/$new/: exists
  Trips/$other/: {holds: []}
solution:
  files:
    Trips/$city/$new/:
near_misses:
  - with: {city: $other}
  - solution: {files: {Trips/$city/$new: ''}}  # a file
