name: verl
