"""A vision-language model with an adapter: loading it, sampling from it and scoring what it sampled."""
