# You, through a page in your browser: see docs/person.md.
agent: person
model: person
