# You, through a page in your browser: see docs/reference/collecting.md.
agent: person
model: person
