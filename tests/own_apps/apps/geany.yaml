command: geany
