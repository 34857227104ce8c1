# The env's scripted expert. It needs no model, and no prompt.
agent: expert
model: expert
