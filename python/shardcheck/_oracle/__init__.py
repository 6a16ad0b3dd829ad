"""`--oracle`. `watch/` writes down what each process does, and `judge/` compares it afterwards."""
